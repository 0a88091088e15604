"""SpeechGLUE through Snakemake, in a copy of the project that has one more voice."""

import re
from dataclasses import replace

import pandas as pd

from speechrepro.core.outputs import read_output
from speechrepro.core.rates import ASSUMED, store_rates

# The recipe of docs/speechglue.md: this class, and this line in VOICES.
CLASS = re.compile(r"```python\n(# src/speechrepro/models/voices/tones.py\n.*?)```", re.DOTALL)
LINE = re.compile(r'^ *"tones": Backend\(.*\),$', re.MULTILINE)


def test_a_new_voice_is_one_class_and_one_line(tmp_path, root, copy_project, make_workflow):
    project, docs = copy_project(tmp_path / "project"), (root / "docs/speechglue.md").read_text()
    voices = project / "src/speechrepro/models/voices"
    (voices / "tones.py").write_text(CLASS.search(docs)[1])
    registry = (voices / "__init__.py").read_text()
    (voices / "__init__.py").write_text(
        registry.replace('"piper": Backend(', f'{LINE.search(docs)[0]} "piper": Backend(')
    )
    workflow = make_workflow(tmp_path, ["speechglue"], root=project)
    voice, systems = {"backend": "tones", "model": "plain"}, {"fbank": {"kind": "fbank"}}
    workflow.config["speechglue"] |= {"voice": voice, "systems": systems, "recognizer": None}
    workflow.run(targets=["speechglue"])

    def table(name=""):
        return read_output(workflow.results / f"tables/speechglue{name}.csv")

    scores = table()
    assert scores.query("headline").set_index("system").value.notna().to_dict() == {"fbank": True, "chance": True}
    assert table("_data").hours.between(2 / 3600, 20 / 3600).all()
    assert table("_provenance").set_index("item").value["voice"] == "tones: plain"
    assert "voice" in set(table("_departures").setting)
    assert workflow.planned("--set-threads", "speechglue_probe=2", targets=["speechglue"]) == {}

    # Slow steps and a slow voice cut the same work into a chain of probes and into parts of speech.
    with (project / "src/speechrepro/speechglue/costs.py").open("a") as costs:
        costs.write("CHARACTERS_PER_SECOND = 0.03\n")
    store_rates(replace(ASSUMED["cpu"], steps=4 / 10_000), "cpu", tmp_path / "rates.json")
    assert workflow.planned(targets=["speechglue"]) == {}
    workflow.config["results"], workflow.results = "cut", tmp_path / "cut"
    printed = workflow.run(targets=["speechglue"]).stdout
    assert "speechglue_synthesize sst2 (part 2 of 2)" in printed
    assert "speechglue_probe sst2 fbank (part 1 of 2)" in printed
    pd.testing.assert_frame_equal(table(), scores, check_exact=True)
