"""One small, untrained model of each kind that the general encoder reads, saved as its publisher saves it."""

import torch
import transformers as tf

BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
WAV2VEC = BLOCKS | {"conv_dim": (8,) * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
LANGUAGE = BLOCKS | {"vocab_size": 32, "num_key_value_heads": 2}
CODEC = {"hidden_size": 16, "num_filters": 2, "codebook_size": 8, "codebook_dim": 16}


def w2v_bert():
    return tf.Wav2Vec2BertModel(tf.Wav2Vec2BertConfig(**BLOCKS)), tf.SeamlessM4TFeatureExtractor(padding_value=1)


def conformer():
    config = tf.Wav2Vec2ConformerConfig(**WAV2VEC, feat_extract_norm="layer", vocab_size=8)
    return tf.Wav2Vec2ConformerForCTC(config), tf.Wav2Vec2FeatureExtractor(return_attention_mask=True)


def mms():
    config = tf.Wav2Vec2Config(
        **WAV2VEC, feat_extract_norm="layer", do_stable_layer_norm=True, adapter_attn_dim=4, vocab_size=8
    )
    return tf.Wav2Vec2ForCTC(config), tf.Wav2Vec2FeatureExtractor(return_attention_mask=True)


def relu_at_8_khz():
    config = tf.HubertConfig(**WAV2VEC, hidden_act="relu")
    return tf.HubertModel(config), tf.Wav2Vec2FeatureExtractor(sampling_rate=8000)


def ast():
    config = tf.ASTConfig(**BLOCKS, max_length=200, num_mel_bins=32)
    return tf.ASTForAudioClassification(config), tf.ASTFeatureExtractor(max_length=200, num_mel_bins=32)


def mimi():
    sizes = BLOCKS | CODEC | {"num_key_value_heads": 2, "head_dim": 8, "upsample_groups": 16, "num_quantizers": 2}
    return tf.MimiModel(tf.MimiConfig(**sizes, vector_quantization_hidden_dimension=16)), tf.EncodecFeatureExtractor()


def encodec():
    return tf.EncodecModel(tf.EncodecConfig(**CODEC, num_lstm_layers=1)), tf.EncodecFeatureExtractor()


def dac():
    config = tf.DacConfig(
        encoder_hidden_size=2, decoder_hidden_size=16, n_codebooks=2, codebook_size=8, sampling_rate=44100
    )
    return tf.DacModel(config), tf.DacFeatureExtractor(sampling_rate=44100, hop_length=512)


def qwen2_audio():
    tower = {"d_model": 16, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 24}
    tower |= {"num_mel_bins": 16, "max_source_positions": 100}
    config = tf.Qwen2AudioConfig(audio_config=tower, text_config=LANGUAGE, audio_token_index=3)
    extractor = tf.WhisperFeatureExtractor(feature_size=16, chunk_length=2, return_attention_mask=True)
    return tf.Qwen2AudioForConditionalGeneration(config), extractor


def voxtral():
    tower = BLOCKS | {"num_mel_bins": 16, "max_source_positions": 100, "intermediate_size": 64}
    config = tf.VoxtralConfig(audio_config=tower, text_config=LANGUAGE | {"head_dim": 8}, audio_token_id=3)
    return tf.VoxtralForConditionalGeneration(config), tf.WhisperFeatureExtractor(feature_size=16, chunk_length=2)


def moonshine():
    sizes = {
        f"{part}_num_{each}": 2 for part in ("encoder", "decoder") for each in ("hidden_layers", "attention_heads")
    }
    config = tf.MoonshineConfig(**sizes, hidden_size=16, intermediate_size=24, vocab_size=32)
    return tf.MoonshineForConditionalGeneration(config), tf.Wav2Vec2FeatureExtractor(do_normalize=False)


FAMILIES = {
    make.__name__: make
    for make in (w2v_bert, conformer, mms, relu_at_8_khz, ast, mimi, encodec, dac, qwen2_audio, voxtral, moonshine)
}


def save_family(name, folder):
    """The model, in eval mode, and its preprocessor."""
    torch.manual_seed(0)
    model, extractor = FAMILIES[name]()
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model.eval(), extractor
