"""Extraction and probe steps with wav2vec 2.0 Base, beside the authors' recipe of padded batches of four."""

from harness import compare, note  # isort: skip

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from speechglue_inputs import encoder, seconds, stored, voice
from torch import nn

from speechrepro.core.audio import to_pcm16
from speechrepro.models.kernels.dense import linear
from speechrepro.models.voices import load_voice
from speechrepro.speechglue.cache import CachedFrames
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.frames import groups, speech_model_frames, stream
from speechrepro.speechglue.rehearsal import noise
from speechrepro.speechglue.training import Schedule, Trainer

CPU, FOLDER = torch.device("cpu"), encoder().folder
COLA_SECONDS, MNLI_SECONDS = 2.8, 11.4  # an example's mean length
COLA_STEPS, COLA_EVALUATIONS, COLA_TRAIN, COLA_DEV = 50_000, 50, 8_551, 1_043
transformers.logging.set_verbosity_error()
MODEL = transformers.Wav2Vec2Model.from_pretrained(FOLDER).eval().requires_grad_(False)
EXTRACTOR = transformers.Wav2Vec2FeatureExtractor.from_pretrained(FOLDER)


def recipe_step(batch):
    """The seconds spent in the encoder, and in the whole step."""
    weights, project, head = nn.Parameter(torch.zeros(13)), nn.Linear(768, 256), nn.Linear(256, 2)
    parameters = [weights, *project.parameters(), *head.parameters()]
    adam, states, encoding = torch.optim.Adam(parameters, 1e-4), [], []

    def encode(four):
        padded = EXTRACTOR(four, sampling_rate=16_000, padding=True, return_tensors="pt").input_values
        states[:] = MODEL(padded, output_hidden_states=True).hidden_states

    def step():
        for start in range(0, len(batch), 4):
            four = batch[start : start + 4]
            encoding.append(seconds(lambda four=four: encode(four)))
            mixed = (torch.stack(states) * weights.softmax(0)[:, None, None, None]).sum(0)
            hidden = nn.functional.dropout(project(mixed).tanh(), 0.1)
            pooled = torch.stack([own[: len(wave) // 320].mean(0) for own, wave in zip(hidden, four, strict=True)])
            nn.functional.cross_entropy(head(pooled), torch.zeros(len(four), dtype=torch.long)).backward()
        nn.utils.clip_grad_norm_(parameters, 1)
        adam.step()

    whole = seconds(step)
    return sum(encoding), whole


def spoken(folder, batch, precision="auto"):
    speech = stored(folder / "speech", ((to_pcm16(wave), None) for wave in batch), range(len(batch)))
    examples = unlabelled(len(batch))
    return examples, speech_model_frames(encoder(precision), examples, speech, CPU)


def unlabelled(count):
    return Examples([], np.arange(count)[:, None], np.zeros(count, np.int64), {"train": range(count)})


def step_seconds(source, examples, batch_size, seeds, steps):
    trainer = Trainer(source, examples, 2, Schedule(10**6, 10**6, batch_size, 1e-4, seeds))
    return seconds(lambda: list(trainer.steps(steps))) / steps


def encoder_flops(samples):
    """Of the matrix products and convolutions, for one example."""
    flops, channels = 0, 1
    for kernel, stride in zip(MODEL.config.conv_kernel, MODEL.config.conv_stride, strict=True):
        samples = (samples - kernel) // stride + 1
        flops, channels = flops + 2 * samples * kernel * channels * 512, 512
    return flops + 2 * samples * (512 * 768 + 128 * 48 * 768 + 12 * (12 * 768**2 + 2 * samples * 768))


def product_rate(product):
    rows, weight = torch.randn(2048, 2048), torch.randn(2048, 2048)
    return 2 * 2048**3 / min(seconds(lambda: product(rows, weight)) for _ in range(5))


def cola(folder):
    batch = noise(32, COLA_SECONDS)
    (examples, source), (_, exact) = spoken(folder, batch), spoken(folder / "exact", batch, "float32")
    recipe_step(batch[:1])  # these also warm up all three
    sentence = [load_voice(voice(), "cpu", 1).speak("nobody has always wanted a film that no one saw.")]
    ours, theirs = (each.compute(sentence).pieces[0].float().transpose(0, 1) for each in (source, exact))
    error = (ours - theirs).flatten(1).norm(dim=1) / theirs.flatten(1).norm(dim=1)
    note(
        "the default precision's error on a sentence",
        f"{error.median():.2%} in the median layer, {error.max():.2%} at most",
    )
    padded, recipe = recipe_step(batch)

    def extract(source, name):
        made = stream(source, groups(source, range(32)))
        frames = (each for group in made for each in zip(group.examples(), group.scales.tolist(), strict=True))
        arrays = (
            (values.numpy().swapaxes(0, 1), {"scale": scale, "length": length})
            for (values, scale), length in zip(frames, source.lengths.tolist(), strict=True)
        )
        stored(folder / name, arrays, range(32))

    in_float32, packed = seconds(lambda: extract(exact, "exact frames")), seconds(lambda: extract(source, "frames"))
    compare("feature extraction, against padded transformers batches", baseline=padded, ours=packed, goal=2)
    compare("the same with `precision: float32`", baseline=padded, ours=in_float32, goal=2)
    rate = sum(encoder_flops(len(wave)) for wave in batch) / in_float32
    for name, product in (("torch.mm", torch.mm), ("the quickest product (oneDNN)", linear)):
        note(
            f"float32 extraction's share of the rate of {name}",
            f"{rate / product_rate(product):.0%} at {rate / 1e9:.0f} GFLOP/s (goal: 75%)",
        )
    # 32 examples' frames are already larger than a processor's cache.
    cache = CachedFrames(folder / "frames/result", CPU)
    cache.fetch(range(32))  # only an example's first read is checked against its checksum
    cached = step_seconds(cache, examples, 32, [1], 40)
    compare("a cached probe step, against a step of the recipe", baseline=recipe, ours=cached, goal=150)
    evaluated = COLA_EVALUATIONS * COLA_DEV / 32
    ours = (COLA_TRAIN + COLA_DEV) / 32 * packed + (COLA_STEPS + evaluated) * cached
    compare(
        "CoLA's whole schedule with extraction, both extrapolated",
        baseline=COLA_STEPS * recipe + evaluated * padded,
        ours=ours,
        goal=100,
    )


def mnli(folder):
    batch = noise(8, MNLI_SECONDS)
    examples, source = spoken(folder, batch)
    source.compute(source.fetch([0]))
    ours = step_seconds(source, examples, 8, [1, 2, 3], 1)
    compare(
        "three seeds on the fly at MNLI's lengths, against 3 times one step of the recipe",
        baseline=3 * recipe_step(batch)[1],
        ours=ours,
        goal=5,
    )


for measure in (cola, mnli):
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary))
