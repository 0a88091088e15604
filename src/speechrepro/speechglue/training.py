"""Train a probe. Every step is a function of its number, so training can stop and resume anywhere."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import tee
from typing import Any

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.files import write_arrays
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.speechglue.cache import CachedFrames
from speechrepro.speechglue.frames import FrameSource, groups, stream
from speechrepro.speechglue.prepare import Examples
from speechrepro.speechglue.probe import Probe, summed_loss
from speechrepro.speechglue.systems import KINDS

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
    """Each evaluation adds its step, [seeds, dev examples] predictions and [seeds, layers] weights to `history`."""

    def __init__(self, source: FrameSource, examples: Examples, outputs: int, schedule: Schedule) -> None:
        self.source, self.examples, self.schedule = source, examples, schedule
        self.probe = Probe(*source.shape, source.symbols, outputs, schedule.seeds, source.device)
        self.moments = torch.zeros(2, *self.probe.parameters.shape, device=source.device)
        self.step, self.devices = 0, {source.device.type}
        self.history: dict[str, list[Any]] = {"evaluated_at": [], "predictions": [], "layer_weights": []}

    def state(self) -> dict[str, np.ndarray]:
        """All that it takes to carry on, and all that scoring needs."""
        tensors = {"parameters": self.probe.parameters.detach(), "moments": self.moments}
        plain = {"step": self.step, "devices": sorted(self.devices), **self.history}
        return {name: np.array(value) for name, value in plain.items()} | {
            name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()
        }

    def resume(self, state: Mapping[str, np.ndarray]) -> None:
        self.probe.parameters.detach().copy_(torch.from_numpy(state["parameters"]))
        self.moments.copy_(torch.from_numpy(state["moments"]))
        self.step, self.devices = int(state["step"]), self.devices | set(state["devices"].tolist())
        self.history = {name: list(state[name]) for name in self.history}

    def steps(self, until: int) -> Iterator[int]:
        """Train, pausing after each step."""
        numbers = range(self.step + 1, until + 1)
        order = batches(len(self.examples.splits["train"]), self.schedule.batch_size, numbers)
        grouped, ahead = tee(groups(self.source, batch) for batch in order)
        frames = stream(self.source, (group for batch in ahead for group in batch))
        for step, batch in zip(numbers, grouped, strict=True):
            dropout = [np.random.PCG64([seed, step]) for seed in self.schedule.seeds]
            for group in batch:
                labels = torch.from_numpy(self.examples.labels[group]).to(self.source.device)
                (summed_loss(self.probe(next(frames), dropout), labels) / sum(map(len, batch))).backward()
            self._update(step)
            self.step = step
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
            raise InputError(f"the probe diverged by step {self.step}; lower speechglue.probe.learning_rate")
        predictions = outputs[..., 0] if outputs.shape[2] == 1 else outputs.argmax(2).to(torch.int8)
        self.history["evaluated_at"].append(self.step)
        self.history["predictions"].append(predictions.cpu().numpy())
        self.history["layer_weights"].append(self.probe.named()["layers"].softmax(1).cpu().numpy())


def train(
    work: Work, frames_key: str, kind: str, model: Model | None, outputs: int, schedule: Mapping[str, Any]
) -> None:
    """Train to the end of this job's share of the steps. The job that ends the chain writes probe.npz.

    frames_key: stands in the job's key for the frames, which it reads from a cache or makes from the speech.
    kind, model: the system's.
    outputs: the number of classes, or 1 for a score.
    schedule: the fields of a `Schedule`.
    """
    examples, cache = Examples.load(work.input("examples")), work.input("frames")
    if cache:
        source = CachedFrames(cache, work.device)
    else:
        source = KINDS.load(kind)(model, examples, work.input("speech"), work.device)
    # There is a checkpoint for each arithmetic, so a node that computes in another one starts from step 0.
    checkpoint = work.checkpoint(source.arithmetic, CHECKPOINT_SECONDS)
    done, until = int(checkpoint.arrays.get("step", 0)), work.share(schedule["steps"]).stop
    if done < until:
        print(f"training from step {done} to step {until}, on frames in {source.arithmetic}")
        trainer = Trainer(source, examples, outputs, Schedule(**schedule))
        if done:
            trainer.resume(checkpoint.arrays)
        with source.staged(work.local_disk) if cache else nullcontext():
            for step in progress(trainer.steps(until), "training", until - done):
                if checkpoint.due or step == until:
                    checkpoint.arrays = trainer.state()
                    checkpoint.save()
    if work.job.part is None:
        kept = {name: array for name, array in checkpoint.arrays.items() if name != "moments"}
        write_arrays(kept | {"arithmetic": source.arithmetic}, work.output / "probe.npz")
