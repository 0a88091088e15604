"""The recipe in docs/transcription.md for a new degradation, through Snakemake on a copy of the project."""

import re

import numpy as np
import pandas as pd

from speechrepro.core.audio import write_wav
from speechrepro.core.files import read_json


def test_a_new_or_edited_degradation_decodes_only_what_it_degrades(make_workflow, copy_project, root, tmp_path):
    project = copy_project(tmp_path / "project")
    write_wav(0.1 * np.sin(np.arange(16_000) / 8), tmp_path / "mis soleás/uno.wav")
    (tmp_path / "mis soleás/sheet.csv").write_text("file_name,transcription\nuno.wav,ay pena\n")
    workflow = make_workflow(tmp_path, ["transcription"], project)
    study = workflow.config["transcription"]
    study |= {"sheet": "mis soleás/sheet.csv", "decoding": {"temperatures": [0]}}

    def decoded_so_far(*targets):
        workflow.run(targets=targets)
        records = workflow.results.glob("store/transcription_decode/*/result.json")
        return sum(read_json(record)["items made"] for record in records)

    assert decoded_so_far("transcription") == 2

    function, line = re.findall(r"```python\n(.*?)```", (root / "docs/transcription.md").read_text("utf-8"), re.DOTALL)
    source = project / "src/speechrepro/transcription/degradation.py"
    source.write_text(source.read_text().replace('"clicks": ', f'{line}"clicks": ') + function)
    study["degradations"]["dropouts"] = [50]
    assert decoded_so_far() == 3
    rates = pd.read_csv(workflow.results / "tables/transcription.csv").query("condition == 'dropouts:50'")
    assert set(rates["unit"]) == {"% of samples lost"}
    assert "dropouts:50" in (workflow.results / "report.html").read_text("utf-8")

    source.write_text(source.read_text().replace(">= percent / 100", ">= percent / 200"))
    assert decoded_so_far("transcription") == 4
