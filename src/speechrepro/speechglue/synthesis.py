"""Speak a share of a task's distinct sentences into one shard."""

from pathlib import Path

import numpy as np

from speechrepro.core.audio import to_pcm16
from speechrepro.core.files import PathLike, digest
from speechrepro.core.progress import progress
from speechrepro.core.shards import ShardWriter
from speechrepro.models.voices import load_voice, voice_files
from speechrepro.speechglue.examples import Examples, share
from speechrepro.speechglue.stamps import files_stamp


def synthesize(
    examples_path: PathLike,
    shard_path: PathLike,
    code: str,
    device: str,
    threads: int,
    *,
    backend: str,
    model: str,
    folder: str,
    part: int,
    parts: int,
) -> None:
    """Each array is a sentence in 16-bit samples, and its note holds its phonemes, one character for each."""
    every = Examples.load(examples_path).sentences
    sentences = [every[index] for index in share(len(every), part, parts)]
    voice = load_voice(backend, Path(folder), model, device, threads)
    key = digest(code, backend, model, files_stamp(voice_files(backend, Path(folder), model)), sentences)
    with ShardWriter(shard_path, np.int16, key, {"device": voice.device}) as shard:
        print(f"{len(shard)} of {len(sentences)} sentences are already spoken")
        for sentence in progress(sentences[len(shard) :], "speaking"):
            shard.append(to_pcm16(voice.speak(sentence)), "".join(map(chr, voice.phonemes(sentence))))
