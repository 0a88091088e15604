"""Which of Whisper's three vocabularies a checkpoint has. Its size does not say, since a fine-tune may add tokens."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.files import digest
from speechrepro.models.model import read_settings

ENGLISH_ONLY, MULTILINGUAL, WITH_CANTONESE = VOCABULARIES = (51864, 51865, 51866)
FROM_NO_TIMESTAMPS = 1502  # <|notimestamps|> and the timestamps end each vocabulary
LARGE_V3_BANDS = 128
TEXT_TOKENS, LANGUAGES = 50256, 99
# Digests of the text tokens in order, and of the first 99 language tokens, in order and sorted.
ENGLISH_TEXT, MULTILINGUAL_TEXT = "3771694370311892", "db3f53abdbedf88d"
LANGUAGES_IN_ORDER, LANGUAGES_SORTED = "e6c504a38372c349", "b252f42c53ccbc02"
MARKUP = re.compile(r"<.*>|\[.*\]")
WRITES_ADDED_WORDS = (
    "this Whisper writes words that were added to its vocabulary, and only Whisper's own tokens can be decoded"
)


def own_vocabulary(folders: Sequence[Path], config: Mapping[str, Any]) -> int:
    """How many of the checkpoint's tokens are Whisper's own. Each file is read from the first folder that has it."""
    rows, tokens = config["vocab_size"], _read_tokens(folders)
    stated = _read(folders, "generation_config.json").get("no_timestamps_token_id")
    by_shape = _by_shape(config)
    by_settings = stated + FROM_NO_TIMESTAMPS if stated else by_shape
    size = tokens["<|notimestamps|>"] + FROM_NO_TIMESTAMPS if "<|notimestamps|>" in tokens else by_settings
    if size not in VOCABULARIES or size > rows:
        raise InputError(f"{folders[0]}: its {rows:,} tokens do not begin with one of Whisper's own vocabularies")
    if stated and size not in (by_settings, by_shape):
        raise InputError(f"{folders[0]}: its tokenizer and its generation_config.json belong to different Whispers")
    if not _in_whispers_order(tokens, size):
        raise InputError(f"{folders[0]}: its tokenizer replaces or reorders Whisper's tokens; only adding is supported")
    return int(size)


def added_words(folders: Sequence[Path], own: int, rows: int) -> list[int]:
    """The ids of the added tokens that are text, and not markup such as `<|speaker|>`, which is no part of a score."""
    tokens = _read_tokens(folders) if rows > own else {}
    return sorted(number for token, number in tokens.items() if own <= number < rows and not MARKUP.fullmatch(token))


def own_scores(logits: Any, own: int) -> Any:
    """The scores of Whisper's own tokens. Any further columns are those of `added_words`, which must never lead."""
    if logits.shape[-1] > own and (logits.argmax(-1) >= own).any():
        raise InputError(WRITES_ADDED_WORDS)
    return logits[..., :own]


def _by_shape(config: Mapping[str, Any]) -> int:
    # An untrained config has the English-only start token too, but neither forces nor suppresses any.
    is_trained = config.get("forced_decoder_ids") or config.get("suppress_tokens")
    if config["vocab_size"] == ENGLISH_ONLY or (is_trained and config.get("decoder_start_token_id") == TEXT_TOKENS + 1):
        return ENGLISH_ONLY
    is_large_v3 = config["num_mel_bins"] == LARGE_V3_BANDS and config["vocab_size"] >= WITH_CANTONESE
    return WITH_CANTONESE if is_large_v3 else MULTILINGUAL


def _read(folders: Sequence[Path], name: str) -> dict[str, Any]:
    return next((read_settings(folder, name) for folder in folders if (folder / name).exists()), {})


def _read_tokens(folders: Sequence[Path]) -> dict[str, int]:
    for folder in folders:
        if whole := _read([folder], "tokenizer.json"):
            added = {token["content"]: token["id"] for token in whole.get("added_tokens", ())}
            return dict(whole.get("model", {}).get("vocab", {})) | added
        if tokens := _read([folder], "vocab.json") | _read([folder], "added_tokens.json"):
            return tokens
    return {}


def _in_whispers_order(tokens: Mapping[str, int], size: int) -> bool:
    """Tokens that the files leave out, or rename, are taken to be in their places."""
    by_id, start = {number: token for token, number in tokens.items()}, TEXT_TOKENS + 1 + (size != ENGLISH_ONLY)
    text = digest([by_id.get(number) for number in range(TEXT_TOKENS)])
    if 0 in by_id and text != (ENGLISH_TEXT if size == ENGLISH_ONLY else MULTILINGUAL_TEXT):
        return False
    languages = [by_id.get(start + 1 + number, "") for number in range(LANGUAGES)]
    if digest(sorted(languages)) == LANGUAGES_SORTED and digest(languages) != LANGUAGES_IN_ORDER:
        return False
    last = size - FROM_NO_TIMESTAMPS
    places = {"startoftranscript": start, "en": start + 1, "translate": last - 5, "transcribe": last - 4}
    places |= {"startofprev": last - 2, "0.00": last + 1}
    return all(tokens.get(f"<|{name}|>", place) == place for name, place in places.items())
