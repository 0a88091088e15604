"""Train a probe. Every step is a function of its number, so training can stop and resume anywhere."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, tee
from typing import Any

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.files import write_arrays
from speechrepro.core.node import sized_as, to_device
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.core.worker import Checkpoint, Work
from speechrepro.models.model import Model
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.frames import FrameSource, groups
from speechrepro.speechglue.holdings import Holdings
from speechrepro.speechglue.placement import find_sources, placed
from speechrepro.speechglue.probe import Probe, summed_loss
from speechrepro.speechglue.systems import System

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


class NotFinite(InputError):
    pass


class Trainer:
    """Nothing but `state` waits for the device. Frames are held in `memory` until it is full (see `Holdings`)."""

    def __init__(
        self,
        source: FrameSource,
        examples: Examples,
        outputs: int,
        schedule: Schedule,
        memory: Sequence[torch.Tensor] = (),
    ) -> None:
        self.source, self.examples, self.schedule = source, examples, schedule
        self.holdings = Holdings(source, memory)
        self.probe = Probe(*source.shape, source.symbols, outputs, schedule.seeds, source.device)
        self.moments = torch.zeros(2, *self.probe.parameters.shape, device=source.device)
        self.step, self.devices = 0, {source.device.type}
        self._history: dict[str, list[Any]] = {"evaluated_at": [], "predictions": [], "layer_weights": [], "losses": []}
        self._unread: list[
            torch.Tensor
        ] = []  # outputs, layer weights and losses in turn, for each evaluation since `state`
        self._loss = torch.zeros(len(schedule.seeds), device=source.device)  # summed over the steps since the last
        self._labels = to_device(examples.labels, source.device)
        # The probe's products are narrow only where the encoder's are, so a probe's `arithmetic` covers both.
        narrow = sized_as(source.device) == "cuda" and source.arithmetic != "float32"
        self._dtype = torch.float16 if narrow else torch.float32

    def state(self) -> dict[str, np.ndarray]:
        """All that it takes to carry on, and all that scoring needs, once it is known to be finite.

        Each evaluation gives its step, [seeds, dev examples] predictions, [seeds, layers] weights, and each
        seed's mean training loss since the evaluation before.
        """
        arrays = _read([self.probe.parameters.detach(), self.moments, self._loss, *self._unread])
        # Frames or a gradient that were not finite in any step have left the parameters so.
        if not all(np.isfinite(array).all() for array in arrays):
            raise NotFinite(f"the probe diverged by step {self.step}; lower speechglue.probe.learning_rate")
        parameters, moments, loss, *evaluations = arrays
        for outputs, weights, losses in batched(evaluations, 3):
            predictions = outputs[..., 0].copy() if outputs.shape[2] == 1 else outputs.argmax(2).astype(np.int16)
            self._history["predictions"].append(predictions)
            self._history["layer_weights"].append(weights.copy())
            self._history["losses"].append(losses.copy())
        self._unread = []
        plain = {"step": self.step, "devices": sorted(self.devices), "loss": loss, **self._history}
        return {name: np.array(value) for name, value in plain.items()} | {"parameters": parameters, "moments": moments}

    def resume(self, state: Mapping[str, np.ndarray]) -> None:
        self.probe.parameters.detach().copy_(torch.from_numpy(state["parameters"]))
        self.moments.copy_(torch.from_numpy(state["moments"]))
        self._loss.copy_(torch.from_numpy(state["loss"]))
        self.step, self.devices = int(state["step"]), self.devices | set(state["devices"].tolist())
        self._history = {name: list(state[name]) for name in self._history}

    def steps(self, until: int) -> Iterator[int]:
        """Train, pausing after each step."""
        numbers = range(self.step + 1, until + 1)
        order = batches(len(self.examples.splits["train"]), self.schedule.batch_size, numbers)
        grouped, ahead = tee(groups(self.source, batch) for batch in order)
        supply = self.holdings.stream(group for batch in ahead for group in batch)
        for step, batch in zip(numbers, grouped, strict=True):
            dropout = [np.random.PCG64([seed, step]) for seed in self.schedule.seeds]
            for group in batch:
                labels = self._labels[to_device(np.array(group), self.source.device)]
                loss = summed_loss(self.probe(next(supply), dropout, self._dtype), labels) / sum(map(len, batch))
                loss.sum().backward()
                self._loss += loss.detach()
            self._update(step)
            self.step = step
            if step % self.schedule.evaluate_every == 0 or step == self.schedule.steps:
                self.evaluate()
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
    def evaluate(self) -> None:
        dev = groups(self.source, range(len(self.examples.splits["train"]), len(self.examples)))
        outputs = torch.cat([self.probe(frames, (), self._dtype) for frames in self.holdings.stream(dev)], dim=1)
        steps = max(1, self.step - max(self._history["evaluated_at"], default=0))
        self._history["evaluated_at"].append(self.step)
        self._unread += [outputs, self.probe.named()["layers"].softmax(1), self._loss / steps]
        self._loss.zero_()


def _read(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """Copies on the host, for one wait."""
    pieces = torch.cat([tensor.flatten() for tensor in tensors]).cpu().split([tensor.numel() for tensor in tensors])
    return [piece.numpy().reshape(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def train(
    work: Work, frames_key: str, kind: str, model: Model | None, outputs: int, schedule: Mapping[str, Any]
) -> None:
    """Train to the end of this job's share of the steps. The job that ends the chain writes probe.npz.

    frames_key: stands in the job's key for the frames, which it reads from a cache or makes from the speech.
    kind, model: the system's.
    outputs: the number of classes, or 1 for a score.
    schedule: the fields of a `Schedule`.
    """
    examples, settings = Examples.load(work.input("examples")), Schedule(**schedule)
    sources = find_sources(work, System(kind, model), examples)
    # There is a checkpoint for each arithmetic, so a node that computes in another one starts from step 0.
    checkpoint = work.checkpoint(arithmetic := sources[0].arithmetic, CHECKPOINT_SECONDS)
    done, until = int(checkpoint.arrays.get("step", 0)), work.share(settings.steps).stop
    if done < until:
        print(f"training from step {done} to step {until}, on frames in {arithmetic}")
        reads = (until - done) * min(settings.batch_size, len(examples.splits["train"]))
        with placed(sources, work, settings.batch_size, reads / len(examples)) as (source, memory):
            start = partial(Trainer, source, examples, outputs, settings, memory)
            try:
                _carry_on(start(), checkpoint, until)
            except NotFinite:
                if not source.may_overflow:
                    raise
                print("values are not finite; going back to the last checkpoint, and checking each batch for overflow")
                source.may_overflow = False
                _carry_on(start(), checkpoint, until)
    if work.job.part is None:
        kept = {name: array for name, array in checkpoint.arrays.items() if name not in ("moments", "loss")}
        write_arrays(kept | {"arithmetic": arithmetic}, work.output / "probe.npz")


def _carry_on(trainer: Trainer, checkpoint: Checkpoint, until: int) -> None:
    if checkpoint.arrays:
        trainer.resume(checkpoint.arrays)
    for step in progress(trainer.steps(until), "training", until - trainer.step):
        if checkpoint.due or step == until:
            checkpoint.arrays = trainer.state()
            checkpoint.save()
