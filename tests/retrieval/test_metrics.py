"""nAP, the relation metrics and the bootstrap, against scikit-learn and plain loops."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

from speechrepro.retrieval.bootstrap import DRAWS, NO_GAIN, SEED, Bootstrap, MeanNaps
from speechrepro.retrieval.events import auroc, measure_event
from speechrepro.retrieval.ranking import normalized_average_precision, speaker_mean
from speechrepro.retrieval.vocabulary import product_key

SCORES = st.one_of(st.sampled_from([0.0, -0.0, 1.0]), st.floats(width=32, allow_nan=False, allow_infinity=False))


def nap(scores, positive, padding=0):
    padded = np.array([[*scores, *[-np.inf] * padding]], np.float32), np.array([[*positive, *[False] * padding]])
    return normalized_average_precision(*padded, np.array([len(scores)]))[0]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(SCORES, st.booleans()), min_size=2, max_size=40), st.integers(0, 3))
def test_nap_is_scikit_learns_ap_with_ties_in_candidate_order(candidates, padding):
    scores, positive = map(np.array, zip(*candidates, strict=True))
    assume(0 < positive.mean() < 1)
    ranked = positive[np.argsort(-scores, kind="stable")]
    expected = (average_precision_score(ranked, -np.arange(len(ranked))) - positive.mean()) / (1 - positive.mean())
    assert nap(scores, positive, padding) == pytest.approx(expected)


def test_nap_of_worked_cases():
    assert nap([3, 2, 1, 0], [True, True, False, False]) == 1
    assert nap([0, 0, 0, 0], [False, True, False, True]) == 0
    with pytest.raises(FloatingPointError, match="NaN"):
        nap([1, np.nan], [True, False])


def test_speakers_weigh_equally():
    assert speaker_mean(np.array([1.0, 1, 1, 0]), np.array(["a", "a", "a", "b"])) == 0.5


def test_event_measures():
    generator = np.random.default_rng(0)
    p = generator.random(5000).round(2)
    positive = generator.random(5000) < p**2
    found = measure_event(p, positive, generator.integers(7, size=5000))
    clipped = p.clip(1e-7, 1 - 1e-7)
    bins = [np.floor(clipped * 15) == number for number in range(15)]
    assert found["auroc"] == pytest.approx(roc_auc_score(positive, p))
    assert found["nll"] == pytest.approx(log_loss(positive, clipped))
    assert found["brier"] == pytest.approx(brier_score_loss(positive, clipped))
    assert found["ece"] == pytest.approx(sum(b.mean() * abs(clipped[b].mean() - positive[b].mean()) for b in bins))


def test_the_error_of_auroc_is_its_spread_over_draws():
    generator, positive = np.random.default_rng(0), np.arange(2000) < 100
    areas, errors = np.array([auroc(generator.normal(size=2000) + positive, positive) for _ in range(300)]).T
    assert errors.mean() == pytest.approx(areas.std(), rel=0.12)


def test_bootstrap_draws_equal_a_plain_resampling():
    generator = np.random.default_rng(1)
    counts = generator.integers(1, 5, (3, 6)).astype(float)
    counts[:2, 0] = counts[:, 5] = 0  # one speaker is in one partition only, and another in none
    sums = generator.random((2, 3, 4, 6)) * counts[:, None]
    found = Bootstrap(counts, splits=2, seeds=4).mean(sums)

    def plain(speakers, splits, seeds, partitions):
        rows = counts[partitions].sum(axis=0) * len(splits) * len(seeds)
        total = sums[np.ix_(splits, partitions, seeds)].sum(axis=(0, 1, 2))
        return np.mean([total[speaker] / rows[speaker] for speaker in speakers if rows[speaker]])

    generator = np.random.default_rng(SEED)
    draws = [generator.integers(size, size=(DRAWS, size)) for size in (5, 2, 4, 3)]
    assert found.value == pytest.approx(plain(range(5), [0, 1], [0, 1, 2, 3], [0, 1, 2]))
    for number in range(50):
        drawn = [each[number] for each in draws]
        assert found.main[number] == pytest.approx(plain(*drawn[:3], [0, 1, 2]))
        assert found.sensitivity[number] == pytest.approx(plain(*drawn))


def test_intervals_are_paired_and_a_share_of_no_gain_has_none():
    generator = np.random.default_rng(0)
    base, noise = generator.random((2, 1, 3, 1, 1, 20))
    sums = {"sigmoid": base, "intercept_only": base + 0.02, "full_affine": base + noise - noise.mean()}
    naps = MeanNaps({product_key(name): each for name, each in sums.items()}, np.ones((3, 1, 20)), 2)
    gain = naps.row(naps.gain("intercept_only"))
    assert [gain[key] for key in ("value", "ci_low", "sensitivity_high")] == pytest.approx([2, 2, 2])
    assert naps.recovered()["note"] == NO_GAIN
    assert "ci_low" not in naps.recovered()
