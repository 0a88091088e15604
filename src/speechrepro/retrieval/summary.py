"""What the plan tells `retrieval_tables` of a corpus."""

from dataclasses import dataclass
from typing import Any

from speechrepro.core.inputs import Input
from speechrepro.report.paper import Departure
from speechrepro.retrieval.queries import QueryDesign


@dataclass(frozen=True)
class CorpusSummary:
    """The names and paths of a corpus, which no earlier job is told.

    attributes, thresholds: after the speaker. A categorical attribute has the threshold None.
    panel: its settings, with the size that was drawn.
    seeds: those that each composer is trained with.
    encoders: for each use, the model's `name`, its `folder`, the `hash` of its files, and the `layer`. A class of
        the user's has its options as `module`. A file of embeddings is `imported`, with only a name and a hash.
    details: from `Panel.details`. The demo's are in its panel's result.
    rest, rest_embeddings: the columns of any utterances outside the panel, and the files that hold their vectors.
    working_folder: where relative paths start.
    """

    name: str
    format: str
    attributes: list[str]
    thresholds: list[float | None]
    panel: dict[str, int]
    design: QueryDesign
    splits: list[str]
    seeds: list[int]
    encoders: dict[str, dict[str, Any]]
    departures: list[Departure]
    details: dict[str, Any] | None
    rest: dict[str, list[str]]
    rest_embeddings: dict[str, Input]
    working_folder: str
