"""A table corpus: its own headers, the panel that fits it, and verdicts without the paper's corpora."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechrepro.core.errors import InputError
from speechrepro.core.tables import Table
from speechrepro.report.verdicts import UNNAMED, answer
from speechrepro.retrieval.corpora import Corpus
from speechrepro.retrieval.drawing import PanelSettings, draw_panel
from speechrepro.retrieval.paper import PAPER
from speechrepro.retrieval.settings import fitted_panel
from tests.failed_runs import FailedRuns
from tests.report.conftest import Run

LARGEST = PanelSettings(256, 16, 1, largest=True)


def corpus_of(counts, pools=1):
    rows = [(f"{n}-{take}", str(n), str(n % pools)) for n, count in enumerate(counts) for take in range(count)]
    frame = pd.DataFrame(rows, columns=["utterance", "speaker", "pool"])
    return Corpus(Table(Path("corpus.csv"), frame), frame, {})


@pytest.mark.parametrize(("seed", "pools"), [(0, 1), (1, 2), (2, 3)])
def test_no_panel_that_fits_is_larger(seed, pools):
    counts = np.random.default_rng(seed).integers(1, 12, 40)
    fitting = [
        (speakers * utterances, speakers, utterances)
        for speakers, utterances in itertools.product(range(max(4, 2 * pools), 14), range(2, 12))
        if not speakers % pools
        and all((counts[pool::pools] >= utterances).sum() >= 3 * speakers / pools for pool in range(pools))
    ]
    by_hand = draw_panel(corpus_of(counts, pools), PanelSettings(*max(fitting)[1:], 1))
    pd.testing.assert_frame_equal(draw_panel(corpus_of(counts, pools), LARGEST), by_hand)


def test_a_corpus_that_holds_the_papers_panel_gets_it():
    panel = draw_panel(corpus_of([20] * 800), LARGEST)
    assert (panel.speaker.nunique(), len(panel)) == (3 * 256, 3 * 256 * 16)
    assert fitted_panel("mine", {}, {"speakers": 256, "utterances": 16})["references"] == 2


def test_a_corpus_too_small_for_any_panel_is_told_what_it_lacks():
    with pytest.raises(InputError, match="11 of 12 have 2 usable utterances, and the panel needs 12; no panel is"):
        draw_panel(corpus_of([5] * 11 + [1]), LARGEST)


def test_the_fitted_panel_is_recorded_and_can_be_pinned(imported):
    facts = pd.read_csv(imported.run("retrieval") / "tables/retrieval_provenance.csv").set_index("item")["value"]
    assert facts["mine panel"] == "speakers: 6, utterances: 12, references: 12"
    imported.corpus["panel"] = {"speakers": 6, "utterances": 12, "references": 12}
    imported.run("retrieval")
    assert not imported.made
    imported.corpus["panel"] = {"references": 13}
    with pytest.raises(InputError, match="more than the 12 utterances"):
        imported.plan("retrieval")


def test_columns_maps_the_tables_own_headers(imported):
    imported.run("retrieval")
    renamed = imported.rows.rename(columns={"utterance": "Clip ID", "speaker": "actor"}).assign(speaker="a name")
    renamed.to_csv(imported.corpus["metadata"], index=False)
    imported.corpus["columns"] = {"utterance": "clip id", "speaker": "Actor"}
    imported.run("retrieval")
    assert set(imported.made) == {"retrieval_tables"}
    imported.corpus["columns"]["path"] = "wav"
    with pytest.raises(InputError, match="wav"):
        imported.plan("retrieval")
    imported.corpus["pool_by"] = "actor"
    with pytest.raises(InputError, match="renames the column actor, so call it speaker"):
        imported.plan("retrieval")


def test_only_the_paper_corpora_that_are_named_are_in_the_tables(imported):
    imported.config["retrieval"]["experiments"] = ["scales"]
    (own := imported.folder / "own.csv").write_text("corpus,attribute,state,metric,value\nmien,mood,same,auroc,0.9\n")
    imported.config["published"] = [str(own)]
    runs = FailedRuns(imported, "retrieval")
    assert runs.whole["comparison"].query("study == 'retrieval'")["corpus"].tolist() == ["mien"]
    assert all(scope.startswith("mine") for scope in runs.whole["claims"]["scope"])
    assert answer(runs.whole, PAPER) == "No result is comparable with the paper's"
    page = imported.make(runs.planned["report_page"])
    assert not [file for file in page.glob("latex/*") if "libritts" in file.read_text()]

    imported.config["retrieval"]["corpora"]["msp_podcast"] = {"format": "msp_podcast"}
    figures = FailedRuns(imported, "retrieval").whole["comparison"].query("study == 'retrieval'")
    assert set(figures["corpus"]) == {"mien", "msp_podcast"}


def test_one_corpus_of_the_two_does_not_reproduce_the_paper(tmp_path, root):
    run = Run(tmp_path, root / "config/published")
    assert answer(run.judged(), PAPER).startswith("Reproduces")
    run.tables |= {name: run.tables[name].query("corpus == 'libritts_p'") for name in PAPER.keys}
    run.add("retrieval_provenance", [f"{UNNAMED}corpus", "msp_podcast"])
    line = answer(run.judged(), PAPER)
    assert line.endswith("figures could be compared, and those match; the run leaves out msp_podcast")
