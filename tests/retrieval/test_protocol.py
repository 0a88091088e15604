"""Pairs, queries, splits and whole runs, on planted scores."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_arrays, read_json
from speechrepro.core.items import Items
from speechrepro.core.worker import Checkpoint
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.composers import COMPOSERS
from speechrepro.retrieval.composers.training import Trainer
from speechrepro.retrieval.experiments import training_runs, validation_split, within_budget
from speechrepro.retrieval.plan import PRODUCTS, SELECT, TRAIN
from speechrepro.retrieval.queries import Queries, QueryDesign, build_queries, count_unfiltered, make_batch
from speechrepro.retrieval.readouts import assign_subsets, fit_readouts, read_out
from speechrepro.retrieval.splits import PairSampling, calibrate, draw_distinct_pairs, draw_pairs
from speechrepro.retrieval.vocabulary import product_key

MSP, LIBRI = QueryDesign(1, False, ["++", "+-"]), QueryDesign(2, True, ["++", "-+"])
TABLE = replace(LIBRI, speaker_pairs_only=False)
SAMPLING = PairSampling(10_000, 1, None)


@pytest.mark.parametrize(
    ("attributes", "design", "expected"), [("avd", MSP, [6144, 8192, 4096]), ("pr", LIBRI, [4096, 4096])]
)
def test_query_counts_at_the_papers_size(attributes, design, expected, planted):
    assert count_unfiltered(planted(256, 16, attributes), design).tolist() == expected


def test_a_change_of_exactly_the_threshold_counts(planted):
    panel = replace(planted(1, 4, ["pitch"]), labels=np.array([[1.0], [1.5], [0.5], [1.25]]))
    assert panel.states(np.array(0), np.array([1, 2, 3]))[1].tolist() == [2, 0, 1]


def test_pairs_stay_in_their_pool_and_never_repeat_an_utterance(planted):
    panel = planted(4, 3, pools=2)
    everything = {(a, b) for a, b in itertools.permutations(range(12), 2) if panel.pools[a] == panel.pools[b]}
    sampled, distinct = draw_pairs(panel, SAMPLING), draw_distinct_pairs(panel, 10_000, 0)
    assert sampled.shape == distinct.shape == (2, 60)
    assert set(zip(*sampled, strict=True)) < everything == set(zip(*distinct, strict=True))
    assert draw_pairs(panel, PairSampling(20, 1, None)).shape == (2, 20)


def test_the_speaker_is_standardised_by_its_own_pairs(planted):
    panel = planted(pools=2)
    fit = calibrate(panel, PairSampling(1000, 1, 2), [1.0])[0][0]
    cosines = panel.scores(*draw_distinct_pairs(panel, 1000, 2))[0]
    assert fit["mean"] == fit["full_state"]["mean"] == pytest.approx(cosines.mean())


def test_resplits_halve_the_source_speakers_and_overlap_is_refused():
    speakers, roles = np.repeat(list("abcdefgh"), 2), np.repeat(["atomic_train", "development"], [12, 4])
    shuffled = list("abcdef")
    np.random.default_rng(7).shuffle(shuffled)
    subsets = assign_subsets(roles, speakers, 7)
    assert set(speakers[subsets == "fitting"]) == set(shuffled[:3])
    assert set(speakers[subsets == "calibration"]) == set(shuffled[3:])
    speakers[-1] = shuffled[0]
    with pytest.raises(InputError, match="fitting and evaluation subsets overlap"):
        assign_subsets(roles, speakers, 7)


def test_product_sums_equal_the_protocol_written_as_loops(split, after_split):
    _, folder = after_split(PRODUCTS, {"design": TABLE, "sampling": SAMPLING, "positive_weights": []})
    panel, fits = split["evaluation"], dict(zip(["speaker", "pitch", "rate"], split.calibrations, strict=True))
    held_out = [("+-", "-+"), ("++", "--"), ("+-", "--")]
    sums, counts = np.zeros((2, 3, 2, 10))
    for reference, request in itertools.product(range(60), itertools.product("+- ", repeat=3)):
        signs = "".join(request).replace(" ", "")
        if reference % 6 >= 2 or len(signs) < 2:
            continue
        pool = [other for other in range(60) if other != reference and panel.pools[other] == panel.pools[reference]]
        change, same = panel.labels[pool] - panel.labels[reference], panel.speakers[pool] == panel.speakers[reference]
        truths = [(same, ~same), *((column >= 0.5, column <= -0.5) for column in change.T)]
        raws = [
            panel.speaker_vectors[pool] @ panel.speaker_vectors[reference],
            *(panel.predicted[pool] - panel.predicted[reference]).T,
        ]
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
    found = read_arrays(folder / "products.npz")
    np.testing.assert_array_equal(found["counts"], counts)
    np.testing.assert_allclose(found[product_key("full_state")][:, 0], sums, atol=1e-6)


def test_budgets_are_nested_and_the_whole_keeps_its_order():
    queries = Queries(np.arange(100), np.ones((100, 2)))
    small, large, whole = (within_budget(queries, share).references.tolist() for share in (0.07, 0.251, 1))
    assert (len(small), len(large)) == (7, 26)
    assert small == large[:7]
    assert whole == list(range(100))


def test_validation_keeps_references_and_candidates_apart(planted):
    panel = planted(speakers=11)
    fits, queries = calibrate(panel, SAMPLING, [1.0])[0], build_queries(panel, TABLE)
    fitting, validation = validation_split(queries, panel, fits, "sigmoid")
    assert set(validation.speakers) == set(np.random.default_rng(2026090708).permutation(11)[:2])
    assert not set(validation.speakers) & set(fitting.speakers)
    assert (set(fitting.sizes), set(validation.sizes)) == ({9 * 6 - 1}, {2 * 6 - 1})
    assert fitting.positives().any(axis=1).all()
    assert set(make_batch(queries, panel, fits, "sigmoid").sizes) == {11 * 6 - 1}


@pytest.mark.parametrize("attributes", [1, 3])
def test_readouts_solve_the_ridge_equations(attributes):
    generator = np.random.default_rng(0)
    features, labels = generator.normal(2, 3, (40, 8)).astype(np.float32), generator.normal(size=(40, attributes))
    voices, predicted = read_out(fit_readouts(features, features, labels, standardize=True), features, features)
    centred = features - features.mean(axis=0)
    weights = np.linalg.solve(centred.T @ centred + 10 * np.eye(8), centred.T @ labels)
    np.testing.assert_allclose(predicted, centred @ weights + labels.mean(axis=0), atol=1e-5)
    scaled = centred / features.std(axis=0)
    np.testing.assert_allclose(voices, scaled / np.linalg.norm(scaled, axis=1, keepdims=True), atol=1e-6)


@pytest.fixture
def train(after_split):
    def select_and_refit(name="sigmoid-deepsets-1", store="lab", seeds=(1, 2), weight_decay=0.01):
        run = replace(
            training_runs(["composers", "budgets", "matched"], [0.001], COMPOSERS)[name], weight_decay=weight_decay
        )
        shared, grid = {"run": run, "design": TABLE}, {"widths": [16], "rates": [0.001, 0.003], "epochs": [1, 3]}
        job, selected = after_split(SELECT, shared | grid | {"seed": seeds[0]}, store)
        _, trained = after_split(TRAIN, shared | {"seeds": seeds}, store, {"selection": job}, items=job)
        return np.array(list(Items(trained))), read_json(selected / "selection.json")

    return select_and_refit


def test_a_cell_too_small_to_select_on_has_no_score(train):
    sums, selections = train("full_state-deepsets-0.001")
    assert np.isnan(sums.sum(axis=-1)).all()
    assert not any("selected" in selection for selection in selections)


def test_matched_training_asks_what_the_evaluation_asks(train, split):
    seen, matched = (train(name)[1] for name in ("sigmoid-log_linear-1", "matched"))
    everything = len(build_queries(split["fitting"], TABLE))
    assert [a["queries"] + b["queries"] for a, b in zip(seen, matched, strict=True)] == [everything] * 3


def test_a_seed_scores_the_same_whenever_it_is_added(train):
    train(seeds=(1, 3))
    np.testing.assert_array_equal(train(seeds=(1, 2, 3))[0], train(store="at once", seeds=(1, 2, 3))[0])


@pytest.mark.parametrize(("share", "weight_decay"), [(0.1, 0.01), (0.7, 0.01), (0.95, 0.01), (0.2, 0.5)])
def test_a_killed_run_resumes_to_the_same_result_unless_it_changed(share, weight_decay, train, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)
    update, done, limit = Trainer.update, [], []

    def counted(trainer):
        if limit and len(done) == limit[0]:
            raise KeyboardInterrupt(limit.pop())
        done.append(update(trainer))

    monkeypatch.setattr(Trainer, "update", counted)
    unbroken, total = train(store="unbroken"), len(done)
    done.clear()
    limit.append(int(share * total))
    with pytest.raises(KeyboardInterrupt):
        train(store="killed", weight_decay=weight_decay)
    sums, selections = train(store="killed")
    np.testing.assert_array_equal(sums, unbroken[0])
    assert selections == unbroken[1]
    assert len(done) - total < 30 if weight_decay == 0.01 else len(done) == total + int(share * total)
