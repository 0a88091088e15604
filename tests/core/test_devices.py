import pytest
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.node import pick_device


def test_a_gpu_that_cannot_be_used_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    assert pick_device("auto").type == "cpu"
    with pytest.raises(InputError, match="device: cuda"):
        pick_device("cuda")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(InputError, match="was given a GPU"):
        pick_device("auto")
    assert pick_device("cpu").type == "cpu"
