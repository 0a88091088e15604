"""Find and check all that a corpus of the config names, before any job: its table, audio and encoders."""

from pathlib import Path
from typing import Any

import pandas as pd

from speechrepro.core.downloads import Url
from speechrepro.core.errors import Problems
from speechrepro.core.failures import a_few
from speechrepro.core.inputs import Input
from speechrepro.core.study import Context
from speechrepro.models.encoders import check_layer, find_encoder
from speechrepro.models.encoders.trials import OWN
from speechrepro.models.model import Model
from speechrepro.retrieval import costs, demo, paper
from speechrepro.retrieval.corpora import CorpusFiles, find_libritts_subsets, find_msp_files
from speechrepro.retrieval.imported import check_embeddings
from speechrepro.retrieval.index import content_hash
from speechrepro.retrieval.panel import Panel, Rest, check_states, load_panel, load_rest, with_panel_audio
from speechrepro.retrieval.queries import QueryDesign
from speechrepro.retrieval.settings import check_settings, fitted_panel, panel_settings, thresholds_of
from speechrepro.retrieval.summary import CorpusSummary
from speechrepro.retrieval.vocabulary import USES

ONLY_SPLIT = "main"  # of a corpus without re-splits


class CheckedCorpus:
    """One corpus of the config. `panel` is None for the demo, and in a dry run before its download.

    `rest` is None if `search` covers no more than the panel. Each use has either one of the `models`, with its layer,
    or a file of `embeddings`.
    """

    def __init__(self, context: Context, name: str, given: dict[str, Any]) -> None:
        self.context, self.name, self.settings = context, name, paper.with_defaults(given)
        self.study, self.is_demo = context.config["retrieval"], given["format"] == "demo"
        check_settings(name, given, self.settings)
        self.thresholds, self.panel_settings = thresholds_of(self.settings), panel_settings(given, self.settings)
        self.splits = {str(seed): seed for seed in self.settings["resplits"]} or {ONLY_SPLIT: None}
        self.downloads: list[Input] = []
        self.models: dict[str, Model] = {}
        self.layers: dict[str, int] = {}
        self.embeddings: dict[str, Input] = {}
        self.panel: Panel | None = None
        self.rest: Rest | None = None
        self.left_out: list[str] = []
        problems = Problems()
        for use in USES:
            with problems.gather():
                self._find_encoder(use, self.settings[f"{use}_encoder"])
        with problems.gather():
            self._load_corpus(given)
        # The same files, identified by the vectors that the scores rest on, and by all that `search` uses.
        self.panel_embeddings = dict(self.embeddings)
        self.rest_embeddings: dict[str, Input] = {}
        for use, file in self.embeddings.items():
            with problems.gather():
                if self.panel and self.rest:
                    self.rest_embeddings[use] = self._check_embeddings(
                        file, pd.concat([self.panel.rows, self.rest.rows])
                    )
                if self.panel:
                    self.panel_embeddings[use] = self._check_embeddings(file, self.panel.rows)
        problems.check()
        self.sizes = costs.Sizes.of(self.settings)
        shift_seen = ["++", "+-" if given["format"] == "msp_podcast" else "-+"]
        self.design = QueryDesign(self.settings["panel"]["references"], given["format"] == "libritts_p", shift_seen)

    def _find_encoder(self, use: str, encoder: dict[str, Any]) -> None:
        if "embeddings" in encoder:
            self.embeddings[use] = self.context.inputs.file(encoder["embeddings"])
            return
        arguments: dict[str, Any] = {key: encoder.get(key) for key in ("normalize", "options")}
        self.models[use] = model = find_encoder(encoder["model"], self.context.inputs, **arguments)
        check_layer(model, encoder["layer"])
        self.layers[use] = encoder["layer"] % model.layers

    def _load_corpus(self, given: dict[str, Any]) -> None:
        self.files, inputs, fingerprint = self._find_files(), self.context.inputs, self.context.source.fingerprint
        code = "" if self.is_demo else fingerprint("speechrepro.retrieval.panel:load_panel")
        self.downloads = with_panel_audio(self.downloads, self.files, self.panel_settings, inputs, code)
        if self.is_demo or not all(each.present for each in self.downloads):
            return
        self.panel = load_panel(self.files, self.panel_settings, inputs, code)
        if self.settings.get("search") == "corpus":
            rest = load_rest(self.files, self.panel, inputs, fingerprint("speechrepro.retrieval.panel:load_rest"))
            self.rest = rest if len(rest.rows) else None
            if causes := rest.left_out:
                lack = f"`search` goes without {len(causes):,} of the recordings, which no score rests on"
                self.left_out = [f"retrieval: {lack}: {a_few(causes)}"]
        check_states(self.panel, self.thresholds, self.files.metadata)
        if self.panel_settings.largest:
            self.settings["panel"] = fitted_panel(self.name, given, self.panel.size)

    def _check_embeddings(self, file: Input, rows: pd.DataFrame) -> Input:
        code = self.context.source.fingerprint("speechrepro.retrieval.imported:check_embeddings")
        return check_embeddings(file, rows.utterance, self.files.metadata, self.context.inputs, code)

    def _find_files(self) -> CorpusFiles:
        def own(key: str) -> str | None:
            return str(Path(self.settings[key]).expanduser()) if self.settings.get(key) else None

        def download(source: Url) -> str:
            self.downloads.append(found := self.context.inputs.source(source))
            return str(found.path if source.unpack else found.path / source.url.rpartition("/")[2])

        format_, root, metadata, audio, excluded = self.settings["format"], own("root"), own("metadata"), [], None
        if format_ == "msp_podcast":
            labels, folder = find_msp_files(Path(str(root)), metadata)
            metadata, audio = str(labels), [str(folder)]
        elif format_ == "libritts_p":
            metadata = metadata or download(paper.LIBRITTS_METADATA)
            excluded = own("excluded_speakers") or download(paper.LIBRITTS_EXCLUDED)
            audio = [root] if root else [download(source) for source in paper.LIBRITTS_AUDIO]
            if root:  # a wrong folder must stop even a dry run
                find_libritts_subsets(audio)
        columns = [attribute["column"] for attribute in self.settings["attributes"].values()]
        return CorpusFiles(
            format_,
            metadata or "",
            columns,
            audio,
            excluded,
            self.settings["pool_by"],
            categorical=[place for place, threshold in enumerate(self.thresholds.values()) if threshold is None],
            headers=self.settings.get("columns", {}),
            needs_audio=any("model" in self.settings[f"{use}_encoder"] for use in USES),
        )

    @property
    def rest_seconds(self) -> float:
        return float(self.rest.rows.seconds.sum()) if self.rest else 0

    @property
    def speech_seconds(self) -> float:
        assumed = self.sizes.utterances * (demo.SECONDS if self.is_demo else costs.SECONDS_PER_UTTERANCE)
        return float(self.panel.rows.seconds.sum()) if self.panel else assumed

    def _whereabouts(self, folder: Path, model: Model) -> dict[str, Any]:
        """What `search` finds a model's folder or file by."""
        content = content_hash(folder, self.context.inputs) if model.present else ""
        return {"folder": str(folder), "hash": content}

    def _describe_encoder(self, use: str) -> dict[str, Any]:
        if file := self.embeddings.get(use):
            return {"name": f"the embeddings in {file.path}", "hash": file.identity, "imported": True}
        model, given = self.models[use], self.settings[f"{use}_encoder"]
        # Even a folder that is named like the paper's model may hold any weights.
        name = model.name if model.from_hub or model.kind == OWN else f"the folder {model.folder}"
        return {
            "name": name,
            "layer": self.layers[use],
            **self._whereabouts(model.folder, model),
            "normalize": given.get("normalize"),
            "module": model.options if model.kind == OWN else None,
            "base": model.base and self._whereabouts(model.base_folder, model),
        }

    def summary(self) -> CorpusSummary:
        encoders, settings = {use: self._describe_encoder(use) for use in USES}, dict(self.settings)
        for use, encoder in encoders.items():
            settings[f"{use}_encoder"] = settings[f"{use}_encoder"] | {"model": encoder["name"]}
        known, facts = self.is_demo or self.panel, self.panel.facts if self.panel else {}
        departures = paper.find_departures(self.name, settings, self.study["selection"], facts) if known else []
        return CorpusSummary(
            name=self.name,
            format=settings["format"],
            attributes=list(self.thresholds),
            thresholds=list(self.thresholds.values()),
            panel=settings["panel"],
            design=self.design,
            splits=list(self.splits),
            seeds=settings["seeds"],
            encoders=encoders,
            departures=departures,
            details=self.panel.details() if self.panel else None,
            rest=self.rest.rows.drop(columns="seconds").to_dict("list") if self.rest else {},
            rest_embeddings=self.rest_embeddings,
            working_folder=str(Path.cwd()),
        )
