"""Whisper's log-mel spectrogram of a whole recording, on the device."""

import numpy as np
import torch
from whisper.audio import HOP_LENGTH, N_FFT, N_FRAMES, N_SAMPLES, mel_filters

from speechrepro.core.node import to_device


def log_mel(wave: np.ndarray, bands: int, device: torch.device) -> torch.Tensor:
    """Of the recording and 30 s of silence. Unlike Whisper's own, it works in pieces and never makes the host wait."""
    padded, margin = np.pad(wave, (0, N_SAMPLES)), 2 * HOP_LENGTH
    window, filters, pieces = torch.hann_window(N_FFT, device=device), mel_filters(device, bands), []
    for start in range(0, len(padded) - HOP_LENGTH + 1, N_SAMPLES):
        before = min(start, margin)
        samples = to_device(padded[start - before : start + N_SAMPLES + margin], device)
        power = torch.stft(samples, N_FFT, HOP_LENGTH, window=window, return_complex=True)[:, :-1].abs() ** 2
        pieces.append((filters @ power)[:, before // HOP_LENGTH :][:, :N_FRAMES])
    mel = torch.cat(pieces, dim=1).clamp_(min=1e-10).log10_().add_(4).div_(4)
    return mel.clamp_(min=mel.max() - 2)  # 80 dB under the loudest point of the whole
