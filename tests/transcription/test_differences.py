"""Paired differences between models, and what several seeds do to the tables."""

import jiwer
import numpy as np
import pytest
from scipy import stats

from speechrepro.transcription.differences import pair_table, paired_test
from speechrepro.transcription.kinds import OTHER, Error
from tests.transcription.planted import lyrics, misheard, score


def test_with_equal_lengths_and_one_seed_it_is_the_paired_t_test():
    ours, theirs = np.random.default_rng(0).poisson([[30], [26]], (2, 15))
    expected = stats.ttest_rel(ours, theirs)
    found = paired_test((ours - theirs)[:, None], np.full(15, 100))
    assert found == pytest.approx(((ours - theirs).mean(), *expected.confidence_interval(), expected.pvalue))


def test_units_that_all_agree_give_the_sign_tests_p():
    assert paired_test(np.ones((3, 1)), np.full(3, 10))[3] == stats.binomtest(3, 3).pvalue
    assert paired_test(np.zeros((3, 1)), np.full(3, 10)) == (0, 0, 0, 1)


def one_run(difficulty, random):
    """The errors of a song. Sampling moves all of it up or down, and now and then loses a long stretch."""
    is_wrong = random.random(len(difficulty)) < difficulty + random.normal(0, 0.08)
    start = random.integers(len(difficulty))
    is_wrong[start : start + random.integers(80)] |= random.random() < 0.3
    return [Error(OTHER, place, "") for place in np.flatnonzero(is_wrong).tolist()]


def share_reported(recordings, seeds, advantage, trials):
    reported = 0
    for random in map(np.random.default_rng, range(trials)):
        songs = [np.full(random.integers(40, 200), random.uniform(0.3, 0.6)) for _ in range(recordings)]
        errors = {
            model: [[one_run(song - advantage * (model == "a"), random) for song in songs] for _ in range(seeds)]
            for model in "abc"
        }
        words = {model: list(map(len, songs)) for model in errors}
        reported += (pair_table(words, errors)["p_adjusted"] <= 0.05).any()
    return reported / trials


@pytest.mark.parametrize(("recordings", "seeds"), [(3, 1), (3, 3), (1, 3), (12, 1), (12, 3)])
def test_among_equal_models_about_one_run_in_twenty_reports_a_difference(recordings, seeds):
    assert share_reported(recordings, seeds, 0, 200) <= stats.binom.ppf(0.975, 200, 0.05) / 200


def test_three_seeds_let_three_recordings_show_a_large_difference():
    assert share_reported(3, 3, 0.3, 40) > 0.8 > share_reported(3, 1, 0.3, 40)


def test_the_tables_give_means_over_seeds():
    random = np.random.default_rng(0)
    sung = lyrics(12, random)
    heard = {m: [[misheard(t, share, random) for t in sung] for _ in range(3)] for m, share in (("a", 0.1), ("b", 0.3))}
    tables = score(sung, heard)
    means = {model: np.mean([100 * jiwer.wer(sung, texts) for texts in heard[model]]) for model in heard}
    wers = tables["transcription"].query("feature == 'all' and metric == 'wer'").set_index("model")
    assert wers["value"].to_dict() == pytest.approx(means) and set(wers["recordings"]) == {12}
    assert tables["transcription_errors"].groupby("model")["points"].sum().to_dict() == pytest.approx(means)
    (pair,) = tables["transcription_pairs"].itertuples()
    assert (pair.model, pair.other, pair.difference) == ("a", "b", pytest.approx(means["a"] - means["b"]))
    assert pair.ci_low < pair.difference < pair.ci_high < 0 and pair.p_adjusted < 0.01
    by_seed = tables["recordings"].query("model == 'b' and file_name == '5.wav'").set_index("seed")["hypothesis"]
    assert by_seed.to_dict() == {seed: texts[5] for seed, texts in enumerate(heard["b"])}


@pytest.mark.parametrize("recordings", [3, 12])
def test_every_interval_includes_the_noise_between_seeds(recordings):
    """Every passage is alike, so only the seeds differ: none, half and all of the words are wrong."""
    sung = ["luna sol mar río " * 5] * recordings
    seeds = [[words * 5] * recordings for words in ("luna sol mar río ", "luna tren mar tren ", "uno dos tres diez ")]
    tables = score(sung, {"noisy": seeds, "steady": [seeds[1]] * 3})
    for rows in (tables["transcription"].query("metric == 'wer'"), tables["transcription_errors"].query("rank == 1")):
        widths = (rows["ci_high"] - rows["ci_low"]).groupby(rows["model"]).max()
        assert widths["noisy"] > 50 and widths["steady"] == pytest.approx(0)
    (pair,) = tables["transcription_pairs"].itertuples()
    assert (pair.ci_low, pair.ci_high) == pytest.approx(stats.ttest_1samp([-50, 0, 50], 0).confidence_interval())
