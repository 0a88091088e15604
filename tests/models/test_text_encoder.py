import pytest
import torch
import transformers

from speechrepro.core.errors import InputError

WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", "a", "b", "c"]


@pytest.mark.parametrize(("kind", "limit"), [("bert", 20), ("data2vec-text", 18)])
def test_states_are_those_of_the_example_alone_and_long_text_is_cut(load, tmp_path, kind, limit):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(kind, vocab_size=8, max_position_embeddings=20, pad_token_id=1, **sizes)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval().requires_grad_(False)
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no tokenizer"):
        load(tmp_path, reads="text")
    transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(tmp_path)
    pair, long, single = load(tmp_path, reads="text").encode([["a b", "c"], ["a " * 50, "b"], ["c"]])
    assert long.shape == (3, limit, 16)
    for states, ids in ((pair, [0, 5, 6, 2, 7, 2]), (single, [0, 7, 2])):
        segments = torch.zeros(1, len(ids), dtype=torch.long)
        expected = model(torch.tensor([ids]), token_type_ids=segments, output_hidden_states=True).hidden_states
        torch.testing.assert_close(states, torch.cat(expected), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "albert"])  # the last goes through transformers
def test_a_gpus_code_agrees_with_transformers_on_very_unequal_lengths(load, tmp_path, gpu, kind):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=8, pad_token_id=1, intermediate_size=16, **sizes)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    model.save_pretrained(tmp_path)
    (tokenizer := transformers.BertTokenizer(dict(zip(WORDS, range(8), strict=True)))).save_pretrained(tmp_path)
    texts = [["a b", "c"], ["a c b " * 60], ["c"], ["b " * 62], ["a", "b c " * 9], ["a a"]]
    for precision, limit in (("float32", 1e-4), ("auto", 1e-2)):
        found = load(tmp_path, device=gpu, reads="text", precision=precision).encode(texts)
        for text, states in zip(texts, found, strict=True):
            ids = tokenizer(*text, return_tensors="pt").input_ids
            expected = torch.cat(model(ids, output_hidden_states=True).hidden_states)
            assert ((states.cpu() - expected).norm(dim=2) / expected.norm(dim=2)).max() < limit
