"""The kinds of system that a probe can read, and the model behind each entry of the config's `systems`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from speechrepro.core.errors import Problems
from speechrepro.core.inputs import Inputs
from speechrepro.core.registry import Code, Registry
from speechrepro.models.checkpoints import expand
from speechrepro.models.encoders import FBANK, find_encoder
from speechrepro.models.model import Model


@dataclass(frozen=True)
class Kind:
    """`target` is called with (model, examples, speech folder, device), and gives a FrameSource.

    `keys` are those that the config may give such a system, besides `kind`.
    """

    target: str
    keys: tuple[str, ...] = ()


KINDS = Registry(
    "kind of system",
    {
        "speech": Kind("speechrepro.speechglue.frames:speech_model_frames", ("model", "normalize", "options")),
        "random": Kind("speechrepro.speechglue.frames:speech_model_frames", ("model", "normalize", "seed")),
        "fbank": Kind("speechrepro.speechglue.frames:WaveFrames"),
        "phonemes": Kind("speechrepro.speechglue.frames:PhonemeFrames"),
        "text": Kind("speechrepro.speechglue.frames:TextFrames", ("model",)),
    },
)


@dataclass(frozen=True)
class System:
    """`model` is None for phonemes, which the voice gives."""

    kind: str
    model: Model | None

    @property
    def reads_speech(self) -> bool:
        return self.kind != "text"

    @property
    def takes_recordings(self) -> bool:
        return self.kind not in ("text", "phonemes")

    @property
    def has_layers(self) -> bool:
        """Only such a system is worth a cache, and gets the pooled probe."""
        return "model" in KINDS[self.kind].keys

    @property
    def is_from_hub(self) -> bool:
        return self.model is not None and self.model.from_hub

    @property
    def code(self) -> tuple[Code, ...]:
        """What makes its frames."""
        return (KINDS.code(self.kind), *(self.model.code if self.model else ()))


def expand_patterns(systems: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, tuple[str, int]]]:
    """The config's systems, with one for each checkpoint of a pattern, and the run and step of each of those."""
    expanded, steps, problems = {}, {}, Problems()
    for name, settings in systems.items():
        with problems.gather():
            if not (checkpoints := expand(settings.get("model", ""))):
                expanded[name] = settings
            for checkpoint in checkpoints:
                if (full := f"{name}-{checkpoint.name}") in {*systems, *expanded}:
                    problems.append(f"speechglue.systems.{name}: its checkpoint {full} has the name of another system")
                expanded[full], steps[full] = {**settings, "model": checkpoint.path}, (name, checkpoint.step)
    problems.check()
    return expanded, steps


def find_system(name: str, settings: Mapping[str, Any], precision: str, inputs: Inputs) -> System:
    """A folder is checked now, or its faults would show only after all the speech is made."""
    kind, problems = settings["kind"], Problems()
    model, keys = FBANK if kind == "fbank" else None, KINDS[kind].keys
    for key in sorted(settings.keys() - {"kind", *keys}):
        problems.append(f"speechglue.systems.{name}: the kind {kind} takes no `{key}`")
    if "model" in keys and "model" not in settings:
        problems.append(f"speechglue.systems.{name}: the kind {kind} needs a `model`, a hub name or a folder")
    elif "model" in keys:
        with problems.gather():
            model = find_encoder(
                settings["model"],
                inputs,
                reads="text" if kind == "text" else "speech",
                normalize=settings.get("normalize"),
                random_seed=settings.get("seed", 0) if kind == "random" else None,
                precision=precision,
                for_retrieval=False,
                options=settings.get("options"),
            )
    problems.check()
    return System(kind, model)
