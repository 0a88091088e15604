"""What the workflow needs to know before any job: the user's files are checked here, all at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from speechrepro.core.downloads import Folder, Hub, Source, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.files import digest, file_sha256
from speechrepro.core.planning import Estimate
from speechrepro.models.voices import voice_source
from speechrepro.models.whisper_folder import count_parameters, read_config, weight_files
from speechrepro.transcription.batches import Item, million_parameters, share_out, work_seconds
from speechrepro.transcription.degradation import list_conditions
from speechrepro.transcription.sheet import read_sheet
from speechrepro.transcription.verses import VOICE, recording_names
from speechrepro.transcription.vocabulary import read_spellings, read_word_list

Result = TypeVar("Result")

TABLES = ["transcription", "recordings"]
TABLES += [f"transcription_{name}" for name in ("effects", "confusions", "alignments", "features", "provenance")]
DEMO_SECONDS = 8
NO_SHEET = (
    "transcription: set `transcription.sheet` to a sheet of annotated songs (docs/annotating.md); the study's own "
    "is docs/files/whisper/prEval/metadata.csv in github.com/JoanCG/joancg.github.io, with its audio beside it"
)


@dataclass(frozen=True)
class Model:
    name: str
    source: Hub | Folder
    million_parameters: float


@dataclass(frozen=True)
class TranscriptionPlan:
    """`models` is keyed by a name that is safe in a path. `user_files` are those that only scoring reads."""

    config: Mapping[str, Any]
    models: dict[str, Model] = field(default_factory=dict)
    batches: dict[str, list[Item]] = field(default_factory=dict)
    user_files: list[str] = field(default_factory=list)
    missing_programs: tuple[str, ...] = ()
    missing_packages: tuple[str, ...] = ()
    voice: ClassVar = voice_source("piper", VOICE)

    @property
    def study(self) -> Mapping[str, Any]:
        return dict(self.config["transcription"])

    @property
    def runs(self) -> bool:
        return bool(self.batches)

    @property
    def left_out(self) -> list[str]:
        return [] if self.runs else [NO_SHEET]

    @property
    def is_demo(self) -> bool:
        return bool(self.study["sheet"] == "demo")

    @property
    def sources(self) -> list[Source]:
        return [*(model.source for model in self.models.values()), *([self.voice] if self.is_demo else [])]

    def path(self, *parts: str) -> str:
        return str(Path(self.config["results"], "transcription", *parts))

    @property
    def sheet(self) -> str:
        return self.path("demo", "sheet.csv") if self.is_demo else str(Path(self.study["sheet"] or "").expanduser())

    @property
    def demo_audio(self) -> list[str]:
        return [self.path("demo", name) for name in recording_names(self.study["demo_recordings"])]

    @property
    def tables(self) -> dict[str, str]:
        return {name: str(Path(self.config["results"], "tables", f"{name}.csv")) for name in TABLES}

    def decoded(self, model: str) -> list[str]:
        return [self.path("decoded", model, f"{batch}.csv") for batch in self.batches]

    def demo_settings(self) -> dict[str, Any]:
        return {"voice": VOICE, "count": self.study["demo_recordings"]}

    def _options(self) -> dict[str, Any]:
        language = None if self.study["detect_language"] else self.study["language"]
        return {"language": language, "seed": self.study["seed"], **self.study["decoding"]}

    def decode_settings(self, batch: str) -> dict[str, Any]:
        items = [{"path": i.path, "content": i.content, "condition": i.condition} for i in self.batches[batch]]
        return {"engine": self.study["engine"], "options": self._options(), "items": items}

    def score_settings(self) -> dict[str, Any]:
        return {
            **{key: self.study[key] for key in ("language", "engine", "bootstrap")},
            **{key: self.study[key] and str(Path(self.study[key]).expanduser()) for key in ("spellings", "word_list")},
            "sheet": self.sheet,
            "audio_cache": self.path("audio.json"),
            "synthetic": self.is_demo,
            "contents": digest([file_sha256(file) for file in self.user_files]),
            "conditions": list_conditions(self.study["degradations"]),
            "decoding": self._options(),
            "models": [{"name": model.name, "files": self.decoded(key)} for key, model in self.models.items()],
        }

    def decode_threads(self, model: str) -> int:
        """The fast engine's integer kernels use one core; small models gain more from running side by side."""
        return 4 if self.models[model].million_parameters > 500 else 1

    def decode_megabytes(self, model: str, batch: str) -> float:
        longest = max(item.seconds for item in self.batches[batch])
        return 2500 + 12 * self.models[model].million_parameters + 0.8 * longest

    def decode_minutes(self, model: str, batch: str) -> float:
        size = self.models[model].million_parameters
        return 10 + 2 * work_seconds(size, self.batches[batch], self.config["device"]) / 60

    @property
    def transcripts(self) -> int:
        return len(self.models) * sum(map(len, self.batches.values()))

    def estimate(self) -> Estimate:
        items = [item for batch in self.batches.values() for item in batch]
        sizes = [model.million_parameters for model in self.models.values()]
        return Estimate(
            speech_hours=sum(item.seconds for item in items) / 3600,
            disk_gb=sum(sizes) * 4e-3 + self.transcripts * 1e-5,
            gpu_hours=sum(work_seconds(size, items, "cuda") for size in sizes) / 3600,
            cpu_hours=(10 + self.transcripts * 0.01) / 3600,
            basis="lengths from the sheet's audio, once per degradation; whisper-small assumed to decode 20 times "
            "faster than real time on a GPU (not measured), and the others scaled by their size",
        )


def plan_study(config: Mapping[str, Any]) -> TranscriptionPlan:
    study, plan = config["transcription"], TranscriptionPlan(config)
    if study["sheet"] is None:
        return plan
    problems: list[str] = []

    def checked(read: Callable[..., Result], *arguments: Any) -> Result | None:
        try:
            return read(*arguments)
        except InputError as error:
            problems.extend(error.problems)
            return None

    models = [model for name in study["models"] if (model := checked(_model, name, study["language"]))]
    files = []
    for key, read in (("spellings", read_spellings), ("word_list", read_word_list)):
        if study[key]:
            files.append(str(Path(study[key]).expanduser()))
            checked(read, files[-1], study["language"])
    audio = [(path, path, float(DEMO_SECONDS)) for path in plan.demo_audio]
    if not plan.is_demo and (sheet := checked(read_sheet, plan.sheet, plan.path("audio.json"))):
        audio = list(sheet.songs[["path", "sha256", "seconds"]].itertuples(index=False, name=None))
        files += [plan.sheet, *sheet.label_tracks]
    if problems:
        raise InputError(*problems)
    conditions = list_conditions(study["degradations"])
    items = [Item(path, content, condition, seconds) for path, content, seconds in audio for condition in conditions]
    return TranscriptionPlan(config, {_key(model): model for model in models}, share_out(items), files)


def _key(model: Model) -> str:
    return model.source.name if isinstance(model.source, Hub) else f"folder-{digest(model.name)[:8]}"


def _model(name: str, language: str) -> Model:
    source = model_source(name)
    if isinstance(source, Folder):
        config = read_config(Path(source.path), language)
        weight_files(Path(source.path))
        return Model(name, source, count_parameters(config) / 1e6)
    if source.repo.endswith(".en") and language != "en":
        raise InputError(f"{name}: an English-only checkpoint cannot transcribe '{language}'")
    return Model(name, source, million_parameters(source.repo))
