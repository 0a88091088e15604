"""One corpus of a config: its files, checked, and the settings of each of its jobs."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.downloads import Folder, Hub, Url, local_folder, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.files import digest
from speechrepro.retrieval import papers
from speechrepro.retrieval.corpora import Layout, find_msp_files, index_libritts_r
from speechrepro.retrieval.panels import Draw, checked_panel
from speechrepro.retrieval.paths import ONLY_SPLIT, Paths
from speechrepro.retrieval.vocabulary import LAST_LAYER

USES = ("speaker", "attribute")
ECAPA_FILES = ("hyperparams.yaml", "embedding_model.ckpt")
MOST_UTTERANCES_PER_ROLE = 32_768
KEYS_BY_FORMAT = {
    "root": ("msp_podcast", "libritts_p"),
    "metadata": ("table", "libritts_p", "msp_podcast"),
    "excluded_speakers": ("libritts_p",),
    "resplits": ("msp_podcast",),
    "pool_by": ("table", "libritts_p", "demo"),
}


class CorpusPlan:
    def __init__(self, name: str, given: dict[str, Any], paths: Paths, downloads: str) -> None:
        self.name, self.paths, self._downloads = name, paths, downloads
        self.settings = settings = papers.with_defaults(given)
        self.format: str = settings["format"]
        if problems := self._setting_problems(given):
            raise InputError(*(f"retrieval.corpora.{name}: {problem}" for problem in problems))
        self.splits = {str(seed): seed for seed in settings["resplits"]} or {ONLY_SPLIT: None}
        self.models = {use: _model(settings[f"{use}_encoder"]["model"]) for use in USES}
        # Named after the model alone, so one that serves both uses runs once.
        self.encoders = {use: _encoder_name(model) for use, model in self.models.items()}
        if layered := [use for use in USES if self.is_ecapa(use) and settings[f"{use}_encoder"]["layer"] != LAST_LAYER]:
            cause = "ECAPA-TDNN gives one embedding, so it takes no `layer`"
            raise InputError(*(f"retrieval.corpora.{name}.{use}_encoder: {cause}" for use in layered))
        self.data_sources: list[Url] = []
        self.layout = self._layout()
        self.draw = Draw(*(settings["panel"][key] for key in ("speakers", "utterances", "seed")))
        self.hours: float | None = None
        self._audio_hash: str | None = None
        if self.format != "demo" and not self.data_sources:
            self._check_files()
        elif settings.get("root"):
            # The panel waits for its metadata, but a wrong folder must stop the run, and a fuller one redraw it.
            self._audio_hash = digest(sorted(index_libritts_r(self.layout.audio)[0]))

    def _setting_problems(self, given: dict[str, Any]) -> list[str]:
        settings, panel = self.settings, self.settings["panel"]
        problems = [
            f"`{key}` does not apply to the format {self.format}"
            for key, formats in KEYS_BY_FORMAT.items()
            if given.get(key) and self.format not in formats
        ]
        if self.format == "table":
            problems += [f"a table needs `{key}`" for key in ("metadata", "attributes") if not settings.get(key)]
        for name, attribute in settings["attributes"].items():
            problems += [f"attribute {name} needs a `{key}`" for key in ("column", "threshold") if key not in attribute]
        if panel["references"] > panel["utterances"]:
            problems.append("`panel.references` is more than `panel.utterances`")
        if panel["speakers"] * panel["utterances"] > MOST_UTTERANCES_PER_ROLE:
            problems.append(f"the panel is over the limit of {MOST_UTTERANCES_PER_ROLE:,} utterances per role")
        if self.format == "demo" and panel["speakers"] % 2:
            problems.append("`panel.speakers` must be even")
        return problems

    def _layout(self) -> Layout:
        def local(key: str) -> str | None:
            return str(Path(self.settings[key]).expanduser()) if self.settings.get(key) else None

        def download(source: Url) -> str:
            self.data_sources.append(source)
            folder = local_folder(source, self._downloads)
            return str(folder if source.unpack else folder / source.url.rpartition("/")[2])

        root, metadata, audio, excluded = local("root"), local("metadata"), [], None
        if self.format == "demo":
            metadata = self.paths.corpus(self.name, "demo/metadata.csv")
        elif self.format == "msp_podcast":
            labels, folder = find_msp_files(Path(str(root)), metadata)
            metadata, audio = str(labels), [str(folder)]
        elif self.format == "libritts_p":
            metadata = metadata or download(papers.LIBRITTS_METADATA)
            excluded = local("excluded_speakers") or download(papers.LIBRITTS_EXCLUDED)
            audio = [root] if root else [download(source) for source in papers.LIBRITTS_AUDIO]
        columns = {name: attribute["column"] for name, attribute in self.settings["attributes"].items()}
        return Layout(self.format, str(metadata), columns, audio, excluded, self.settings["pool_by"])

    def _check_files(self) -> None:
        panel, facts = checked_panel(self.layout, self.draw, self.panel_settings()["audio_cache"])
        self.hours, self._audio_hash = facts["panel hours"], facts["panel audio sha256"]
        problems = [
            f"{self.layout.metadata}: no {role} pair is {state} in {name} at the threshold {attribute['threshold']}"
            for role, rows in panel.groupby("role")
            for name, attribute in self.settings["attributes"].items()
            for state in _missing_states(rows, f"label_{name}", attribute["threshold"])
        ]
        if problems:
            raise InputError(*problems)

    @property
    def local_files(self) -> list[str]:
        """The panel's inputs, other than downloads."""
        if self.format == "demo":
            return [self.paths.corpus(self.name, "demo")]
        files = (self.layout.metadata, self.layout.excluded_speakers)
        fetched = {local_folder(source, self._downloads) for source in self.data_sources}
        return [file for file in files if file and Path(file).parent not in fetched]

    def table_megabytes(self) -> float:
        metadata = Path(self.layout.metadata)
        return 1000 + 10 * (metadata.stat().st_size / 1e6 if metadata.is_file() else 150)

    def embed_megabytes(self, encoder: str) -> float:
        """ExHuBERT's 660 million weights are held twice on a CPU: as loaded, and packed for oneDNN."""
        return 10_000 if "exhubert" in str(self.model_of(encoder)).lower() else 4000

    def demo_settings(self) -> dict[str, Any]:
        return {"speakers": self.draw.speakers, "utterances": self.draw.utterances}

    def panel_settings(self) -> dict[str, Any]:
        cache = self.paths.corpus(self.name, ".audio-checks.json")
        return {
            "layout": asdict(self.layout),
            "draw": asdict(self.draw),
            "audio_cache": cache,
            "audio": self._audio_hash,
        }

    def is_ecapa(self, use: str) -> bool:
        model = self.models[use]
        return model.files == ECAPA_FILES if isinstance(model, Hub) else Path(model.path, ECAPA_FILES[0]).exists()

    def model_of(self, encoder: str) -> Hub | Folder:
        return next(self.models[use] for use in USES if self.encoders[use] == encoder)

    def embed_settings(self, encoder: str) -> dict[str, Any]:
        layers = {self.settings[f"{use}_encoder"]["layer"] for use in USES if self.encoders[use] == encoder}
        return {"folder": str(local_folder(self.model_of(encoder), self._downloads)), "layers": sorted(layers)}

    def embeddings(self, use: str) -> str:
        return self.paths.corpus(self.name, f"embeddings/{self.encoders[use]}.npz")

    def calibrate_settings(self, split: str) -> dict[str, Any]:
        return {f"{use}_layer": self.settings[f"{use}_encoder"]["layer"] for use in USES} | {
            "resplit": self.splits[split],
            "standardize": self.settings["speaker_encoder"]["standardize"],
            "thresholds": [[name, each["threshold"]] for name, each in self.settings["attributes"].items()],
            "sampling": self.settings["pairs"],
        }

    @property
    def design(self) -> dict[str, Any]:
        return {
            "references": self.settings["panel"]["references"],
            "speaker_pairs_only": self.format == "libritts_p",
            "shift_seen": ["++", "+-" if self.format == "msp_podcast" else "-+"],
        }

    def table_settings(self) -> dict[str, Any]:
        settings = self.settings | {"attributes": [list(item) for item in self.settings["attributes"].items()]}
        for use, model in self.models.items():
            if isinstance(model, Folder):  # even one that is named like the paper's model may hold any weights
                settings[f"{use}_encoder"] = self.settings[f"{use}_encoder"] | {"model": f"the folder {model.path}"}
        return {"name": self.name, "settings": settings, "splits": list(self.splits), "encoders": self.encoders}


def _model(name: str) -> Hub | Folder:
    return model_source(name, ECAPA_FILES if name.startswith("speechbrain/") else ())


def _encoder_name(model: Hub | Folder) -> str:
    return model.name if isinstance(model, Hub) else f"folder-{digest(model.path)[:8]}"


def _missing_states(rows: pd.DataFrame, column: str, threshold: float) -> list[str]:
    pools = [np.sort(labels) for _, labels in rows.groupby("pool")[column]]
    found = {
        "higher or lower": any(np.ptp(labels) >= threshold for labels in pools),
        "similar": any((np.diff(labels) < threshold).any() for labels in pools),
    }
    return [state for state, present in found.items() if not present]
