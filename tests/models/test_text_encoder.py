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
