"""Pairs, queries, splits and whole runs, on planted scores."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.retrieval import journal
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.journal import read_arrays
from speechrepro.retrieval.pairs import Sampling, calibrate_side, draw_distinct_pairs, draw_pairs
from speechrepro.retrieval.products import score_products
from speechrepro.retrieval.readouts import assign_sides
from speechrepro.retrieval.requests import Design, Requests, ask, count_unfiltered, pose
from speechrepro.retrieval.runs import run_composer, validation_split, within_budget
from speechrepro.retrieval.schedule import learned_runs
from speechrepro.retrieval.sides import Side
from speechrepro.retrieval.training import Trainer
from speechrepro.retrieval.vocabulary import product_key

MSP, LIBRI = Design(1, False, ["++", "+-"]), Design(2, True, ["++", "-+"])
TABLE = replace(LIBRI, speaker_pairs_only=False)
SAMPLING = Sampling(10_000, 1, None)


@pytest.mark.parametrize(
    ("attributes", "design", "expected"), [("avd", MSP, [6144, 8192, 4096]), ("pr", LIBRI, [4096, 4096])]
)
def test_query_counts_at_the_papers_size(attributes, design, expected, planted_side):
    assert count_unfiltered(planted_side(256, 16, attributes), design).tolist() == expected


def test_a_change_of_exactly_the_threshold_counts(planted_side):
    side = replace(planted_side(1, 4, ["pitch"]), labels=np.array([[1.0], [1.5], [0.5], [1.25]]))
    assert side.states(np.array(0), np.array([1, 2, 3]))[1].tolist() == [2, 0, 1]


def test_pairs_stay_in_their_pool_and_never_repeat_an_utterance(planted_side):
    side = planted_side(4, 3, pools=2)
    everything = {(a, b) for a, b in itertools.permutations(range(12), 2) if side.pools[a] == side.pools[b]}
    sampled, distinct = draw_pairs(side, SAMPLING), draw_distinct_pairs(side, 10_000, 0)
    assert sampled.shape == distinct.shape == (2, 60)
    assert set(zip(*sampled, strict=True)) < everything == set(zip(*distinct, strict=True))
    assert draw_pairs(side, Sampling(20, 1, None)).shape == (2, 20)


def test_the_speaker_is_standardised_by_its_own_pairs(planted_side):
    side = planted_side(pools=2)
    fit = calibrate_side(side, Sampling(1000, 1, 2), [1.0])[0]["speaker"]
    cosines = side.scores(*draw_distinct_pairs(side, 1000, 2))[0]
    assert fit["mean"] == fit["full_state"]["mean"] == pytest.approx(cosines.mean())


def test_resplits_halve_the_source_speakers_and_overlap_is_refused():
    speakers, roles = np.repeat(list("abcdefgh"), 2), np.repeat(["atomic_train", "development"], [12, 4])
    shuffled = list("abcdef")
    np.random.default_rng(7).shuffle(shuffled)
    sides = assign_sides(roles, speakers, 7)
    assert set(speakers[sides == "fitting"]) == set(shuffled[:3])
    assert set(speakers[sides == "calibration"]) == set(shuffled[3:])
    speakers[-1] = shuffled[0]
    with pytest.raises(InputError, match="fitting and evaluation sides overlap"):
        assign_sides(roles, speakers, 7)


def test_product_tallies_equal_the_protocol_written_as_loops(split_files, tmp_path):
    score_products({"design": vars(TABLE), "positive_weights": []}, *split_files, tmp_path / "products.npz")
    side, fits = Side.load(split_files[0], "evaluation"), read_json(split_files[1])
    held_out = [("+-", "-+"), ("++", "--"), ("+-", "--")]
    sums, counts = np.zeros((2, 3, 2, 10))
    for reference, request in itertools.product(range(60), itertools.product("+- ", repeat=3)):
        signs = "".join(request).replace(" ", "")
        if reference % 6 >= 2 or len(signs) < 2:
            continue
        pool = [other for other in range(60) if other != reference and side.pools[other] == side.pools[reference]]
        change, same = side.labels[pool] - side.labels[reference], side.speakers[pool] == side.speakers[reference]
        truths = [(same, ~same), *((column >= 0.5, column <= -0.5) for column in change.T)]
        raws = [side.voices[pool] @ side.voices[reference], *(side.predicted[pool] - side.predicted[reference]).T]
        broken, score = 0, 0
        for name, sign, truth, raw in zip(fits, request, truths, raws, strict=True):
            if sign != " ":
                event = (("same", "different") if name == "speaker" else ("higher", "lower"))[sign == "-"]
                broken = broken + ~truth[sign == "-"]
                score = score + np.log(probability(fits[name], raw, event, "full_state"))
        if 0 in broken and 1 in broken:
            hits = (broken == 0)[np.argsort(-score, kind="stable")]
            precision = (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()
            for partition in (p for p in range(3) if len(signs) == 3 or signs in held_out[p]):
                sums[partition, len(signs) - 2, reference // 6] += (precision - hits.mean()) / (1 - hits.mean())
                counts[partition, len(signs) - 2, reference // 6] += 1
    found = read_arrays(tmp_path / "products.npz")
    np.testing.assert_array_equal(found["counts"], counts)
    np.testing.assert_allclose(found[product_key("full_state")][:, 0], sums, atol=1e-6)


def test_budgets_are_nested_and_the_whole_keeps_its_order():
    requests = Requests(np.arange(100), np.ones((100, 2)))
    small, large, whole = (within_budget(requests, share).references.tolist() for share in (0.07, 0.251, 1))
    assert (len(small), len(large)) == (7, 26)
    assert small == large[:7]
    assert whole == list(range(100))


def test_validation_keeps_references_and_candidates_on_their_side(planted_side):
    side = planted_side(speakers=11)
    fits, requests = calibrate_side(side, SAMPLING, [1.0])[0], ask(side, TABLE)
    fitting, validation = validation_split(requests, side, fits, "sigmoid")
    assert set(validation.speakers) == set(np.random.default_rng(2026090708).permutation(11)[:2])
    assert not set(validation.speakers) & set(fitting.speakers)
    assert (set(fitting.sizes), set(validation.sizes)) == ({9 * 6 - 1}, {2 * 6 - 1})
    assert fitting.positives().any(axis=1).all()
    assert set(pose(requests, side, fits, "sigmoid").sizes) == {11 * 6 - 1}


def train(split_files, folder, name="sigmoid-deepsets-1", code="a"):
    run = learned_runs(["composers", "budgets", "matched"], [0.001])[name] | {"seeds": [1, 2]}
    grid = {"widths": [16], "rates": [0.001, 0.003], "epochs": [1, 3]}
    step = {"settings": {"run": run, "design": vars(TABLE), "grid": grid}, "code": code}
    run_composer(step, *split_files, folder / "run.npz", folder / "run.json")
    return read_arrays(folder / "run.npz")["sums"], read_json(folder / "run.json")


def test_a_cell_too_small_to_select_on_has_no_score(split_files, tmp_path):
    sums, selections = train(split_files, tmp_path, "full_state-deepsets-0.001")
    assert np.isnan(sums.sum(axis=-1)).all()
    assert not any("selected" in selection for selection in selections)


def test_matched_training_asks_what_the_evaluation_asks(split_files, tmp_path):
    seen, matched = (train(split_files, tmp_path, name)[1] for name in ("sigmoid-log_linear-1", "matched"))
    everything = len(ask(Side.load(split_files[0], "fitting"), TABLE))
    assert [a["queries"] + b["queries"] for a, b in zip(seen, matched, strict=True)] == [everything] * 3


@pytest.mark.parametrize(("share", "code"), [(0.1, "a"), (0.5, "a"), (0.95, "a"), (0.5, "edited")])
def test_a_killed_run_resumes_to_the_same_result_unless_it_changed(share, code, split_files, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    update, done, limit = Trainer.update, [], []

    def counted(trainer):
        if limit and len(done) == limit[0]:
            raise KeyboardInterrupt(limit.pop())
        done.append(update(trainer))

    monkeypatch.setattr(Trainer, "update", counted)
    unbroken, total = train(split_files, tmp_path / "unbroken"), len(done)
    done.clear()
    limit.append(int(share * total))
    with pytest.raises(KeyboardInterrupt):
        train(split_files, tmp_path / "killed")
    assert not (tmp_path / "killed/run.npz").exists()
    sums, selections = train(split_files, tmp_path / "killed", code=code)
    np.testing.assert_array_equal(sums, unbroken[0])
    assert selections == unbroken[1]
    assert len(done) - total < 30 if code == "a" else len(done) == total + int(share * total)
