"""Embeddings made elsewhere: an .npz file with one array for each utterance id."""

import hashlib
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.failures import a_few
from speechrepro.core.files import digest
from speechrepro.core.inputs import FileCache, Input
from speechrepro.retrieval.corpora import LIBRITTS_PREFIX

HOW_TO_SAVE = "save one array for each utterance id, as numpy.savez(FILE, **vectors) does"
# What a damaged, encrypted or oddly compressed member raises.
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError, ValueError)


def check_embeddings(file: Input, utterances: pd.Series, table: str, cache: FileCache, code: str) -> Input:
    """The file, identified by the vectors of these `utterances` alone. Their index is their row in `table`.

    The answer is remembered until the file, the utterances or the `code` hash changes.
    """

    def content(path: Path) -> str:
        places = [f" ({table}, row {row})" for row in utterances.index]
        return hashlib.sha256(read_embeddings(path, utterances.tolist(), places).tobytes()).hexdigest()

    asked = digest(utterances.tolist(), code)
    return replace(file, identity=cache.get(file.path, f"embeddings {asked}", content))


def read_embeddings(path: Path, utterances: Sequence[str], places: Sequence[str] = ()) -> np.ndarray:
    """Float32 [utterances, width]. Raises every problem at once, each followed by its utterance's place."""
    try:
        archive = zipfile.ZipFile(path)
    except UNREADABLE:
        raise InputError(f"{path}: not an .npz file, or cut off; {HOW_TO_SAVE}") from None
    ids = [utterance.removeprefix(LIBRITTS_PREFIX) for utterance in utterances]
    vectors, causes = {}, {}
    with archive:
        members = _members(archive, path)
        if members.keys().isdisjoint(ids):
            found = a_few(list(members)) or "nothing"
            raise InputError(f"{path}: has none of the utterances ({a_few(ids)}), but {found}; {HOW_TO_SAVE}")
        for name in ids:
            try:
                vectors[name] = _read_vector(archive, members.get(name))
            except InputError as error:
                causes[name] = str(error)
    for usual, _ in Counter(map(len, vectors.values())).most_common(1):
        odd = {name: len(vector) for name, vector in vectors.items() if len(vector) != usual}
        causes |= {name: f"has {width} values, where most have {usual}" for name, width in odd.items()}
    where = dict(zip(ids, places, strict=False))
    Problems(f"{path}: the array of {name}{where.get(name, '')} {cause}" for name, cause in causes.items()).check()
    return np.stack([vectors[name] for name in ids])


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, str]:
    """By id, with accents composed as they are in a table."""
    names = [unicodedata.normalize("NFC", member.removesuffix(".npy")) for member in archive.namelist()]
    Problems(f"{path}: has {count} arrays of {name}" for name, count in Counter(names).items() if count > 1).check()
    return dict(zip(names, archive.namelist(), strict=True))


def _read_vector(archive: zipfile.ZipFile, member: str | None) -> np.ndarray:
    if member is None:
        raise InputError("is missing")
    try:
        with archive.open(member) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except UNREADABLE as error:
        if "pickle" in str(error):
            raise InputError("holds pickled objects, which are never loaded; save it as float32") from None
        raise InputError(f"is damaged ({error})") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"holds {array.dtype.name}, where real numbers are needed")
    if array.size not in array.shape or not array.size:  # toolkits often leave axes of length 1
        raise InputError(f"has the shape {list(array.shape)}; give one vector, such as the mean over frames")
    with np.errstate(over="ignore"):
        vector = array.ravel().astype(np.float32)
    if not np.isfinite(vector).all():
        raise InputError("has values that are NaN or infinite")
    if not vector.any():
        raise InputError("is all zeros")
    return vector
