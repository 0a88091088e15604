"""A folder's files of weights: the names and shapes in them, which a plan reads without torch, and the tensors."""

import os
import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from string import ascii_lowercase
from typing import IO, Any, NamedTuple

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
STORAGE_TYPES = {"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64"}
STORAGE_TYPES |= {"Int": "int32", "Short": "int16", "Char": "int8"}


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
    """Every tensor, memory-mapped if its format allows, in the precision that it was saved in."""
    return _renamed({name: tensor for file in files for name, tensor in read_tensors(file).items()})


def read_tensors(file: Path) -> dict[str, Any]:
    import torch
    from safetensors.torch import load_file

    if file.suffix == ".safetensors":
        return load_file(file)
    with file.open("rb") as opened:
        if opened.peek(2).startswith(b"PK"):
            return dict(torch.load(file, "cpu", weights_only=True, mmap=True))
        # Many published checkpoints have the older format, which torch now reads only by running the file's code.
        saved, places = _older_format(opened)
    content, storages = torch.from_file(str(file), size=file.stat().st_size, dtype=torch.uint8), {}
    for storage, place in places.items():  # a copy, since the file aligns nothing
        storages[storage] = content[place : place + storage.nbytes].clone().view(getattr(torch, storage.dtype))
    return {
        name: storages[each.storage].as_strided(each.shape, each.strides, each.offset) for name, each in saved.items()
    }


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


class _Storage(NamedTuple):
    key: str
    dtype: str
    values: int

    @property
    def nbytes(self) -> int:
        return self.values * int(self.dtype.lstrip(ascii_lowercase)) // 8


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Reader(pickle.Unpickler):
    """Reads what torch.save wrote, with a `_Tensor` in place of each. It imports nothing that the file names."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name.startswith("_rebuild_tensor"):
            return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, tuple(shape), tuple(strides))
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module in ("torch", "torch.storage"):
            return name
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, where a state_dict() holds only tensors")

    def persistent_load(self, storage: Any) -> _Storage:
        _, kind, key, _, count, *_ = storage
        dtype = STORAGE_TYPES.get(str(kind).removesuffix("Storage"), "uint8")
        return self.storages.setdefault(key, _Storage(key, dtype, count))


def _tensors_in(saved: Any) -> dict[str, _Tensor]:
    if not (tensors := {name: each for name, each in dict(saved).items() if isinstance(each, _Tensor)}):
        raise ValueError("it is not a state_dict()")
    return tensors


def _older_format(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[_Storage, int]]:
    """Its tensors, and where each storage starts.

    It has three pickles about the writer, the tensors, their storages' order, and then each one's count and bytes.
    """
    *_, (saved, reader), (order, _) = [((each := _Reader(file)).load(), each) for _ in range(5)]
    places, end = {}, file.tell()
    for storage in (reader.storages[key] for key in order):
        places[storage], end = end + 8, end + 8 + storage.nbytes
    if end > file.seek(0, os.SEEK_END):
        raise EOFError("its last tensors are missing")
    return _tensors_in(saved), places


def _pickled_shapes(file: Path) -> Shapes:
    with file.open("rb") as opened:
        if opened.peek(2).startswith(b"PK"):
            with zipfile.ZipFile(opened) as archive:
                saved = _tensors_in(_Reader(archive.open(f"{archive.namelist()[0].partition('/')[0]}/data.pkl")).load())
        else:
            saved, _ = _older_format(opened)
    return {name: tensor.shape for name, tensor in saved.items()}
