"""Speed and WER of the fast engine beside openai-whisper and faster-whisper (int8), in CPU time on one thread.

Ratios are given only between decoders with the same width of search.
"""

from harness import compare, note

# isort: split
import argparse
import math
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

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.inputs import FileCache
from speechrepro.models.model import WHISPER_SECONDS
from speechrepro.models.recognizers import RECOGNIZERS, DecodingOptions, find_recognizer
from speechrepro.transcription.sheet import read_sheet
from speechrepro.transcription.text import normalise

SHARED = Path(__file__).parents[2] / "shared/data"
GREEDY, BEAM = {"beam_size": None, "best_of": None}, {"beam_size": 5, "best_of": 5}
DECODERS = {
    "fast-greedy": ("fast", GREEDY),
    "fast-beam": ("fast", BEAM),
    "openai-greedy": ("openai", GREEDY),
    "faster-whisper-greedy": ("faster-whisper", GREEDY),
    "faster-whisper-beam": ("faster-whisper", BEAM),  # its defaults
    "faster-whisper-batched": ("batched", BEAM),  # fixed windows, with no earlier text, times or fallback
}
GOALS = {
    ("fast-greedy", "openai-greedy"): 2,
    ("fast-greedy", "faster-whisper-greedy"): 2,
    ("fast-beam", "faster-whisper-beam"): 4,
    ("fast-beam", "faster-whisper-batched"): 2,
}
TOKENIZER_FILES = ["tokenizer.json", "preprocessor_config.json"]


def load_decoder(name, folder, scratch, options):
    """Its arithmetic, and a function from (key, wave) pairs to (key, text) pairs."""
    if name in RECOGNIZERS:
        engine = RECOGNIZERS.load(name)(folder, torch.device("cpu"), options)
        return engine.arithmetic, lambda recordings: ((key, each.text) for key, each in engine.transcribe(recordings))
    if not (scratch / "ct2").exists():
        converter = ctranslate2.converters.TransformersConverter(str(folder), copy_files=TOKENIZER_FILES)
        converter.convert(str(scratch / "ct2"), quantization="int8")
    ctranslate2.set_random_seed(options.seed)
    model = faster_whisper.WhisperModel(str(scratch / "ct2"), device="cpu", compute_type="int8", cpu_threads=1)
    settings = {"language": options.language, "beam_size": options.width(0), "best_of": options.width(1)}

    def segments(wave):
        if name == "faster-whisper":
            return model.transcribe(wave, **settings)[0]
        length = len(wave) / SAMPLE_RATE  # its voice activity detection would discard the singing
        starts = range(0, math.ceil(length), WHISPER_SECONDS)
        windows = [{"start": start, "end": min(start + WHISPER_SECONDS, length)} for start in starts]
        pipeline = faster_whisper.BatchedInferencePipeline(model)
        return pipeline.transcribe(wave, clip_timestamps=windows, vad_filter=False, batch_size=8, **settings)[0]

    return "int8", lambda recordings: ((key, "".join(each.text for each in segments(wave))) for key, wave in recordings)


def measure(sheet, folder, scratch, arguments):
    songs, language = read_sheet(sheet, FileCache(scratch)).songs, arguments.language
    recordings = [(song.file_name, read_audio(song.path)) for song in songs.itertuples()]
    references = [normalise(text, language) for text in songs["transcription"]]
    label, seconds, wers = f"{arguments.model} on {sheet.parent.name}", defaultdict(list), defaultdict(list)
    for seed in arguments.seeds:
        for name in arguments.decoders:
            engine, search = DECODERS[name]
            arithmetic, transcribe = load_decoder(engine, folder, scratch, DecodingOptions(language, seed, **search))
            if engine == "fast" and arithmetic == "int8":
                dict(transcribe([("compile", recordings[0][1][:1600])]))
            start = time.process_time()
            heard = dict(transcribe(recordings))
            seconds[name].append(time.process_time() - start)
            wers[name].append(100 * jiwer.wer(references, [normalise(heard[key], language) for key, _ in recordings]))
            speed = songs["seconds"].sum() / seconds[name][-1]
            figures = f"{seconds[name][-1]:.1f} s, {speed:.1f} times real time, WER {wers[name][-1]:.1f}%"
            note(f"{label}, seed {seed}, {name} in {arithmetic}", figures)
    note(f"{label}, WER over the seeds", ", ".join(f"{name} {np.mean(wers[name]):.1f}%" for name in wers))
    for (ours, baseline), goal in GOALS.items():
        if {ours, baseline} <= seconds.keys():
            costs = {"baseline": np.mean(seconds[baseline]), "ours": np.mean(seconds[ours])}
            compare(f"{label}, {ours} against {baseline}", **costs, goal=goal)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--decoders", nargs="+", choices=DECODERS, default=list(DECODERS))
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
