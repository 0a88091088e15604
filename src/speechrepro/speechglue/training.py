"""Train a probe over a range of steps. Every step is a function of its number, so a run can resume anywhere."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, digest, file_sha256
from speechrepro.core.node import pick_device
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.frames import (
    CachedFrames,
    EncodedFrames,
    FrameSource,
    PhonemeFrames,
    System,
    groups,
    stream,
)
from speechrepro.speechglue.history import History
from speechrepro.speechglue.probe import Probe, summed_loss
from speechrepro.speechglue.staging import on_local_disk

CHECKPOINT_SECONDS = 60
BETAS, EPSILON, MAX_GRADIENT_NORM = (0.9, 0.999), 1e-8, 1.0


@dataclass(frozen=True)
class Schedule:
    steps: int
    evaluate_every: int
    batch_size: int
    learning_rate: float
    seeds: Sequence[int]


def batches(rows: int, batch_size: int, steps: range) -> Iterator[list[int]]:
    """Each pass is a fresh shuffle that ends with a short batch. Steps count from 1."""
    per_pass, shuffled_for, order = -(-rows // batch_size), -1, np.arange(0)
    for step in steps:
        epoch, position = divmod(step - 1, per_pass)
        if epoch != shuffled_for:
            shuffled_for, order = epoch, np.random.default_rng(seed_from("order", epoch)).permutation(rows)
        yield order[position * batch_size : (position + 1) * batch_size].tolist()


class Trainer:
    def __init__(self, source: FrameSource, examples: Examples, outputs: int, schedule: Schedule, history: History):
        self.source, self.examples, self.schedule, self.history = source, examples, schedule, history
        self.probe = Probe(source.layers, source.width, source.symbols, outputs, schedule.seeds, source.device)
        self.moments = torch.zeros(2, *self.probe.parameters.shape, device=source.device)
        if history.step:
            self.probe.parameters.detach().copy_(torch.from_numpy(history.state[0]))
            self.moments.copy_(torch.from_numpy(history.state[1:]))

    def steps(self, until: int) -> Iterator[int]:
        """Train, pausing after each step."""
        numbers = range(self.history.step + 1, until + 1)
        order = batches(len(self.examples.splits["train"]), self.schedule.batch_size, numbers)
        grouped, ahead = tee(groups(self.source, batch) for batch in order)
        frames = stream(self.source, (group for batch in ahead for group in batch))
        for step, batch in zip(numbers, grouped, strict=True):
            dropout = [np.random.PCG64([seed, step]) for seed in self.schedule.seeds]
            for group in batch:
                labels = torch.from_numpy(self.examples.labels[group]).to(self.source.device)
                (summed_loss(self.probe(next(frames), dropout), labels) / sum(map(len, batch))).backward()
            self._update(step)
            self.history.step = step
            if step % self.schedule.evaluate_every == 0 or step == self.schedule.steps:
                self._evaluate()
            yield step

    @torch.no_grad()
    def _update(self, step: int) -> None:
        """Adam, with each seed's gradient clipped by its own norm."""
        parameters, gradient = self.probe.parameters, self.probe.parameters.grad
        assert gradient is not None
        gradient *= (MAX_GRADIENT_NORM / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
        mean = self.moments[0].lerp_(gradient, 1 - BETAS[0])
        square = self.moments[1].lerp_(gradient.square(), 1 - BETAS[1])
        spread = (square / (1 - BETAS[1] ** step)).sqrt_().add_(EPSILON)
        parameters.addcdiv_(mean, spread, value=-self.schedule.learning_rate / (1 - BETAS[0] ** step))
        parameters.grad = None

    @torch.no_grad()
    def _evaluate(self) -> None:
        dev = range(len(self.examples.splits["train"]), len(self.examples))
        outputs = torch.cat([self.probe(group) for group in stream(self.source, groups(self.source, dev))], dim=1)
        if not outputs.isfinite().all():
            raise InputError(f"the probe diverged by step {self.history.step}; lower speechglue.probe.learning_rate")
        predictions = outputs[..., 0] if outputs.shape[2] == 1 else outputs.argmax(2).to(torch.int8)
        self.history.evaluated_at.append(self.history.step)
        self.history.predictions.append(predictions.cpu().numpy())
        self.history.layer_weights.append(self.probe.named()["layers"].softmax(1).cpu().numpy())

    def save(self, path: PathLike) -> None:
        self.history.state = torch.cat([self.probe.parameters.detach()[None], self.moments]).cpu().numpy()
        self.history.devices = sorted({*self.history.devices, self.source.device.type})
        self.history.save(path)


def train(
    inputs: Mapping[str, Any],
    output: PathLike,
    code: str,
    device: str,
    local_disk: PathLike,
    *,
    system: Mapping[str, Any],
    outputs: int,
    schedule: Mapping[str, Any],
    until: int,
) -> None:
    """`inputs` names the `examples`, their `audio` or cached `frames`, and the history of the job before, `earlier`."""
    examples, place = Examples.load(inputs["examples"]), pick_device(device)
    checkpoint = Path(output).with_name(f".{Path(output).name}.checkpoint.npz")
    with on_local_disk(inputs["frames"], local_disk) as cache:
        source: FrameSource
        if cache:
            source = CachedFrames(cache, place)
        elif system["kind"] == "phonemes":
            source = PhonemeFrames(examples, inputs["audio"], place)
        else:
            source = EncodedFrames(System(**system), examples, inputs["audio"], place)
        key = digest(
            code, source.key, schedule, [file_sha256(path) for path in (inputs["examples"], *inputs["earlier"])]
        )
        history = History.load(checkpoint) if checkpoint.exists() else History()
        if history.key != key:
            history = History.load(inputs["earlier"][0]) if inputs["earlier"] else History()
        history.key = key
        print(f"training from step {history.step} to step {until}")
        trainer, saved_at = Trainer(source, examples, outputs, Schedule(**schedule), history), time.monotonic()
        for _ in progress(trainer.steps(until), "training", until - history.step):
            if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                trainer.save(checkpoint)
                saved_at = time.monotonic()
    trainer.save(output)
    checkpoint.unlink(missing_ok=True)
