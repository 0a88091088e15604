"""The general encoder beside a plain loop over transformers, and the paired tests at the papers' size."""

import harness  # isort: skip

import resource
import tempfile
from pathlib import Path

import numpy as np
from speechglue_inputs import seconds

from speechrepro.speechglue.glue import OFFICIAL, TASKS
from speechrepro.speechglue.pairs import mean_of, overall_rows, pair_rows, score_together

SYSTEMS, SEEDS = 16, 3


def pairs():
    random, board = np.random.default_rng(0), {}
    for name, task in TASKS.items():
        classes, by_split = len(task.classes), []
        for split in task.dev_splits:
            size = OFFICIAL[name][0][split]
            labels = random.integers(classes or 6, size=size)
            guesses = random.integers(classes or 6, size=(SYSTEMS, SEEDS, size))
            predictions = np.where(random.random(guesses.shape) < 0.5, labels, guesses).astype(np.int16)
            by_split.append(score_together(labels, dict(enumerate(predictions)), classes, task.headline, split))
        board[name] = {system: mean_of([each[system] for each in by_split]) for system in range(SYSTEMS)}
    assert len([*overall_rows(board), *pair_rows(board)]) == SYSTEMS + 10 * SYSTEMS * (SYSTEMS - 1) // 2


def general_encoders(folder):
    """Random weights. Each has a published model's width, and a few of its layers."""
    import soxr
    import torch
    import transformers as tf

    from speechrepro.core.inputs import Inputs
    from speechrepro.models.encoders import find_encoder, load_encoder
    from speechrepro.speechglue.rehearsal import noise

    waves = noise(6, 3)
    for name, model, extractor in (
        (
            "w2v-BERT",
            tf.Wav2Vec2BertModel(tf.Wav2Vec2BertConfig(num_hidden_layers=3)),
            tf.SeamlessM4TFeatureExtractor(),
        ),
        ("AST", tf.ASTModel(tf.ASTConfig(num_hidden_layers=2)), tf.ASTFeatureExtractor()),
        ("Mimi", tf.MimiModel(tf.MimiConfig(num_hidden_layers=2)), tf.EncodecFeatureExtractor()),
    ):
        for part in (model.eval(), extractor):
            part.save_pretrained(folder / name)
        encoder = load_encoder(find_encoder(str(folder / name), Inputs(folder, folder)), torch.device("cpu"))

        @torch.no_grad()
        def plainly(some, name=name, model=model, extractor=extractor):
            kept, rate = [], extractor.sampling_rate
            for wave in some:
                inputs = extractor(soxr.resample(wave, 16_000, rate), sampling_rate=rate, return_tensors="pt")
                output = model.encode(**inputs) if name == "Mimi" else model(**inputs, output_hidden_states=True)
                kept.append(output if name == "Mimi" else torch.stack(output.hidden_states))
            return kept

        plainly(waves[:1])
        plain, ours = np.min(
            [[seconds(lambda run=run: run(waves)) for run in (plainly, encoder.encode)] for _ in range(3)], 0
        )
        harness.compare(f"{name} through the general encoder", baseline=plain, ours=ours, goal=1)


taken, peak = seconds(pairs), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
harness.note("every pair of 16 systems on nine tasks", f"{taken:.1f} s and {peak:.2f} GB (goals: 60 s and 2 GB)")
with tempfile.TemporaryDirectory() as temporary:
    general_encoders(Path(temporary))
