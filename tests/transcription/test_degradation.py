import numpy as np
import pytest

from speechrepro.transcription.degradation import DEGRADATIONS, degrade, list_conditions

WAVE = (0.05 * np.random.default_rng(0).laplace(size=160_000) * np.hanning(160_000)).astype(np.float32) / 2


@pytest.mark.parametrize("name", ["white_noise", "background"])
@pytest.mark.parametrize("snr", [20, 0])
def test_noise_has_the_stated_level(name, snr):
    noise = degrade(WAVE, f"{name}:{snr}", 0) - WAVE
    assert 10 * np.log10(np.mean(WAVE**2) / np.mean(noise**2)) == pytest.approx(snr, abs=0.01)


def test_clicks_come_at_the_stated_rate():
    touched = degrade(WAVE, "clicks:2", 0) != WAVE
    assert np.sum(np.diff(touched.astype(int)) == 1) == 20


def test_clipping_saturates_the_stated_share():
    clipped = np.abs(degrade(WAVE, "clipping:30", 0))
    assert np.mean(clipped == clipped.max()) == pytest.approx(0.3, abs=0.001)


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degradations_are_seeded_and_safe_on_silence(name):
    first, again, other = (degrade(WAVE, f"{name}:5", seed) for seed in (1, 1, 2))
    assert first.dtype == np.float32 and np.array_equal(first, again)
    assert np.array_equal(first, other) == (name == "clipping")
    assert not degrade(np.zeros(100, np.float32), f"{name}:5", 0).any()


def test_conditions_ignore_the_order_of_the_config():
    assert list_conditions({"clicks": [5.0], "white_noise": [10, -5]}) == [
        "original",
        "white_noise:-5",
        "white_noise:10",
        "clicks:5",
    ]
