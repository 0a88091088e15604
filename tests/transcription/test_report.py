"""What the study's section says, and what a click on it plays."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from speechrepro.core.outputs import read_output, write_table
from speechrepro.report.results import Results
from speechrepro.studies import write_page
from speechrepro.transcription import playback
from speechrepro.transcription.aligned import in_passages
from speechrepro.transcription.findings import findings
from speechrepro.transcription.segments import first_words
from tests.failed_runs import FailedRuns
from tests.transcription.planted import lyrics, misheard, score

AWKWARD = "mis <b>soleás #1 100%.wav"
RECORD_TIMES = """
window.times = [];
for (const type of ["seeking", "playing", "timeupdate"])
  addEventListener(type, ({target}) => target.readyState && times.push(target.currentTime), true);
"""
NEW_TABLES = ("transcription_errors", "transcription_pairs", "transcription_segments")


def said(tables, folder):
    for name, table in tables.items():
        write_table(table, folder / f"{name}.csv")
    return " ".join(findings(Results(folder.glob("*.csv"))))


def test_it_says_what_costs_most_for_which_model_and_what_to_try(tmp_path):
    sung = lyrics(3, np.random.default_rng(0))
    heard = {"skips": [[text[: text.index(" ", 80)] for text in sung]], "drops": [[t.replace("s ", " ") for t in sung]]}
    text = said(score(sung, heard), tmp_path)
    assert text.startswith("drops has the lowest WER")
    assert text.index("dialect sounds cost most for drops") < text.index("`initial_prompt`")
    assert text.index("Skipped passages cost most for skips") < text.index("`no_speech_threshold")
    assert "at least 7 more recordings" in text


def test_it_offers_no_cure_for_a_trifle_and_calls_a_tie_a_tie(tmp_path):
    sung = ["la pena negra de mis ojos verdes vuela sobre el mar oscuro cantando sola"]
    heard = [["the black sorrow de mi green eyes flies over that dark water singing alone"]]
    text = said(score(sung, {"a": heard, "b": heard}), tmp_path)
    assert text.startswith("a, b share the lowest WER")
    assert "dialect" not in text and "Other misheard words cost most for a" in text


def test_any_word_over_an_instrumental_is_invented():
    errors = score(["la pena negra", ""], {"m": [["la pena negra", "thank you"]]})["transcription_errors"]
    assert errors.set_index("kind")["words"]["invented_passages"] == 2


def test_only_a_feature_with_evidence_is_ranked_or_named(tmp_path):
    random = np.random.default_rng(0)
    sung, noise = lyrics(24, random), np.arange(24) % 3.0
    features = {"CSl": 0.1, "AQ_w": noise, "palo": ["soleá", "tangos"] * 12}
    tables = score(
        sung, {"m": [[misheard(t, 0.1 + 0.2 * n, random) for t, n in zip(sung, noise, strict=True)]]}, features=features
    )
    assert tables["transcription_effects"].dropna(subset="rank")["feature"].tolist() == ["AQ_w"]
    assert "WER rises as AQ_w rises" in said(tables, tmp_path)
    tables = score(sung, {"m": [[misheard(text, 0.2, random) for text in sung]]}, features=features)
    assert tables["transcription_effects"]["rank"].isna().all()
    assert "No feature of the sheet shows evidence" in said(tables, tmp_path)


@pytest.mark.parametrize(
    ("before", "after", "phrase"),
    [(0.1, 0.5, None), (0.1, 1, "m at white_noise:0; milder"), (0.97, 1, "m before any degradation")],
)
def test_it_says_when_a_sweep_is_at_its_ceiling(tmp_path, before, after, phrase):
    random = np.random.default_rng(0)
    sung, shares = lyrics(3, random), {"m": before, ("m", "white_noise:0"): after}
    heard = {key: [[misheard(text, share, random) for text in sung]] for key, share in shares.items()}
    text = said(score(sung, heard, conditions={"white_noise:0": "dB SNR"}), tmp_path)
    assert "white noise at 0 dB SNR" in text
    assert phrase in text if phrase else "ceiling" not in text


def test_segments_keep_their_place_when_numbers_are_spelled_out():
    heard = "tengo ciento dos años mil uno y ya".split()  # noqa: SIM905
    assert first_words(["Tengo 102 años.", "♪", "1001", "¡Y ya!"], heard, "es", False) == [0, 4, 4, 6]


def test_skipped_lyrics_play_the_pause_in_which_they_were_sung():
    runs = [("hit", "a b c", "a b c"), ("deletion", "d e", ""), ("substitution", "f", "x"), ("deletion", "g", "")]
    passages = in_passages(runs, [(1, 2, 0), (2, 3, 2), (30, 35, 3)])
    assert [(each.start, each.end, each.chunks[0][1]) for each in passages] == [
        (1, 2, "a b"),
        (2, 3, "c"),
        (3, 30, "d e"),
        (30, 35, "f"),
        (30, None, "g"),
    ]


@pytest.fixture
def publish(make_lab, tmp_path, sheet_file):
    """The results folder of two songs with timed transcripts, after these changes to the config."""
    sheet = sheet_file({"transcription": "uno dos tres cuatro", "file_name": AWKWARD}, {})
    (tmp_path / "0.wav").rename(tmp_path / AWKWARD)
    rows = f"file_name,start,end,hypothesis\n{AWKWARD},1,2,uno dos\n{AWKWARD},6,6.5,tres gatos\n1.wav,0,1,ay pena\n"
    (tmp_path / "api.csv").write_text(rows, "utf-8")
    lab = make_lab(tmp_path, ["transcription"])
    models = [{"name": "api", "transcripts": str(tmp_path / "api.csv")}]

    def publish(**changes):
        lab.config["transcription"] |= {"sheet": str(sheet), "models": models, **changes}
        for job in FailedRuns(lab, "transcription").planned.values():
            shutil.copytree(lab.make(job), lab.results, dirs_exist_ok=True)
        return lab.results

    return publish


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 380, "height": 800})
        page.add_init_script(RECORD_TIMES)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request)
        )
        yield page
        assert faults == []


def assert_plays_the_second_passage(page):
    audio = page.locator("audio")
    expect(audio).to_have_js_property("readyState", 4, timeout=30_000)
    expect(audio).to_have_js_property("paused", True, timeout=30_000)
    start, end, length = audio.evaluate("audio => [Math.min(...times), audio.currentTime, audio.duration]")
    assert start == pytest.approx(6, abs=0.3) and 6.5 <= end < 9.9 and length == pytest.approx(10, abs=0.2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_click_plays_the_users_own_file_or_asks_for_it(publish, page, tmp_path):
    report = publish() / "report.html"
    assert "data:audio" not in report.read_text("utf-8") and not list(report.parent.glob("playback/*.mp3"))
    page.goto(report.as_uri())
    page.get_by_role("button", name="gatos").click()
    assert_plays_the_second_passage(page)

    (tmp_path / "mail/inbox").mkdir(parents=True)
    page.goto(shutil.copy(report, tmp_path / "mail/inbox/report.html").as_uri())
    page.get_by_role("button", name="gatos").press("Enter")
    expect(page.get_by_role("status")).to_contain_text(f"{AWKWARD} is not in this page", timeout=30_000)
    page.locator("#player input").set_input_files([tmp_path / "1.wav", tmp_path / AWKWARD])
    assert_plays_the_second_passage(page)


def test_the_worst_recordings_go_into_the_page_if_the_config_asks(publish, page, tmp_path, monkeypatch):
    monkeypatch.setattr(playback, "MOST_SECONDS", 15)
    results = publish(embed_audio=True)
    for file in tmp_path.glob("*.wav"):
        file.unlink()
    write_page(Results(results.glob("tables/*.csv")), tmp_path / "mailed", [])
    report = tmp_path / "mailed/report.html"
    assert report.read_bytes() == (results / "report.html").read_bytes()
    assert report.read_text("utf-8").count("data:audio") == 1 and report.stat().st_size < 150_000
    page.goto(report.as_uri())
    page.get_by_role("button", name="gatos").click()
    assert_plays_the_second_passage(page)


def test_the_tables_of_an_earlier_release_still_give_a_report(publish):
    results = publish()
    for name in NEW_TABLES:
        (results / f"tables/{name}.csv").unlink()
    for file in (results / "tables/recordings.csv", results / "tables/transcription_alignments.csv"):
        write_table(read_output(file).drop(columns=["seed", "language", "scored_by"], errors="ignore"), file)
    write_page(Results(results.glob("tables/*.csv")), results, [])
    text = (results / "report.html").read_text("utf-8")
    assert "api has a WER of 16.7%" in text and "<ins>gatos</ins>" in text and "<script" not in text
