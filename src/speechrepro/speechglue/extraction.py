"""Run a frozen encoder once over a share of a task's examples, and keep its output in a shard."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from speechrepro.core.files import PathLike, file_sha256
from speechrepro.core.node import pick_device
from speechrepro.core.progress import progress
from speechrepro.core.shards import ShardWriter
from speechrepro.speechglue.examples import Examples, share
from speechrepro.speechglue.frames import EncodedFrames, System, groups, stream


def extract(
    examples_path: PathLike,
    audio: Sequence[PathLike],
    shard_path: PathLike,
    code: str,
    device: str,
    *,
    system: Mapping[str, Any],
    form: str,
    part: int,
    parts: int,
) -> None:
    """Each array is float16 [layers, frames, width], with its scale as its note. The form `means` has one frame."""
    examples = Examples.load(examples_path)
    source = EncodedFrames(System(**system), examples, audio, pick_device(device))
    own = share(len(examples), part, parts)
    key = (code, source.key, file_sha256(examples_path), form, part, parts)
    with ShardWriter(shard_path, np.float16, key, {"device": source.device.type}) as shard:
        print(f"{len(shard)} of {len(own)} examples are already encoded")
        wanted = groups(source, own[len(shard) :])
        for group in progress(stream(source, wanted), "encoding", len(wanted)):
            for values, scale in group:
                kept = values.float().mean(1, keepdim=True).half() if form == "means" else values
                shard.append(kept.cpu().numpy(), scale)
