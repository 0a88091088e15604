"""The study's names for inputs and states, and the paper's training grid. It is light enough for `--help`."""

from collections.abc import Iterable

SPEAKER = "speaker"
USES = ("speaker", "attribute")  # of a corpus's two encoders
LAST_LAYER = -1
LONGEST_SECONDS = 120  # of one utterance
AFFINE_INPUTS = ("slope_only", "intercept_only", "full_affine")
INPUTS = ("sigmoid", *AFFINE_INPUTS, "full_state")
PARTITIONS = ("diagonal", "anti_diagonal", "direction_shift")

WIDTHS = (16, 64)
RATES = (0.001, 0.003)
EPOCHS = (8, 16, 32)
WEIGHT_DECAY = 0.01
WIDEST = 1024

# A pair's state, as calibration files number it.
STATES = {
    "binary": {"different": 0, "same": 1},
    "ordinal": {"lower": 0, "similar": 1, "higher": 2},
}
# What a query can ask for: the + event, then the - event.
EVENTS = {"binary": ("same", "different"), "ordinal": ("higher", "lower")}
SYNONYMS = {"slower": "lower", "faster": "higher"}
# The place of each event in DeepSets+R's one-hot state.
CHANNELS = {"same": 0, "different": 1, "lower": 0, "higher": 1}


def kinds_of(categorical: Iterable[object]) -> list[str]:
    """The speaker's kind, and then that of each other attribute, from whether it is categorical."""
    return ["binary", *("binary" if each else "ordinal" for each in categorical)]


def number_key(value: float) -> str:
    """A budget or a weight as tables and file names print it: 0.25, 1."""
    return f"{value:.12f}".rstrip("0").rstrip(".")


def product_key(input_: str, positive_weight: float = 1.0) -> str:
    return f"{input_}-product-{number_key(positive_weight)}"
