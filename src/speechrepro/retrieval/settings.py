"""A corpus's section of the config: what its schema cannot check, and what follows from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.tables.text import fold
from speechrepro.models.checkpoints import expand
from speechrepro.retrieval import paper
from speechrepro.retrieval.drawing import PanelSettings
from speechrepro.retrieval.vocabulary import USES

MOST_UTTERANCES_PER_ROLE = 32_768
# In floats 0.6 - 0.4 is under 0.2, so a threshold is lowered by this share. The paper's corpora are compared as its
# authors did, without that.
ROUNDING = 1e-9
KEYS_BY_FORMAT = {
    "root": ("msp_podcast", "libritts_p"),
    "metadata": ("table", "libritts_p", "msp_podcast"),
    "excluded_speakers": ("libritts_p",),
    "resplits": ("msp_podcast",),
    "pool_by": ("table", "libritts_p", "demo"),
    "columns": ("table",),
    "search": ("table",),
}
KEYS_OF_A_MODEL = ("model", "layer", "normalize", "options")


@dataclass(frozen=True)
class Variant:
    """A corpus as it is run. With a pattern for an encoder, there is one for each checkpoint's `step`."""

    name: str
    given: dict[str, Any]
    step: int | None = None


def variants(name: str, given: dict[str, Any]) -> list[Variant]:
    """If both encoders are patterns, their checkpoints go together by step."""
    keys = [key for use in USES if "model" in given.get(key := f"{use}_encoder", ())]
    found = {key: checkpoints for key in keys if (checkpoints := expand(given[key]["model"]))}
    if len({tuple(each.step for each in checkpoints) for checkpoints in found.values()}) > 1:
        steps = (f"`{key}` has {', '.join(str(each.step) for each in found[key])}" for key in found)
        raise InputError(f"retrieval.corpora.{name}: two patterns need the same steps, but {', and '.join(steps)}")
    return [
        Variant(
            f"{name}-{together[0].name}",
            given | {key: given[key] | {"model": each.path} for key, each in zip(found, together, strict=True)},
            together[0].step,
        )
        for together in zip(*found.values(), strict=True)
    ] or [Variant(name, given)]


def thresholds_of(settings: Mapping[str, Any]) -> dict[str, float | None]:
    """By attribute. A categorical one has None."""
    share = 1 if settings["format"] in paper.CORPORA else 1 - ROUNDING
    return {
        name: share * float(each["threshold"]) if "threshold" in each else None
        for name, each in settings["attributes"].items()
    }


def _takes_largest_panel(given: Mapping[str, Any]) -> bool:
    return given["format"] == "table" and not {"speakers", "utterances"} & set(given.get("panel", ()))


def panel_settings(given: Mapping[str, Any], settings: Mapping[str, Any]) -> PanelSettings:
    panel = settings["panel"]
    # Ids often sort by category, which would give every reference the same one.
    shuffled = None in thresholds_of(settings).values()
    return PanelSettings(panel["speakers"], panel["utterances"], panel["seed"], _takes_largest_panel(given), shuffled)


def fitted_panel(name: str, given: Mapping[str, Any], size: Mapping[str, int]) -> dict[str, int]:
    """The settings of the largest panel, once it has this `size`. It has no more references than the paper's."""
    papers = paper.DEFAULTS["table"]["panel"]
    references = min(size["utterances"], papers["speakers"] * papers["references"] // size["speakers"])
    panel: dict[str, int] = {**papers, "references": references, **size, **given.get("panel", {})}
    if panel["references"] > size["utterances"]:
        raise InputError(
            f"retrieval.corpora.{name}: `panel.references` is more than the {size['utterances']} utterances "
            "per speaker of the largest panel"
        )
    return panel


def check_settings(name: str, given: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    if causes := list(_problems(given, settings)):
        raise InputError(*(f"retrieval.corpora.{name}: {cause}" for cause in causes))


def _problems(given: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[str]:
    format_, panel, attributes = settings["format"], settings["panel"], settings["attributes"]
    for key, formats in KEYS_BY_FORMAT.items():
        if given.get(key) and format_ not in formats:
            yield f"`{key}` does not apply to the format {format_}"
    if format_ == "table":
        yield from (f"a table needs `{key}`" for key in ("metadata", "attributes") if not settings.get(key))
    yield from (f"attribute {name} needs a `column`" for name, each in attributes.items() if "column" not in each)
    renamed = {fold(header): name for name, header in given.get("columns", {}).items()}
    for column in filter(None, [settings["pool_by"], *(each.get("column") for each in attributes.values())]):
        if fold(column) in renamed:
            yield f"`columns` renames the column {column}, so call it {renamed[fold(column)]}"
    for use in USES:
        if "embeddings" in (encoder := given.get(f"{use}_encoder", ())):
            yield from (
                f"`{use}_encoder` has `embeddings`, so it takes no `{key}`" for key in KEYS_OF_A_MODEL if key in encoder
            )
            if format_ == "demo":
                yield f"`{use}_encoder.embeddings` does not apply to the format demo"
    if panel["references"] > panel["utterances"] and not _takes_largest_panel(given):
        yield "`panel.references` is more than `panel.utterances`"
    if panel["speakers"] * panel["utterances"] > MOST_UTTERANCES_PER_ROLE:
        yield f"the panel is over the limit of {MOST_UTTERANCES_PER_ROLE:,} utterances per role"
    if format_ == "demo" and panel["speakers"] % 2:
        yield "`panel.speakers` must be even"
