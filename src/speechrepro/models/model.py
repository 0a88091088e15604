"""A model's identity and size, and the reader of its settings. A plan can use it without torch."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from speechrepro.core.downloads import Hub
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input
from speechrepro.core.registry import Code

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
      files: its folder or file, or None if it has no files. An adapter's identity covers its base too.
      kind: its name in its registry.
      options: whatever else decides its output.
    For loading:
      base: the folder with its config.json and weights, if `files` hold an adapter alone.
    For planning and for tables:
      name: as the config gives it.
      code: the registry entries that it computes with, for a job's `uses`.
      layers: its hidden states, counting the input of the first block.
      frames_per_second: of speech. It is 0 where a whole recording gives one frame.
      window_seconds: the length to which it pads each example, or 0.
      parameters, flops_per_second: of its matrices, which are nearly all. The second is for a second of speech.
      missing_packages: one line for each lack, saying how to mend it.
      trial, tried: for an encoder, the file that keeps what one example showed of it, and whether that is there yet.
    The sizes come from that trial, or until then from its files, or until those are downloaded from its name.
    """

    files: Input | None
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    base: Input | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)
    code: tuple[Code, ...] = field(default=(), compare=False)
    layers: int = field(default=0, compare=False)
    width: int = field(default=0, compare=False)
    frames_per_second: float = field(default=0, compare=False)
    window_seconds: int = field(default=0, compare=False)
    parameters: int = field(default=0, compare=False)
    flops_per_second: float = field(default=0, compare=False)
    missing_packages: tuple[str, ...] = field(default=(), compare=False)
    trial: Path | None = field(default=None, compare=False)
    tried: bool = field(default=False, compare=False)

    @property
    def from_hub(self) -> bool:
        return self.files is not None and isinstance(self.files.source, Hub)

    @property
    def folder(self) -> Path:
        if self.files is None:
            raise InputError(f"`{self.name}` is not a file, a folder or a hub name of the form owner/name")
        return self.files.path

    @property
    def base_folder(self) -> Path:
        return self.base.path if self.base else self.folder

    @property
    def present(self) -> bool:
        """Whether all of its files are there to be read."""
        return all(each.present for each in (self.files, self.base) if each)


def read_settings(folder: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except FileNotFoundError:
        raise InputError(f"{folder / name}: no such file; save the model with transformers' save_pretrained") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / name}: not a JSON object ({error})") from None


@contextmanager
def needing_settings(folder: Path) -> Iterator[None]:
    """Surrounds a check that looks up sizes in the folder's config.json."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{folder / 'config.json'}: lacks {error}; save the model with save_pretrained()") from None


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
