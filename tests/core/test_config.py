import pytest

from speechrepro.core.config import load_config, read_yaml
from speechrepro.core.errors import InputError


@pytest.fixture
def load(root, tmp_path):
    def load(text):
        file = tmp_path / "mine.yaml"
        file.write_text(text)
        return load_config(read_yaml(file), root / "config", ["speechglue", "retrieval", "transcription"], [file])

    return load


def test_what_is_left_out_takes_the_papers_value_but_lists_and_systems_are_replaced(load):
    config = load(
        "speechglue: {tasks: [rte], systems: {mine: {kind: fbank}}, probe: {learning_rate: 1e-3, steps: 5e3}}"
    )
    study = config["speechglue"]
    assert "retrieval" not in config
    assert (study["tasks"], study["systems"]) == (["rte"], {"mine": {"kind": "fbank"}})
    assert [repr(study["probe"][key]) for key in ("learning_rate", "steps", "batch_size")] == ["0.001", "5000", "32"]


def test_a_bare_section_is_the_papers(load, root):
    assert load("retrieval:")["retrieval"] == read_yaml(root / "config/config.yaml")["retrieval"]


def test_every_problem_is_named_at_once(load):
    with pytest.raises(InputError) as error:
        load("result: x\ndevice: gpu\nspeechglue: {probe: {batchsize: 8}}")
    assert len(error.value.problems) == 3
    assert "mine.yaml: unknown key `speechglue.probe.batchsize`; did you mean `batch_size`?" in str(error.value)
    assert "`result`; did you mean `results`?" in str(error.value)
    assert "`device`: 'gpu' is not one of" in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("speechglue:\n  tasks: [rte]\n  tasks: [cola]", "line 3: `tasks` is given twice"),
        ("results: here", "no study to run"),
        ("", "a config is a map"),
        ("speechglue:\n\ttasks: [rte]", "line 2"),
    ],
)
def test_a_wrong_config_names_its_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)
