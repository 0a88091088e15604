"""A folder's files of weights: the names and shapes in them, which a plan reads without torch, and the tensors."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

from speechrepro.core.errors import InputError
from speechrepro.models.model import read_settings

Shapes = dict[str, tuple[int, ...]]

WEIGHTS_IN_ORDER_OF_CHOICE = ("model.safetensors", "pytorch_model.bin")
LFS_POINTER = b"version https://git-lfs"
# What compiling, parallel training and older releases put into a weight's name.
RENAMES = (
    (r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.", ""),
    (r"^(module\.)+", ""),
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
    (r"\.weight_g$", ".parametrizations.weight.original0"),
    (r"\.weight_v$", ".parametrizations.weight.original1"),
)
UNPICKLING_ERRORS = (pickle.PickleError, AttributeError, EOFError, LookupError, TypeError, ValueError)
STORAGE_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}


def named_weights(folder: Path) -> list[Path]:
    """The first of the folder's own choice and the usual names that it has, or else the shards of its index."""
    chosen = read_settings(folder).get("transformers_weights") if (folder / "config.json").exists() else None
    for name in [chosen] if chosen else WEIGHTS_IN_ORDER_OF_CHOICE:
        index = name if name.endswith(".json") else f"{name}.index.json"
        if name != index and (folder / name).exists():
            return [folder / name]
        if (folder / index).exists():
            return [
                folder / shard for shard in sorted(set(read_settings(folder, index).get("weight_map", {}).values()))
            ]
    return []


def weight_files(folder: Path) -> list[Path]:
    if not (files := named_weights(folder)):
        raise InputError(
            f"{folder}: no {' or '.join(WEIGHTS_IN_ORDER_OF_CHOICE)}; save the model with save_pretrained()"
        )
    if absent := [file for file in files if not file.exists()]:
        raise InputError(*(f"{file}: no such file" for file in absent))
    return files


def read_weights(files: list[Path]) -> dict[str, Any]:
    """Every tensor, memory-mapped, in the precision that it was saved in."""
    import torch
    from safetensors.torch import load_file

    weights: dict[str, Any] = {}
    for file in files:
        if file.suffix == ".safetensors":
            weights |= load_file(file)
        else:  # only torch's newer format can be mapped
            weights |= torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    return _renamed(weights)


def read_shapes(files: list[Path]) -> Shapes:
    """The shape of each tensor that `read_weights` would give. A file that is not whole is refused."""
    from safetensors import SafetensorError, safe_open

    shapes: Shapes = {}
    for file in files:
        refuse_pointer(file)
        try:
            if file.suffix == ".safetensors":
                with safe_open(file, "numpy") as saved:
                    shapes |= {name: tuple(saved.get_slice(name).get_shape()) for name in saved.offset_keys()}
            else:
                shapes |= _pickled_shapes(file)
        except (SafetensorError, zipfile.BadZipFile, *UNPICKLING_ERRORS) as error:
            raise InputError(f"{file}: cut off, damaged or not a file of weights ({error}); copy it again") from None
    return _renamed(shapes)


def refuse_pointer(file: Path) -> None:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    with file.open("rb") as opened:
        if opened.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{file}: a git-lfs pointer, and not the file itself; run `git lfs pull` in its folder")


def _renamed(saved: dict[str, Any]) -> dict[str, Any]:
    for pattern, replacement in RENAMES:
        saved = {re.sub(pattern, replacement, name): value for name, value in saved.items()}
    return saved


class _ShapeReader(pickle.Unpickler):
    """Reads what torch.save wrote, with a shape in place of each tensor. It imports nothing that the file names."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.storage_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name.startswith("_rebuild_tensor"):
            return lambda storage, offset, shape, *_: tuple(shape)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda shape, *_: shape
        if module in ("torch", "torch.storage"):
            return name
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, where a state_dict() holds only tensors")

    def persistent_load(self, storage: Any) -> None:
        _, kind, key, _, count, *_ = storage
        self.storage_bytes[key] = 8 + count * STORAGE_BYTES.get(str(kind).removesuffix("Storage"), 1)


def _pickled_shapes(file: Path) -> Shapes:
    with file.open("rb") as opened:
        if opened.peek(2).startswith(b"PK"):
            with zipfile.ZipFile(opened) as archive:
                saved = _ShapeReader(archive.open(f"{archive.namelist()[0].partition('/')[0]}/data.pkl")).load()
        else:  # torch's older format: three pickles about the writer, the tensors, their order, and then their bytes
            *_, (saved, reader), _ = [((each := _ShapeReader(opened)).load(), each) for _ in range(5)]
            if opened.tell() + sum(reader.storage_bytes.values()) > file.stat().st_size:
                raise EOFError("its last tensors are missing")
    if not (shapes := {name: shape for name, shape in dict(saved).items() if isinstance(shape, tuple)}):
        raise ValueError("it is not a state_dict()")
    return shapes
