"""Whatever has happened to a results folder, a run that exits 0 leaves the tables of a clean run.

A longer history: pytest tests/workflow/test_histories.py --rounds 30 --seed 1 -s
"""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
import transformers

from speechrepro.core.audio import write_wav
from speechrepro.core.files import write_text

CHANGES_PER_ROUND = 7
# They say when, where and how quickly the results were made.
OF_THE_RUN = {"provenance.csv", "resources.csv"}
WORDS = ["good", "bad", "soup", "film", "very", "not", "warm", "dull"]
WHISPER_SIZES = {"layers": 1, "attention_heads": 1, "ffn_dim": 256}


def tone(seed, pitch=150.0, rate=4.0):
    times = np.arange(6000) / 16_000
    wave = np.sign(np.sin(2 * np.pi * pitch * times)) * np.sin(np.pi * rate * times) ** 2
    return 0.3 * wave + np.random.default_rng(seed).normal(0, 0.02, len(times))


def save_encoder(folder, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.Wav2Vec2Config(conv_dim=[16] * 7, num_conv_pos_embeddings=16, **sizes)
    transformers.Wav2Vec2Model(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)


def save_whisper(folder, seed):
    torch.manual_seed(seed)
    sizes = {f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in WHISPER_SIZES.items()}
    config = transformers.WhisperConfig(d_model=64, vocab_size=51865, max_target_positions=24, init_std=0.4, **sizes)
    transformers.WhisperModel(config).save_pretrained(folder)


class History:
    """A working directory with all three studies on small files of its own. Each `change_` method is one event."""

    def __init__(self, workflow, seed):
        self.workflow, self.random, self.dropped = workflow, random.Random(seed), {}
        self.songs = {"0.wav": "ay pena", "1.wav": "la luna sale"}
        encoder = {"model": "encoder", "layer": 1}
        corpus = {"format": "table", "metadata": "corpus/metadata.csv", "seeds": [1]}
        corpus |= {"panel": {"speakers": 10, "utterances": 3, "references": 1}, "pairs": {"most": 1000}}
        corpus |= {"speaker_encoder": dict(encoder), "attribute_encoder": dict(encoder)}
        corpus["attributes"] = {"pitch": {"column": "pitch", "threshold": 20}}
        self.config, self.corpus = workflow.config, corpus
        self.config["published"] = ["published.csv"]
        self.config["retrieval"] |= {"experiments": ["scales", "budgets"], "corpora": {"mine": corpus}}
        self.config["speechglue"] |= {"glue": "glue", "recognizer": None, "cache": {"budget_gb": 1}}
        self.config["speechglue"]["systems"] = {"mine": {"kind": "speech", "model": "encoder"}}
        self.config["transcription"] |= {"sheet": "songs/sheet.csv", "models": ["whisper"]}
        self.config["transcription"]["decoding"] = {"temperatures": [0], "no_speech_threshold": 1}
        self.studies = {study: self.config[study] for study in ("speechglue", "retrieval", "transcription")}
        self.utterances = [f"{speaker}-{take}" for speaker in range(30) for take in range(3)]
        for name in self.utterances:
            self.put(f"corpus/{name}.wav", self.sound)
        for name in self.songs:
            self.put(f"songs/{name}", self.sound)
        self.write_sheet()
        for write in (self.change_glue, self.change_corpus_table, self.change_encoder, self.change_whisper):
            write()
        self.change_published()

    @property
    def folder(self):
        return self.workflow.folder

    def put(self, name, write):
        """Replace a file by one with an older date, as `mv` and `cp -p` do."""
        write(new := self.folder / f"new{Path(name).suffix}")
        os.utime(new, (1e9, 1e9))
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        new.replace(self.folder / name)

    def put_text(self, name, text):
        self.put(name, lambda file: write_text(text, file))

    def sound(self, file):
        write_wav(tone(self.random.randrange(99), self.random.uniform(90, 250), self.random.uniform(2, 8)), file)

    def other(self, settings, key, *choices):
        settings[key] = self.random.choice([choice for choice in choices if choice != settings.get(key)])

    def write_sheet(self):
        rows = "".join(f"{name},{lyric}\n" for name, lyric in self.songs.items())
        self.put_text("songs/sheet.csv", "file_name,transcription\n" + rows)

    def remove_one(self, pattern, remove=Path.unlink):
        if found := sorted(self.workflow.results.glob(pattern)):
            remove(self.random.choice(found))

    # Inputs, each replaced under an older date.

    def change_glue(self):
        for split in ("train", "dev"):
            rows = [f"{' '.join(self.random.sample(WORDS, 2))}\t{row % 2}\n" for row in range(10)]
            self.put_text(f"glue/SST-2/{split}.tsv", "sentence\tlabel\n" + "".join(rows))

    def change_corpus_table(self):
        rows = pd.DataFrame({"utterance": self.utterances})
        rows = rows.assign(path=rows["utterance"] + ".wav", speaker=rows["utterance"].str[:-2])
        self.put_text("corpus/metadata.csv", rows.assign(pitch=self.random.choices(range(100), k=90)).to_csv())

    def change_utterance(self):
        self.put(f"corpus/{self.random.choice(self.utterances)}.wav", self.sound)

    def change_recording(self):
        self.put(f"songs/{self.random.choice(list(self.songs))}", self.sound)

    def change_encoder(self):
        save_encoder(target := self.folder / f"encoder-{(seed := self.random.randrange(3))}", seed)
        (self.folder / "encoder").unlink(missing_ok=True)
        (self.folder / "encoder").symlink_to(target.name)

    def change_whisper(self):
        save_whisper(self.folder / "saved", self.random.randrange(3))
        for file in sorted((self.folder / "saved").iterdir()):
            self.put(f"whisper/{file.name}", file.replace)

    def change_published(self):
        row = f"sst2,dev,mine,accuracy,{self.random.randrange(100)}"
        self.put_text("published.csv", f"task,split,system,metric,value\n{row}\n")

    def change_songs(self):
        if len(self.songs) == 3:
            del self.songs["2.wav"]
        else:
            self.songs["2.wav"] = "otra más"
            self.put("songs/2.wav", self.sound)
        self.write_sheet()

    def change_lyric(self):
        self.songs["0.wav"] = " ".join(self.random.choices(["ay", "pena", "mía"], k=3))
        self.write_sheet()

    # The config and the code.

    def change_limit(self):
        self.other(self.studies["speechglue"]["limit"], "train", 6, 8, 10)

    def change_probe(self):
        self.other(self.studies["speechglue"]["probe"], "seeds", [1], [1, 2], [3, 2])

    def change_systems(self):
        mine = {"kind": "speech", "model": "encoder"}
        choices = {"mine": mine}, {"renamed": mine}, {"mine": mine, "phonemes": {"kind": "phonemes"}}
        self.other(self.studies["speechglue"], "systems", *choices)

    def change_cache(self):
        self.other(self.studies["speechglue"]["cache"], "budget_gb", 0, 1)

    def change_threshold(self):
        self.other(self.corpus["attributes"]["pitch"], "threshold", 15, 20, 25)

    def change_budgets(self):
        self.other(self.studies["retrieval"], "budgets", [1.0], [0.5, 1.0])

    def change_degradations(self):
        self.other(self.studies["transcription"], "degradations", {}, {"white_noise": [10]}, {"clicks": [5]})

    def change_studies(self):
        if absent := [study for study in self.studies if study not in self.config]:
            self.config[absent[0]] = self.studies[absent[0]]
        else:
            del self.config[self.random.choice(list(self.studies))]

    def change_code(self):
        file = self.workflow.root / "src/speechrepro/speechglue/dropout.py"
        text, rates = file.read_text(), ("DROPOUT = 0.1", "DROPOUT = 0.25")
        assert any(rate in text for rate in rates)
        file.write_text(text.replace(*rates) if rates[0] in text else text.replace(*reversed(rates)))

    # Losses.

    def change_lose_table(self):
        self.remove_one("tables/*.csv")

    def change_lose_result(self):
        for _ in range(4):
            self.remove_one("store/*_*/*", shutil.rmtree)

    def change_lose_stored_file(self):
        self.remove_one("store/*_*/*/*.*")

    def change_cut_shard(self):
        self.remove_one("store/*/*.items/*/*.shard", lambda file: os.truncate(file, file.stat().st_size // 2))

    def change_lose_records(self):
        for name in (".snakemake", "scratch", "results/.published"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.workflow.results / ".file-cache.json").unlink(missing_ok=True)

    def change_place(self):
        self.workflow.folder = self.folder.rename(self.folder.with_name(f"{self.folder.name}é"))
        self.workflow.results = self.folder / "results"

    def change_clean(self):
        done = self.workflow.speechrepro("clean", "config.yaml", "--yes")
        assert done.returncode == 0, done.stderr

    # Runs.

    def run_until(self, mishap):
        """Some way into one of its first jobs, kill that `job`, or the whole `run`. False if it ended before that."""
        command, nth, seen = self.workflow.command("--keep-going"), self.random.randrange(1, 5), {}
        delay, quiet = self.random.uniform(0, 3), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=self.folder, start_new_session=True, **quiet) as process:
            while process.poll() is None and len(seen) < nth:
                with suppress(psutil.Error):
                    children = psutil.Process(process.pid).children(recursive=True)
                    seen |= {job.pid: job for job in children if "".join(job.cmdline()[1:2]).endswith("run_job.py")}
                time.sleep(0.05)
            with suppress(psutil.Error, ProcessLookupError, IndexError):
                job, deadline = list(seen.values())[-1], time.monotonic() + delay
                while job.is_running() and time.monotonic() < deadline:
                    time.sleep(0.05)
                job.kill() if mishap == "job" else os.killpg(process.pid, signal.SIGKILL)
        return process.returncode != 0

    def tables(self, results):
        return {file.name: file.read_text() for file in results.glob("tables/*") if file.name not in OF_THE_RUN}

    def clean_tables(self, folder):
        command = [sys.executable, Path(__file__).with_name("clean_run.py"), self.workflow.root, "config.yaml", folder]
        env = os.environ | {"PYTHONPATH": str(self.workflow.root / "src")}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return self.tables(folder)


def test_after_any_history_the_tables_are_a_clean_runs(make_workflow, copy_project, tmp_path, pytestconfig):
    (tmp_path / "work").mkdir()
    workflow = make_workflow(tmp_path / "work", root=copy_project(tmp_path / "project"))
    history = History(workflow, pytestconfig.getoption("seed"))
    events = [name for name in dir(history) if name.startswith("change_")]
    # Dealt from a shuffled deck, so that a short history has as many kinds of event as it can.
    deck = itertools.chain.from_iterable(history.random.sample(events, len(events)) for _ in itertools.count())
    for number in range(pytestconfig.getoption("rounds")):
        changes = list(itertools.islice(deck, history.random.randint(1, CHANGES_PER_ROUND) if number else 0))
        for position, change in enumerate(changes):
            getattr(history, change)()
            print(f"round {number}: {change}")
            if position == len(changes) // 2 and history.run_until(mishap := ("job", "run")[number % 2]):
                checked = workflow.speechrepro("check", "results")
                print(f"round {number}: killed the {mishap}; check exits {checked.returncode}")
                assert checked.returncode == 2 or not workflow.planned()
        workflow.run(cores=2)
        assert history.tables(workflow.results) == history.clean_tables(tmp_path / f"clean-{number}")
        assert not (workflow.results / "UNFINISHED.txt").exists()
