"""Count what a step asks of its device. The counts need no GPU: on `meta`, they need no arithmetic either."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakTensorKeyDictionary

# Operations of the dispatcher that start no kernel, though they are not declared as views.
FREE = {
    "_unsafe_view",
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "lift_fresh",
    "device",
}
# Those whose result, or its shape, the host must read.
READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2", "unique_consecutive"}
# Those that read no more of their first argument than they write.
GATHERS = {"index", "index_select", "gather", "embedding", "take"}


class Counted(TorchDispatchMode):
    """Counts over its block, on this thread and in its backward passes.

    operations: torch's, views aside. Attention is one, as on a GPU. `by_name` has the count of each.
    waits: reads by the host, and blocking copies to the device. If the block uses a device besides the CPU, only that
      one's count. On `meta`, a read gives ones.
    bytes: of each operation's inputs and outputs.
    flops: of the matrix products, convolutions and attention.
    """

    def __init__(self) -> None:
        super().__init__()
        self.by_name: Counter[str] = Counter()
        self.bytes = self.flops = 0
        self._waits: Counter[str] = Counter()
        self._devices: set[str] = set()
        self._sent = WeakTensorKeyDictionary()  # the host's copy of each tensor that it sent to the device
        self._calls, self._paused = _Calls(self._call), False

    @property
    def operations(self) -> int:
        return self.by_name.total()

    @property
    def waits(self) -> int:
        return sum(self._waits[device] for device in self._devices - {"cpu"} or {"cpu"})

    def __enter__(self) -> "Counted":
        self._calls.__enter__()
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._calls.__exit__(*error)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if self._paused or func.is_view or name in FREE:
            return func(*args, **kwargs)
        read = _tensors(args, kwargs)
        if name in READS or _has_hidden_read(name, args, kwargs):
            self._wait(read[0])
            result = func(*map(_readable, args), **kwargs) if name in READS else func(*args, **kwargs)
            result = result.to(read[0].device) if name in READS and isinstance(result, torch.Tensor) else result
        elif name in ("_to_copy", "copy_"):
            result = self._copy(func, args, kwargs)
            if args[0].is_cpu and args[0].dtype == torch.int32 and not result.is_cpu:
                self._sent[result] = args[0]
        else:
            result = func(*args, **kwargs)
        written = _tensors(result)
        if name in GATHERS:
            read = written + read[1:]
        elif name == "copy_" or "out" in kwargs:
            read = [tensor for tensor in read if tensor is not result]
        if name == "attend":  # the package's own kernel, which is given the examples' offsets
            lengths = self._sent[args[1]].diff().long()
            self.flops += 4 * args[4].shape[1] * int(lengths @ lengths)
        elif func.overloadpacket in flop_registry:
            self.flops += flop_registry[func.overloadpacket](*args, **kwargs, out_val=result)
        elif name == "_linear_pointwise":
            self.flops += 2 * result.numel() * args[0].shape[-1]
        self._count(name, read + written)
        return result

    def _copy(self, func: Any, args: Any, kwargs: Any) -> Any:
        in_place = func.overloadpacket.__name__ == "copy_"
        source = args[1] if in_place else args[0]
        target = args[0].device if in_place else kwargs.get("device") or source.device
        if not isinstance(source, torch.Tensor) or source.device.type == target.type:
            return func(*args, **kwargs)
        if not (kwargs.get("non_blocking") or (len(args) > 2 and args[2])):
            self._waits[source.device.type if target.type == "cpu" else target.type] += 1
        return func(*(map(_readable, args) if target.type == "cpu" else args), **kwargs)

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        """What the dispatcher does not see whole."""
        if func is scaled_dot_product_attention:
            self._paused = True
            try:
                result = func(*args, **kwargs)
            finally:
                self._paused = False
            self.flops += 4 * result.numel() * args[1].shape[-2]
            self._count("attention", _tensors(args, kwargs, result))
            return result
        if func is torch.Tensor.tolist:
            self._wait(args[0])
            self._paused = True
            try:
                return _readable(args[0]).tolist()
            finally:
                self._paused = False
        if func is torch.Tensor.cpu and args[0].is_cpu:
            self._wait(args[0])
        result = func(*args, **kwargs)
        if func in (torch.tensor, torch.as_tensor) and result.is_meta and not isinstance(args[0], torch.Tensor):
            self._wait(result)
        return result

    def _wait(self, tensor: torch.Tensor) -> None:
        self._devices.add(tensor.device.type)
        self._waits[tensor.device.type] += 1

    def _count(self, name: str, tensors: Sequence[torch.Tensor]) -> None:
        self.by_name[name] += 1
        self._devices.update(tensor.device.type for tensor in tensors)
        self.bytes += sum(_bytes(tensor) for tensor in tensors)


class _Calls(TorchFunctionMode):
    def __init__(self, call: Callable[[Any, Any, Any], Any]) -> None:
        self._call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, args, kwargs or {})


def _tensors(*values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _bytes(tensor: torch.Tensor) -> int:
    """A broadcast or overlapping view costs no more than the memory under it."""
    if tensor.layout != torch.strided:
        return tensor.numel() * tensor.element_size()
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return max(0, min(tensor.numel(), extent)) * tensor.element_size()


def _readable(value: Any) -> Any:
    return torch.ones(value.shape, dtype=value.dtype) if isinstance(value, torch.Tensor) and value.is_meta else value


def _has_hidden_read(name: str, args: Any, kwargs: Any) -> bool:
    """Indexing by a mask, and repeating by a tensor of counts, must learn the result's size."""
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name == "index" and any(index.dtype == torch.bool for index in _tensors(args[1]))
