import pytest
import torch

from speechrepro.core import node
from speechrepro.core.inputs import Inputs
from speechrepro.models.encoders import find_encoder, load_encoder
from speechrepro.models.kernels import fused


@pytest.fixture
def inputs(tmp_path_factory):
    """With nothing downloaded."""
    return Inputs(tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("downloads"))


@pytest.fixture
def load(inputs):
    """The encoder in a folder."""

    def load(folder, last_layer=None, dense=None, device="cpu", **options):
        model = find_encoder(str(folder), inputs, **options)
        return load_encoder(model, torch.device(device), last_layer=last_layer, dense=dense)

    return load


@pytest.fixture(params=["torch's kernels", "Triton's kernels"])
def gpu(request, monkeypatch):
    """A GPU, or else the CPU with a GPU's sizes and kernels. Triton then interprets its own, with NumPy."""
    is_fused = request.param.startswith("Triton")
    if is_fused:
        pytest.importorskip("triton")
    monkeypatch.setattr(fused, "has_fused", lambda device: is_fused)
    if torch.cuda.is_available():
        return node.pick_device("cuda")
    monkeypatch.setitem(node.SIZED_AS, "cpu", "cuda")
    return torch.device("cpu")
