import pytest
import torch

from speechrepro.core.inputs import Inputs
from speechrepro.models.encoders import find_encoder, load_encoder


@pytest.fixture
def inputs(tmp_path_factory):
    """With nothing downloaded."""
    return Inputs(tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("downloads"))


@pytest.fixture
def load(inputs):
    """The encoder in a folder, on the CPU."""

    def load(folder, last_layer=None, dense=None, **options):
        model = find_encoder(str(folder), inputs, **options)
        return load_encoder(model, torch.device("cpu"), last_layer=last_layer, dense=dense)

    return load
