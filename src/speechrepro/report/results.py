"""A run's tables, by name."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from speechrepro.core.files import PathLike
from speechrepro.core.outputs import read_output

# Names that users choose, and keys, stay text even when they look like numbers.
TEXT_COLUMNS = """
    attribute attributes budget composer condition corpus degradation feature figure file_name hypothesis input item
    level model note positive_weight reason reference scope setting stage status system task unit
""".split()  # noqa: SIM905
TEXT_IN = {"provenance": ["value"], "departures": ["used", "paper"]}


class Results:
    """Only the given files count, so tables left by a study that the config no longer has are never reported."""

    def __init__(self, files: Iterable[PathLike]) -> None:
        self._files = {Path(file).stem: file for file in files}
        self._read: dict[tuple[str, frozenset[str]], pd.DataFrame] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.read(name)

    def read(self, name: str, text: Iterable[str] = ()) -> pd.DataFrame:
        """The table `name`. The columns in `text` stay text as well as the usual ones, with "" for an empty cell."""
        columns = frozenset([*TEXT_COLUMNS, *TEXT_IN.get(name.rpartition("_")[2], ()), *text])
        if (name, columns) not in self._read:
            self._read[name, columns] = read_output(self._files[name], columns)
        return self._read[name, columns]

    def folder_of(self, name: str) -> Path:
        """The folder that holds this table's tables/, and whatever else its job wrote."""
        return Path(self._files[name]).parents[1]

    def ran(self, study: str) -> bool:
        return f"{study}_provenance" in self

    def facts(self, study: str) -> dict[str, str]:
        table = self[f"{study}_provenance"]
        return dict(zip(table["item"], table["value"], strict=True))

    def is_synthetic(self, study: str) -> bool:
        return self.ran(study) and self.facts(study).get("synthetic") == "true"
