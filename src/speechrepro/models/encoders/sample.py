"""The fixed examples on which an encoder's precision is checked. They are made here, so nothing is downloaded."""

import numpy as np

from speechrepro.core.audio import SAMPLE_RATE

TEXTS = (
    ("The ferry left at dawn, although nobody had checked the weather.",),
    ("Who repaired the bridge in 1987?", "It was rebuilt (for $4.2 million) by a firm that no longer exists."),
    ("no .",),
    ("a slow , tender and oddly funny film about two sisters who ca n't agree on anything " * 3,),
)
VOWELS = ((700, 1200, 2600), (300, 2300, 3000), (500, 1800, 2500), (330, 850, 2300), (550, 900, 2500))  # formants, Hz


def waves() -> list[np.ndarray]:
    """Babble: a loud utterance with a silent pause, as between two sentences, and a quiet one over a noise floor."""
    draw = np.random.RandomState(0)  # unlike Generator's, its numbers are the same in every NumPy
    loud = np.concatenate([_babble(draw, 5, 210), np.zeros(SAMPLE_RATE // 5), _babble(draw, 4, 180)])
    quiet = np.pad(0.1 * _babble(draw, 3, 110), SAMPLE_RATE // 10)
    return [wave.astype(np.float32) for wave in (loud, quiet + 3e-4 * draw.standard_normal(len(quiet)))]


def _babble(draw: np.random.RandomState, syllables: int, pitch: float) -> np.ndarray:
    sounds = []
    for _ in range(syllables):
        hiss = draw.standard_normal(draw.randint(400, 1400))
        start, end = pitch * draw.uniform(0.85, 1.2, 2)
        cycles = np.cumsum(np.linspace(start, end, draw.randint(1800, 3200))) / SAMPLE_RATE
        sounds.append(0.1 * _resonate(hiss, [draw.uniform(2500, 6500)], 1500))
        sounds.append(draw.uniform(0.4, 0.95) * _resonate(cycles % 1 - 0.5, VOWELS[draw.randint(len(VOWELS))], 100))
    return np.concatenate(sounds)


def _resonate(source: np.ndarray, formants: tuple[float, ...] | list[float], bandwidth: float) -> np.ndarray:
    """Filtered, faded in and out, and with a peak of 1."""
    hertz = np.fft.rfftfreq(len(source), 1 / SAMPLE_RATE)
    response = np.prod([formant**2 / (formant**2 - hertz**2 + 1j * hertz * bandwidth) for formant in formants], axis=0)
    sound: np.ndarray = np.fft.irfft(np.fft.rfft(source) * response, len(source)) * np.hanning(len(source)) ** 0.5
    return sound / float(np.abs(sound).max())
