import numpy as np
import pytest
import torch
from torch.nn import functional

from speechrepro.core.counting import Counted
from speechrepro.core.node import to_device


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_operations_bytes_and_arithmetic_of_a_worked_case(device):
    rows, weight = torch.ones(6, 8, device=device), torch.ones(4, 8, device=device)
    with Counted() as counted:
        heads = functional.linear(rows, weight).view(1, 1, 6, 4)
        functional.scaled_dot_product_attention(heads, heads, heads)
    assert (counted.operations, counted.waits) == (2, 0)
    assert counted.flops == 2 * 6 * 8 * 4 + 2 * 2 * 6 * 6 * 4
    assert counted.bytes == 4 * (48 + 32 + 24 + 4 * 24)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("read", [bool, float, torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.cpu, torch.nonzero])
def test_each_read_by_the_host_is_one_wait(device, read):
    value = torch.ones(1, device=device)
    with Counted() as counted:
        read(value)
    assert counted.waits == 1


def test_only_a_blocking_copy_to_the_device_is_a_wait():
    with Counted() as counted:
        assert to_device(np.arange(3), torch.device("meta")).is_meta
        torch.ones(3).tolist()
    assert counted.waits == 0
    with Counted() as counted:
        torch.ones(3).to("meta"), torch.tensor([1, 2], device="meta")
    assert counted.waits == 2
