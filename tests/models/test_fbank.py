import kaldi_native_fbank
import numpy as np
import torch
from scipy.signal import savgol_filter

from speechrepro.core import node
from speechrepro.models.encoders import FBANK, load_encoder
from speechrepro.models.kernels.segments import Segments

ENCODER = load_encoder(FBANK, torch.device("cpu"))
WAVE = (np.random.default_rng(0).standard_normal(8000) * np.linspace(0.01, 0.3, 8000) + 0.02).astype(np.float32)


def kaldi_bands(wave):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    kaldi = kaldi_native_fbank.OnlineFbank(options)
    kaldi.accept_waveform(16000, wave.tolist())
    return np.stack([kaldi.get_frame(index) for index in range(kaldi.num_frames_ready)])


def test_features_are_kaldi_bands_with_deltas_and_normalised():
    features = [kaldi_bands(WAVE)]
    np.testing.assert_allclose(
        ENCODER.log_mel([WAVE], Segments([len(features[0])], ENCODER.device)), features[0], atol=2e-3
    )
    for _ in range(2):
        features.append(savgol_filter(features[-1], 5, 1, deriv=1, axis=0, mode="nearest"))
    stacked = np.hstack(features)
    np.testing.assert_allclose(
        ENCODER.encode([WAVE])[0][0], (stacked - stacked.mean(0)) / stacked.std(0, ddof=1), atol=3e-3
    )


def test_short_or_silent_audio_gives_finite_features():
    short, silent = ENCODER.encode([WAVE[:10], np.zeros(4000, np.float32)])
    assert short.shape == (FBANK.layers, 1, FBANK.width) == (1, 1, 240)
    assert short.abs().max() == 0
    assert silent.abs().max() < 0.1


def test_a_gpus_batch_gives_each_example_as_alone(monkeypatch):
    waves = [WAVE, WAVE[:500], WAVE[700:4000]]
    expected = [ENCODER.encode([wave])[0] for wave in waves]
    monkeypatch.setitem(node.SIZED_AS, "cpu", "cuda")
    for device in ("cpu", "meta"):
        found = type(ENCODER)(None, torch.device(device), -1).encode(waves)
        assert [each.shape for each in found] == [each.shape for each in expected]
        if device == "cpu":
            torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
