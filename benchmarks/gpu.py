"""`make bench-gpu`: each GPU step beside its baseline, and the hours that the papers' SpeechGLUE config takes.

Weights are random, of the real sizes, and examples are made up, of each task's lengths. Without a GPU, each step runs
on the `meta` device, and its time is derived from its counts. Name encoders' shapes as arguments to time only those.
"""

import io
import math
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import gpu_baselines
import torch

from speechrepro.core.audio import resample, to_pcm16
from speechrepro.core.counting import Counted
from speechrepro.core.items import Item
from speechrepro.core.node import configure_cuda
from speechrepro.core.rates import ASSUMED
from speechrepro.doctor.timing import clock_for, speaking_speed, step_seconds
from speechrepro.models.encoders import FBANK
from speechrepro.models.encoders.fbank import Fbank
from speechrepro.models.encoders.untrained import described, untrained_encoder, untrained_network
from speechrepro.models.recognizers.random_whisper import decode_noise, random_network
from speechrepro.models.voices.stand_in import random_vits, random_voice
from speechrepro.models.voices.vits import Sentence
from speechrepro.speechglue import costs
from speechrepro.speechglue.glue import TASKS, schedule_of
from speechrepro.speechglue.rehearsal import MadeUpTask, sentences, stored

# How many of the paper's 16 systems compute as each shape does.
SYSTEMS = {"wav2vec2-large": 4, "wavlm-large": 1, "data2vec-large": 1, "wav2vec2-base": 3, "wavlm-base": 1}
SYSTEMS |= {"data2vec-base": 1, "bert-large": 1, "bert-base": 2, "fbank": 1, "phonemes": 1}
SEEDS, BATCH, GOAL_HOURS = 3, 32, 80
START_SECONDS, JOB_HOURS = 60, 2  # assumed for each job, to start and load its model; and a job's longest
DEVICE_ROOM, HOST_ROOM = 50e9, 64e9  # for frames: on a card of 80 GB, and in a job that may ask for 80 GB
CHECKED_SENTENCES, TOKENS_PER_SENTENCE = 2000, 32
# Without a GPU: FLOP a second in 16 bits and in more, bytes a second on the device and to it, and the host's time.
FLOPS, WIDE_FLOPS, BYTES, COPY_BYTES, OPERATION_SECONDS = 600e12, 50e12, 2.4e12, 40e9, 20e-6
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "meta")
BATCHES, PASSES = (5, 2) if ON_GPU else (1, 1)


def modelled(work, flops=FLOPS):
    """The host and the device work side by side."""
    with Counted() as counted:
        work()
    return max(counted.operations * OPERATION_SECONDS, counted.flops / flops + counted.bytes / BYTES)


clock = clock_for(DEVICE) if ON_GPU else modelled
wide_clock = clock if ON_GPU else partial(modelled, flops=WIDE_FLOPS)


def quietly(make, *arguments):
    with redirect_stdout(io.StringIO()):
        return make(*arguments)


def probes(shape, tasks):
    """For each task: our hours, the recipe's, and a line on them."""
    is_text, has_network = shape.startswith("bert"), shape not in ("fbank", "phonemes")
    model = described(shape) if has_network else FBANK if shape == "fbank" else costs.PHONEMES
    encoder = quietly(untrained_encoder, shape, DEVICE) if has_network else None
    encoder = Fbank(FBANK, DEVICE, -1) if shape == "fbank" else encoder
    network = untrained_network(shape, DEVICE) if has_network else None
    for name, (sizes, task) in tasks.items():
        steps, every = schedule_of(name)
        size, source = sizes.cache_bytes(model), task.frames(encoder, DEVICE, is_text)
        held = 0 if shape == "phonemes" else min(1, DEVICE_ROOM / size)
        # An evaluation is charged as training on as much speech, which is more than it takes.
        steps *= 1 + sizes.dev_seconds / every / (BATCH * sizes.train_seconds / sizes.train_rows)
        first_pass, on_host = sizes.rows / BATCH, min(1 - held, HOST_ROOM / size) if encoder else 0
        making = later = step_seconds(source, clock, BATCH, PASSES)
        if held > costs.WORTH_HOLDING:
            later = step_seconds(source, clock, BATCH, PASSES, held)
        if on_host > costs.WORTH_HOLDING:  # a job chooses by timing, too
            if ON_GPU:
                both = step_seconds(source, clock, BATCH, PASSES, held, on_host)
            else:
                both = (
                    step_seconds(source, clock, BATCH, PASSES, held + on_host)
                    + on_host * size / first_pass / COPY_BYTES
                )
            later = min(later, both)
        seconds = first_pass * making + (steps - first_pass) * later
        seconds += START_SECONDS * math.ceil(seconds / 3600 / JOB_HOURS)
        recipe = SEEDS * gpu_baselines.recipe_step(network, source, wide_clock) if network else making
        line = f"{1e3 * making:6.1f} ms on the fly, {1e3 * later:6.1f} with {held:4.0%} held"
        yield name, seconds / 3600, steps * recipe / 3600, line + (f"; recipe {1e3 * recipe:7.1f}" if network else "")


def modelled_speaking(folder):
    """Durations cannot be read on `meta`, so this counts a full batch through each part, and times the host's work."""
    model, rows, frames = random_vits().to(DEVICE), 16, 512
    latent, mask = torch.empty(rows, 192, frames, device=DEVICE), torch.ones(rows, 1, frames, device=DEVICE)
    ids, text = torch.zeros(rows, frames // 2, dtype=torch.long, device=DEVICE), mask[..., ::2].mT
    seconds = modelled(lambda: model.decoder.half()(latent.half()))
    seconds += modelled(lambda: (model.text_encoder(ids, text), model.flow(latent, mask, reverse=True)), WIDE_FLOPS)

    def on_host():
        wave = Sentence([], 0).frame_noise(frames, 256).ravel()  # a little more noise than the voice draws
        return to_pcm16(resample(wave, model.config.sampling_rate))

    seconds += clock_for(torch.device("cpu"))(
        lambda: stored(folder, (Item(row, on_host()) for row in range(rows)), rows)
    )
    return rows * frames * 256 / model.config.sampling_rate / seconds


def synthesis(folder):
    """Our speed and the plain loop's, in seconds of speech a second."""
    if not ON_GPU:
        return modelled_speaking(folder), math.nan
    voice, texts = quietly(random_voice, DEVICE), sentences(3072, 5.5)
    speaking_speed(voice, texts[:1024], folder, clock)  # cuDNN plans each shape once
    return speaking_speed(voice, texts[1024:], folder, clock), gpu_baselines.speaking_speed(texts[:24], DEVICE, clock)


def decoding(name, recordings, tokens):
    """Seconds for each recording."""
    network = random_network(name, DEVICE)
    clock(lambda: decode_noise(network, recordings, 1))
    return clock(lambda: decode_noise(network, recordings, tokens)) / recordings


def main(folder, shapes):
    if ON_GPU:
        configure_cuda()
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    else:
        print(
            f"No GPU. Assumed: {FLOPS / 1e12:g} TFLOP/s ({WIDE_FLOPS / 1e12:g} in float32), plus the time to move each"
        )
        print(f"operation's bytes at {BYTES / 1e12:g} TB/s; {COPY_BYTES / 1e9:g} GB/s from the host, which takes")
        print(f"{OPERATION_SECONDS * 1e6:g} microseconds to ask for an operation.")
    tasks = {}
    for name, task in TASKS.items():
        sizes = costs.TaskCosts.of(costs.official_splits(name), {"train": None, "dev": None}, "cuda", ASSUMED)
        mean = sizes.train_seconds / sizes.train_rows
        tasks[name] = sizes, MadeUpTask(folder, BATCHES * BATCH, mean, len(task.texts))
    by_step, by_task, chain, recipes = Counter(), Counter(), Counter(), 0
    for shape in shapes:
        for name, hours, recipe, line in probes(shape, tasks):
            print(f"{shape:<15}{name:<6}{line}; {hours:.2f} h", flush=True)
            by_step[f"probes, {SYSTEMS[shape]} like {shape}"] += SYSTEMS[shape] * hours
            by_task[name] += SYSTEMS[shape] * hours
            chain[name], recipes = max(chain[name], hours), recipes + SYSTEMS[shape] * recipe
        torch.cuda.empty_cache()
    if len(shapes) < len(SYSTEMS):
        return print(by_step)
    speed, plain_speed = synthesis(folder)
    print(f"synthesis: {speed:.0f} times real time (goal: 400)" + f"; a plain loop {plain_speed:.0f}" * ON_GPU)
    for name, (sizes, _) in tasks.items():  # a sentence that recurs is charged each time
        jobs = math.ceil((hours := sizes.seconds / speed / 3600) / JOB_HOURS)
        hours += jobs * START_SECONDS / 3600
        by_step["synthesis"] += hours
        by_task[name] += hours
        chain[name] += hours / jobs
    checking = CHECKED_SENTENCES * decoding("small", 64, TOKENS_PER_SENTENCE) + len(tasks) * START_SECONDS
    by_step["Whisper's check of the speech"] = checking / 3600
    for recordings in (1, 64) if ON_GPU else ():
        ours, plain = decoding("large-v3", recordings, 64), gpu_baselines.decoding(recordings, 64, DEVICE, clock)
        print(f"whisper-large-v3, {recordings} at once: {1e3 * ours:.0f} ms a window; transformers {1e3 * plain:.0f}")
    for title, hours in (("step", by_step), ("task", by_task)):
        print(f"hours by {title}:", *(f"  {value:6.1f}  {name}" for name, value in hours.most_common()), sep="\n")
    print("the longest chain of jobs: {}, {:.1f} hours".format(*chain.most_common(1)[0]))
    ratio = recipes / sum(hours for name, hours in by_step.items() if name.startswith("probes"))
    print(f"the probes by the authors' recipe: {recipes:,.0f} hours, {ratio:.1f} times ours (goal: 10)")
    card = next((word for word in torch.cuda.get_device_name().split()[1:]), "GPU") if ON_GPU else "H100"
    print(f"papers: {by_step.total():.0f} {card} hours ({'measured' if ON_GPU else 'modelled'})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:] or list(SYSTEMS))
