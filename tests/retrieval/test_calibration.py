"""The fits against scipy and scikit-learn on the unsummarised pairs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from speechrepro.core.errors import InputError
from speechrepro.retrieval.calibration import fit_calibration, probability, summarize
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, EVENTS, STATES


def pairs(kind, seed=0, noise=0.8, count=20_000):
    generator = np.random.default_rng(seed)
    truth = np.concatenate([[-3, 0, 3], generator.normal(size=count)])
    states = truth > 1.5 if kind == "binary" else 1 + (truth >= 0.5) * 1 - (truth <= -0.5)
    return 3 + 0.2 * (truth + noise * generator.normal(size=len(truth))), states.astype(np.int8)


def fit(kind, scores, states, weight=1.0):
    return fit_calibration(kind, summarize("x", kind, scores, states), weight)


def least_loss(x, y, weights, input_):
    def loss(w):
        logit = np.exp(w[0]) * x + w[1]
        return np.average(np.logaddexp(0, logit) - y * logit, weights=weights)

    bounds = [(0, 0) if input_ == "intercept_only" else (-6, 6), (0, 0) if input_ == "slope_only" else (None, None)]
    return loss, minimize(loss, [0, 0], method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-14, "gtol": 1e-9}).fun


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(list(STATES)),
    seed=st.integers(0, 1000),
    noise=st.sampled_from([0, 0.02, 0.5, 30]),
    count=st.sampled_from([5, 100, 3000]),
    weight=st.sampled_from([0.25, 1, 4]),
    twist=st.sampled_from(["none", "reversed", "outlier", "rounded"]),
)
def test_no_optimizer_finds_a_lower_event_loss(kind, seed, noise, count, weight, twist):
    scores, states = pairs(kind, seed, noise, count)
    scores = {"none": scores, "reversed": -scores, "outlier": np.r_[scores[:-1], 500], "rounded": scores.round(1)}[
        twist
    ]
    fitted, z = fit(kind, scores, states, weight), (scores - scores.mean()) / scores.std()
    for event, direction in zip(EVENTS[kind], (1, -1), strict=True):
        y = states == STATES[kind][event]
        for input_ in AFFINE_INPUTS:
            found = fitted["events"][event][input_]
            loss, best = least_loss(direction * z, y, np.where(y, weight, 1), input_)
            assert np.exp(-6) <= found["slope"] <= np.exp(6)
            assert loss([np.log(found["slope"]), found["intercept"]]) <= best + 1e-6
            assert found["nll"] == pytest.approx(loss([np.log(found["slope"]), found["intercept"]]), abs=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), noise=st.sampled_from([0, 0.1, 1, 30]), count=st.sampled_from([5, 300, 20_000]))
def test_full_state_is_scikit_learns_regression(seed, noise, count):
    scores, states = pairs("ordinal", seed, noise, count)
    z = ((scores - scores.mean()) / scores.std())[:, None]
    expected = LogisticRegression(solver="newton-cg", tol=1e-10, max_iter=1000).fit(z, states).predict_proba(z)
    fitted = fit("ordinal", scores, states)
    found = np.column_stack([probability(fitted, scores, state, "full_state") for state in STATES["ordinal"]])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(scale=st.floats(1e-3, 1e3), shift=st.floats(-100, 100), kind=st.sampled_from(list(STATES)))
def test_the_scale_and_order_of_the_scores_do_not_matter(scale, shift, kind):
    scores, states = pairs(kind, count=2000)
    plain, moved = fit(kind, scores, states), fit(kind, scores[::-1] * scale + shift, states[::-1])
    for input_ in ("sigmoid", *AFFINE_INPUTS, "full_state"):
        for event in EVENTS[kind]:
            expected = probability(plain, scores, event, input_)
            np.testing.assert_allclose(probability(moved, scores * scale + shift, event, input_), expected, atol=1e-6)


def test_a_fitted_intercept_gives_the_prevalence():
    scores, states = pairs("binary")
    fitted = fit("binary", scores, states)
    for input_ in ("intercept_only", "full_affine", "full_state"):
        assert probability(fitted, scores, "same", input_).mean() == pytest.approx(states.mean(), abs=1e-7)
    z = (scores - scores.mean()) / scores.std()
    np.testing.assert_allclose(probability(fitted, scores, "different", "sigmoid"), expit(-z))


def test_the_speakers_slope_stops_at_zero():
    scores, states = pairs("binary")
    assert fit("binary", -scores, states)["full_state"]["slope"] == 0


@pytest.mark.parametrize(
    ("scores", "states", "cause"),
    [
        ([1, 2, 3], [0, 2, 2], "no calibration pair has the state similar"),
        ([0.1, 0.1, 0.1], [0, 1, 2], "constant"),
        ([1, np.nan, 3], [0, 1, 2], "NaN"),
        ([1, 2, 3, 4], [0, 1, 2, 3], "run from 0 to 2"),
    ],
)
def test_unusable_pairs_name_the_attribute_and_the_cause(scores, states, cause):
    with pytest.raises(InputError, match=f"pitch: .*{cause}"):
        summarize("pitch", "ordinal", np.array(scores, float), np.array(states))
