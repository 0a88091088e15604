import pytest
import yaml
from snakemake.cli import parse_config

from speechrepro.core.config import from_command_line, load_config, read_yaml
from speechrepro.core.errors import InputError


@pytest.fixture
def load(root, tmp_path):
    def load(text, *flags):
        file = tmp_path / "mine.yaml"
        file.write_text(text)
        given = from_command_line(parse_config(flags))
        return load_config(given, root / "config", ["speechglue", "retrieval", "transcription"], [file])

    return load


def test_what_is_left_out_takes_the_papers_value_but_lists_and_systems_are_replaced(load):
    config = load(
        "speechglue: {tasks: [rte], systems: {mine: {kind: fbank}}, probe: {learning_rate: 1e-3, steps: 5e3}}"
    )
    study = config["speechglue"]
    assert "retrieval" not in config
    assert (study["tasks"], study["systems"]) == (["rte"], {"mine": {"kind": "fbank"}})
    assert [repr(study["probe"][key]) for key in ("learning_rate", "steps", "batch_size")] == ["0.001", "5000", "32"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("scratch: $SCRATCH/x", "not expanded"), ("rates: TMP", "is a folder"), ("store: TMP/mine.yaml/x", "is a file")],
)
def test_a_path_that_cannot_be_meant_is_refused(load, tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        load(f"{line.replace('TMP', str(tmp_path))}\nretrieval:")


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


def test_a_value_is_text_where_text_is_wanted(load):
    text = "transcription: {language: no, detect_language: no, sheet: 2024-05-01, models: [1.10, 1e3, 007], seed: 010}"
    study = load(text)["transcription"]
    found = [study[key] for key in ("language", "detect_language", "sheet", "models", "seed")]
    assert repr(found) == repr(["no", False, "2024-05-01", ["1.10", "1e3", "007"], 10])


def test_names_stay_as_they_were_typed(load):
    names = ["1.10", "1.1", "no", "off", "007", "7", "null", "1_0"]
    text = "speechglue:\n  systems:\n    first: &same {kind: fbank}\n"
    systems = load(text + "".join(f"    {name}: {{<<: *same}}\n" for name in names))["speechglue"]["systems"]
    assert list(systems.items()) == [(name, {"kind": "fbank"}) for name in ["first", *names]]


def test_the_command_line_amends_the_file_with_values_of_any_type(load):
    config = load(
        "speechglue: {limit: {train: 5}, systems: {a: {kind: fbank}}}",
        "speechglue={limit: {dev: 10}, recognizer: null, probe: {seeds: [4], learning_rate: 1e-3}}",
        "speechglue={systems: {1.10: {kind: speech, model: 2.50, normalize: false}}}",
        "transcription={language: no, decoding: {logprob_threshold: -0.5}}",
        "longest_job_minutes=30",
    )
    study = config["speechglue"]
    assert (study["limit"], study["recognizer"]) == ({"train": 5, "dev": 10}, None)
    assert (study["probe"]["seeds"], study["probe"]["learning_rate"]) == ([4], 0.001)
    assert study["systems"] == {"a": {"kind": "fbank"}, "1.10": {"kind": "speech", "model": "2.50", "normalize": False}}
    assert config["transcription"]["language"] == "no"
    assert config["transcription"]["decoding"]["logprob_threshold"] == -0.5
    assert config["longest_job_minutes"] == 30
    assert "Unquoted" not in yaml.dump(config)


@pytest.mark.parametrize(
    "text", ["{recognizer: false}", "{limit: {dev: 1:30}}", "{limit: {dev: ten}}", "{tasks: [[1]]}"]
)
def test_a_value_of_the_wrong_type_is_still_refused(load, text):
    with pytest.raises(InputError, match="is not"):
        load(f"speechglue: {text}")
