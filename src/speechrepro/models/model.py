"""A model's identity and size, and the one reader of its folder. A plan can use it without torch."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from speechrepro.core.downloads import Folder, Hub, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.registry import Code

WEIGHTS_IN_ORDER_OF_CHOICE = ("model.safetensors", "pytorch_model.bin")
WHISPER_SECONDS, WHISPER_FRAMES_PER_SECOND = 30, 50
TOKENS_PER_SECOND = 4  # of text, for a second of it spoken

# Transformer blocks and width by the usual words of a hub name. The first match counts, and the last is the default.
WHISPER_SHAPES = {"large": (32, 1280), "medium": (24, 1024), "small": (12, 768), "base": (6, 512), "tiny": (4, 384)}
WHISPER_SHAPES |= {"": (32, 1280)}
SHAPES = {r"2b\b": (48, 1920), r"1b\b|xlarge": (48, 1280), "large": (24, 1024), "distil|tiny": (6, 768)}
SHAPES |= {"base|small": (12, 768), "": (24, 1024)}


@dataclass(frozen=True)
class Model:
    """An encoder, recogniser or voice, as it goes into a job's settings.

    In a key:
      files: its folder, or None if it has no files.
      kind: its name in its registry.
      options: whatever else decides its output.
    For planning and for tables:
      name: as the config gives it.
      code: the registry entries that it computes with, for a job's `uses`.
      layers: its hidden states, counting the input of the first block.
      frames_per_second: of speech. It is 0 where a whole recording gives one frame.
      window_seconds: the length to which it pads each example, or 0.
      parameters, flops_per_second: of its matrices, which are nearly all. The second is for a second of speech.
      missing_programs, missing_packages: one line for each lack, saying how to mend it.
    The sizes come from its files. They are guessed from its name only while it is not downloaded.
    """

    files: Input | None
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    name: str = field(default="", compare=False)
    code: tuple[Code, ...] = field(default=(), compare=False)
    layers: int = field(default=0, compare=False)
    width: int = field(default=0, compare=False)
    frames_per_second: float = field(default=0, compare=False)
    window_seconds: int = field(default=0, compare=False)
    parameters: int = field(default=0, compare=False)
    flops_per_second: float = field(default=0, compare=False)
    missing_programs: tuple[str, ...] = field(default=(), compare=False)
    missing_packages: tuple[str, ...] = field(default=(), compare=False)

    @property
    def from_hub(self) -> bool:
        return self.files is not None and isinstance(self.files.source, Hub)

    @property
    def folder(self) -> Path:
        if self.files is None:
            raise InputError(f"`{self.name}` is not a file, a folder or a hub name of the form owner/name")
        return self.files.path


def find_folder(name: str, inputs: Inputs, hub_files: tuple[str, ...] = ()) -> Input:
    """A config's folder or hub name. `hub_files` are what to download, if not the usual settings and weights."""
    source = model_source(name, hub_files)
    files = inputs.source(source)
    if isinstance(source, Folder):
        hashed = {Path(path) for path, _, _ in files.files}
        if strays := [path for path in _named_weights(files.path) if path not in hashed and path.exists()]:
            cause = "a change to it would go unnoticed; keep the weights beside config.json, as save_pretrained() does"
            raise InputError(*(f"{path}: {cause}" for path in strays))
    return files


def _named_weights(folder: Path) -> list[Path]:
    """The weights that a checkpoint's own settings point to, which could lie anywhere."""
    named = [shard for name in WEIGHTS_IN_ORDER_OF_CHOICE for shard in _shards(folder, f"{name}.index.json")]
    if (folder / "config.json").exists() and (name := read_settings(folder).get("transformers_weights")):
        named += [folder / name, *(_shards(folder, name) if name.endswith(".json") else ())]
    return named


def _shards(folder: Path, index: str) -> list[Path]:
    names = read_settings(folder, index).get("weight_map", {}).values() if (folder / index).exists() else ()
    return [folder / name for name in sorted(set(names))]


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHTS_IN_ORDER_OF_CHOICE:
        if (folder / name).exists():
            return [folder / name]
        if shards := _shards(folder, f"{name}.index.json"):
            if absent := [shard for shard in shards if not shard.exists()]:
                raise InputError(*(f"{shard}: no such file" for shard in absent))
            return shards
    raise InputError(f"{folder}: no {' or '.join(WEIGHTS_IN_ORDER_OF_CHOICE)}; save the model with save_pretrained()")


def read_weights(folder: Path) -> dict[str, Any]:
    """Every tensor, memory-mapped, in the precision that it was saved in."""
    import torch
    from safetensors.torch import load_file

    weights: dict[str, Any] = {}
    for file in weight_files(folder):
        if file.suffix == ".bin":  # only torch's newer format can be mapped
            weights |= torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        else:
            weights |= load_file(file)
    return weights


def read_settings(folder: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return dict(read_json(folder / name))
    except FileNotFoundError:
        raise InputError(f"{folder / name}: no such file; save the model with transformers' save_pretrained") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / name}: not a JSON object ({error})") from None


def guess_settings(hub_name: str, is_whisper: bool = False) -> dict[str, Any]:
    """Stands in for the config.json of a model that is not downloaded, so that a dry run can estimate its cost."""
    name = hub_name.partition("@")[0].rpartition("/")[2].lower().replace("_", "-")
    is_whisper = is_whisper or "whisper" in hub_name.lower()
    shapes = WHISPER_SHAPES if is_whisper else SHAPES
    blocks, width = next(shape for words, shape in shapes.items() if not words or re.search(rf"\b(?:{words})", name))
    if not is_whisper:
        return {"model_type": name, "num_hidden_layers": blocks, "hidden_size": width}
    sizes = {"encoder_layers": blocks, "decoder_layers": 4 if "turbo" in name else blocks, "d_model": width}
    return {"model_type": "whisper", "vocab_size": 51865, **sizes}


def missing_extra(module: str | None, extra: str, user: str) -> tuple[str, ...]:
    """The line for `missing_packages`, if `user` needs a `module` that this package's `extra` has not brought."""
    if module is None or find_spec(module):
        return ()
    return (f'{user} needs its extra: pip install ".[{extra}]" in the checkout, or use --sdm conda.',)
