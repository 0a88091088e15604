"""Speed and WER of openai-whisper, faster-whisper on its defaults (int8) and the fast engine, on one thread."""

from harness import compare, note

# isort: split
import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import ctranslate2
import faster_whisper
import jiwer
import numpy as np
import torch
from speechglue_inputs import downloaded

from speechrepro.core.audio.reading import read_audio
from speechrepro.core.inputs import FileCache
from speechrepro.models.recognizers import RECOGNIZERS, DecodingOptions, find_recognizer
from speechrepro.transcription.sheet import read_sheet
from speechrepro.transcription.text import normalise

SHARED = Path(__file__).parents[2] / "shared/data"
DECODERS = ("fast", "faster-whisper", "openai")
TOKENIZER_FILES = ["tokenizer.json", "preprocessor_config.json"]


def load_decoder(name, folder, scratch, options):
    """A function from (key, wave) pairs to (key, transcript) pairs."""
    if name != "faster-whisper":
        engine = RECOGNIZERS.load(name)(folder, torch.device("cpu"), options)
        return lambda recordings: ((key, each.text) for key, each in engine.transcribe(recordings))
    if not (scratch / "ct2").exists():
        converter = ctranslate2.converters.TransformersConverter(str(folder), copy_files=TOKENIZER_FILES)
        converter.convert(str(scratch / "ct2"), quantization="int8")
    ctranslate2.set_random_seed(options.seed)
    model = faster_whisper.WhisperModel(str(scratch / "ct2"), device="cpu", compute_type="int8", cpu_threads=1)
    return lambda recordings: (
        (key, "".join(segment.text for segment in model.transcribe(wave, language=options.language)[0]))
        for key, wave in recordings
    )


def measure(sheet, folder, scratch, arguments):
    songs, language = read_sheet(sheet, FileCache(scratch)).songs, arguments.language
    recordings = [(song.file_name, read_audio(song.path)) for song in songs.itertuples()]
    references = [normalise(text, language) for text in songs["transcription"]]
    label, seconds, wers = f"{arguments.model} on {sheet.parent.name}", defaultdict(list), defaultdict(list)
    for seed in arguments.seeds:
        for name in arguments.decoders:
            transcribe = load_decoder(name, folder, scratch, DecodingOptions(language, seed))
            if name == "fast":
                dict(transcribe([("compile", recordings[0][1][:1600])]))
            start = time.process_time()
            heard = dict(transcribe(recordings))
            seconds[name].append(time.process_time() - start)
            wers[name].append(100 * jiwer.wer(references, [normalise(heard[key], language) for key, _ in recordings]))
            speed = songs["seconds"].sum() / seconds[name][-1]
            note(f"{label}, seed {seed}, {name}", f"{speed:.1f} times real time, WER {wers[name][-1]:.1f}%")
    note(f"{label}, WER over the seeds", ", ".join(f"{name} {np.mean(wers[name]):.1f}%" for name in wers))
    for name in [name for name in seconds if name != "fast" and "fast" in seconds]:
        compare(f"{label}, against {name}", baseline=np.mean(seconds[name]), ours=np.mean(seconds["fast"]), goal=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--decoders", nargs="+", choices=DECODERS, default=DECODERS)
    parser.add_argument(
        "--sheets", type=Path, nargs="+", default=[SHARED / d / "sheet.csv" for d in ("songs", "read_es")]
    )
    parser.add_argument("--language", default="es")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for sheet in arguments.sheets:
            if not sheet.exists():
                note("Whisper", f"skipped, since {sheet} is absent; give your own with --sheets")
                continue
            folder = downloaded(lambda inputs: find_recognizer(arguments.model, inputs)).folder
            measure(sheet, folder, Path(scratch), arguments)


if __name__ == "__main__":
    main()
