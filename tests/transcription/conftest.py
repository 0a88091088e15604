import csv

import numpy as np
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.transcription.text import SHIPPED_SPELLINGS, read_spellings


@pytest.fixture(scope="session")
def spellings():
    return read_spellings(SHIPPED_SPELLINGS, "es")


@pytest.fixture
def sheet_file(tmp_path):
    """Writes a sheet from rows, with a distinct 10 s recording for each row that names no file."""

    def write(*rows):
        rows = [{"file_name": f"{n}.wav", "transcription": "ay pena", **row} for n, row in enumerate(rows)]
        for n in range(len(rows)):
            write_wav(np.full(160_000, n / 2000), tmp_path / f"{n}.wav")
        with (tmp_path / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / "sheet.csv"

    return write
