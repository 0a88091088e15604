"""Where the report finds each recording to play: in the user's own file, or in a small copy if the config asks."""

import base64
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from speechrepro.core.audio.reading import read_audio
from speechrepro.core.audio.writing import write_mp3
from speechrepro.core.outputs import read_output, write_table
from speechrepro.core.progress import progress

FOLDER = "playback"
INDEX = f"{FOLDER}/index.csv"
BITS_PER_SECOND = 24_000
MOST_SECONDS = 3600  # 14 MB of the page


def links_from(results: str, paths: Iterable[str]) -> list[str]:
    """From the folder of the report. They are kept out of the tables, which do not depend on where they lie."""
    start = Path(results).resolve()
    return [Path(os.path.relpath(path, start)).as_posix() for path in paths]


def write_playback(songs: pd.DataFrame, links: Sequence[str], to_copy: Iterable[str], folder: Path) -> None:
    """`to_copy` are file names, of which the first that fit in `MOST_SECONDS` are copied."""
    index = pd.DataFrame({"link": list(links) or "", "copy": ""}, songs["file_name"])
    by_name, left = songs.set_index("file_name"), float(MOST_SECONDS)
    (folder / FOLDER).mkdir(exist_ok=True)
    for name in progress(list(to_copy), "copying audio for the report"):
        if (song := by_name.loc[name])["seconds"] <= left:
            index.loc[name, "copy"], left = f"{song['sha256'][:16]}.mp3", left - song["seconds"]
            write_mp3(read_audio(song["path"]), folder / FOLDER / index.loc[name, "copy"], BITS_PER_SECOND)
    write_table(index.reset_index(), folder / INDEX)


def read_addresses(folder: Path) -> dict[str, str]:
    """By file_name, what a page in `folder` can play. Empty if only the tables have been kept."""
    if not (folder / INDEX).is_file():
        return {}
    addresses = {}
    for name, link, copy in read_output(folder / INDEX, ["file_name", "link", "copy"]).itertuples(index=False):
        file = folder / FOLDER / Path(copy).name
        if file.is_file():
            addresses[name] = "data:audio/mpeg;base64," + base64.b64encode(file.read_bytes()).decode()
        elif link:
            addresses[name] = f"./{quote(link)}"
    return addresses
