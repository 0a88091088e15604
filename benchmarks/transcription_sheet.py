"""Reading, scoring and reporting a generated sheet of 1,000 songs with 200 words each, and checking their audio."""

from harness import note

# isort: split
import argparse
import resource
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pandas as pd

from speechrepro.core.audio import write_wav
from speechrepro.core.inputs import SETTLED_SECONDS, FileCache
from speechrepro.core.outputs import write_table
from speechrepro.report.published import read_published
from speechrepro.report.results import Results
from speechrepro.report.verdicts import write_verdicts
from speechrepro.studies import papers, write_page
from speechrepro.transcription.analysis import analyse
from speechrepro.transcription.demo import VERSES
from speechrepro.transcription.sheet import PARTS, read_sheet
from speechrepro.transcription.text import SHIPPED_SPELLINGS, normalise, read_spellings

WORDS = normalise(" ".join(VERSES), "es").split()


def write_sheet(folder, size, random):
    columns = {"file_name": [f"{n}.wav" for n in range(size)], "quejios": random.random(size).round(2)}
    columns["transcription"] = [" ".join(random.choice(WORDS, 200)) for _ in range(size)]
    columns |= {part: random.integers(0, 2, size) for parts in PARTS.values() for part in parts}
    columns |= {"palo": random.choice(WORDS[:13], size), "region": random.choice(WORDS[20:28], size)}
    for name in columns["file_name"]:
        write_wav(random.normal(0, 0.1, 1600), folder / name)
    write_table(pd.DataFrame(columns), folder / "sheet.csv")
    return pd.DataFrame(columns)


def write_mp3(path, seconds, random):
    frame = av.AudioFrame.from_ndarray(random.normal(0, 0.1, (2, seconds * 32000)).astype("f4"), "fltp", "stereo")
    frame.sample_rate, frame.pts = 32000, 0
    with av.open(str(path), "w", format="mp3") as file:
        stream = file.add_stream("libmp3lame", 32000, layout="stereo", options={"compression_level": "9"})
        stream.cctx.bit_rate = 128_000
        file.mux([*stream.encode(frame), *stream.encode()])
    return path.read_bytes()


def time_checks(folder, songs, random):
    """Three recordings, copied under a tag for each song, so that no two files have the same bytes."""
    recordings = [write_mp3(folder / "song", seconds, random) for seconds in (180, 210, 240)]
    songs = songs.assign(file_name=songs["file_name"].str.replace(".wav", ".mp3"))
    for number, name in enumerate(songs["file_name"]):
        (folder / name).write_bytes(recordings[number % 3] + f"TAG{name:<125}".encode())
    write_table(songs, folder / "full.csv")
    time.sleep(SETTLED_SECONDS)
    seconds = []
    for _ in range(2):
        start = time.process_time()
        with FileCache(folder) as files:
            sheet = read_sheet(folder / "full.csv", files)
        seconds.append(time.process_time() - start)
    gigabytes = sum(file.path.stat().st_size for file in sheet.audio) / 1e9
    note(
        f"checking {len(songs):,} MP3s of 3 to 4 minutes ({gigabytes:.1f} GB)",
        f"{seconds[0]:.1f} CPU s at first, and {seconds[1]:.1f} s again (goal: under 5 s again)",
    )


def misheard(song, random):
    words = song.transcription.split()
    return " ".join(np.where(random.random(len(words)) < 0.3 + 0.3 * song.quejios, random.permutation(words), words))


def in_segments(text):
    words = text.split()
    return [(start, start + 9, " ".join(words[start : start + 10])) for start in range(0, len(words), 10)]


def report(folder):
    records = {
        "transcription_provenance": pd.DataFrame({"item": ["synthetic"], "value": ["true"]}),
        "provenance": pd.DataFrame({"group": "workflow", "item": ["commit", "config"], "value": ""}),
        "resources": pd.DataFrame(columns=["rule", "jobs", "seconds", "longest", "peak_mb"]),
    }
    for name, table in records.items():
        write_table(table, folder / "tables" / f"{name}.csv")
    published = sorted(Path(__file__).parents[1].glob("config/published/*.csv"))
    write_verdicts(Results(folder.glob("tables/*.csv")), read_published(published, papers()), papers(), folder)
    write_page(Results(folder.glob("tables/*.csv")), folder, [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--songs", type=int, default=1000)
    parser.add_argument("--models", type=int, default=5)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        songs = write_sheet(folder, arguments.songs, random)
        heard = {str(n): [misheard(song, random) for song in songs.itertuples()] for n in range(arguments.models)}
        timed = {model: list(map(in_segments, texts)) for model, texts in heard.items()}
        start = time.process_time()
        sheet = read_sheet(folder / "sheet.csv", FileCache(folder))
        read = time.process_time()
        transcripts = pd.concat(
            sheet.songs.assign(model=m, condition="original", hypothesis=heard[m], segments=timed[m]) for m in heard
        )
        spellings = read_spellings(SHIPPED_SPELLINGS, "es")
        for name, table in analyse(
            sheet, transcripts, {"original": ""}, "es", spellings, frozenset(WORDS[:9]), 2000
        ).items():
            write_table(table, folder / "tables" / f"{name}.csv")
        scored = time.process_time()
        report(folder)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        note(
            f"{arguments.songs:,} songs (0.1 s of audio each), {arguments.models} checkpoints",
            f"read in {read - start:.1f} s, scored in {scored - read:.1f} s, "
            f"reported in {time.process_time() - scored:.1f} s, {megabytes:.0f} MB (goal: under 60 s in all)",
        )
        time_checks(folder, songs, random)


if __name__ == "__main__":
    main()
