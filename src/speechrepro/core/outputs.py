"""The tables that the workflow writes, safe to open in a spreadsheet, and read back unchanged."""

from collections.abc import Iterable

import pandas as pd

from speechrepro.core.files import PathLike, atomic

# A spreadsheet runs text that starts with = + - or @, so it gets an apostrophe; so does text that starts with one.
NEEDS_APOSTROPHE = r"^(?![+-]?\d+(\.\d+)?(e[+-]?\d+)?$)(?=\s*[=+\-@]|')"


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """UTF-8 CSV without the index. Undefined values are empty cells, and line breaks are plain."""
    safe = frame.replace(r"\r\n?", "\n", regex=True).replace(NEEDS_APOSTROPHE, "'", regex=True)
    with atomic(path) as temporary:
        safe.to_csv(temporary, index=False, float_format="%.10g", lineterminator="\n")


def read_output(path: PathLike, text: Iterable[str] = ()) -> pd.DataFrame:
    """A table from `write_table`. Columns named in `text` stay text (ids, lyrics), with "" for an empty cell."""
    text = list(text)
    frame = pd.read_csv(path, dtype=dict.fromkeys(text, "str"), keep_default_na=False, na_values=[""])
    for column in frame.select_dtypes("str"):
        frame[column] = frame[column].str.removeprefix("'")
    return frame.fillna({column: "" for column in text if column in frame})
