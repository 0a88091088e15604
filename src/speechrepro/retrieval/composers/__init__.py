"""Learned composers, which turn a candidate's probabilities, one for each condition, into one score.

The `composers` experiment selects, trains and reports each one in `COMPOSERS`. Importing this loads no NumPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from speechrepro.core.errors import InputError
from speechrepro.core.registry import Code, Registry

if TYPE_CHECKING:
    import numpy as np

    from speechrepro.retrieval.ranking import QueryBatch

# From the loss's gradient by the scores to its gradient by the parameters.
Backward = Callable[["np.ndarray"], "np.ndarray"]


class Composer(Protocol):
    """A composer that works out its own gradient. Its class is called with (attributes, width, seed)."""

    parameters: "np.ndarray"  # flat float32, updated in place
    weights: "dict[str, np.ndarray]"  # views of the parameters, by their names in a checkpoint

    def forward(self, queries: "QueryBatch") -> "tuple[np.ndarray, Backward]":
        """Float32 scores [queries, candidates], -inf in the padding, and the way back."""


@dataclass(frozen=True)
class Entry:
    """One line of the registry.

    target: the class, as `module:attribute`.
    label: its name in the report.
    torch: whether the class is a plain `torch.nn.Module` (see torch_module.py) and not a `Composer`.
    has_width: whether selection tries each of the widths.
    relation_aware: whether it reads the wanted states, so that `speechrelcal` needs `prepare --relation-aware`.
    """

    target: str
    label: str
    torch: bool = False
    has_width: bool = True
    relation_aware: bool = False


COMPOSERS = Registry(
    "composer",
    {
        "log_linear": Entry("speechrepro.retrieval.composers.log_linear:LogLinear", "Log-linear", has_width=False),
        "deepsets": Entry("speechrepro.retrieval.composers.deepsets:DeepSets", "DeepSets"),
        "deepsets_r": Entry("speechrepro.retrieval.composers.deepsets:DeepSetsR", "DeepSets+R", relation_aware=True),
    },
)
# In a registry, so that an edit to it retrains only the composers that use it.
ADAPTERS = Registry("composer adapter", {"torch": "speechrepro.retrieval.composers.torch_module:TorchComposer"})


def composer_code(name: str) -> list[Code]:
    """What a job that trains this composer `uses`."""
    return [COMPOSERS.code(name), *([ADAPTERS.code("torch")] if COMPOSERS[name].torch else [])]


def build_composer(name: str, attributes: int, width: int, seed: int) -> Composer:
    kind = COMPOSERS.load(name)
    if hasattr(kind, "state_dict") != COMPOSERS[name].torch:
        raise InputError(
            f"the composer {name} must be registered with `torch=True` if, and only if, it is a torch module"
        )
    sizes = (attributes, width, seed)
    composer: Composer = ADAPTERS.load("torch")(kind, *sizes) if COMPOSERS[name].torch else kind(*sizes)
    return composer
