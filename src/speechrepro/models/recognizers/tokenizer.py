"""openai-whisper's tokenizer for a checkpoint."""

from whisper.tokenizer import Tokenizer, get_tokenizer

from speechrepro.models.recognizers.vocabulary import ENGLISH_ONLY, LANGUAGES, WITH_CANTONESE


def load_tokenizer(vocabulary: int, language: str | None = None) -> Tokenizer:
    languages = LANGUAGES + (vocabulary == WITH_CANTONESE)
    return get_tokenizer(vocabulary != ENGLISH_ONLY, num_languages=languages, language=language)
