"""Generated corpora in each format's real layout. Each method returns the corpus's section of a config."""

import numpy as np
import pandas as pd
import torch
import transformers

from speechrepro.core.audio import write_wav

SUBSETS = ("train-clean-100", "train-clean-360", "dev-clean", "test-clean")


def small_encoder(folder, seed=0):
    """Saves a random WavLM of two blocks."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [32] * 7}
    transformers.WavLMModel(transformers.WavLMConfig(num_hidden_layers=2, **sizes)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def edit_table(path, change):
    frame = pd.read_csv(path, dtype=str)
    change(frame)
    frame.to_csv(path, index=False)


class Layouts:
    def __init__(self, folder):
        self.folder, self.generator = folder, np.random.default_rng(0)

    def _record(self, path, speaker, *levels):
        """Tones that tell the speaker, and others as loud as each level from 0 to 1."""
        times = np.arange(2400) / 16_000
        tones = [(1, 150 + 31 * speaker), *((level, 2500 + 900 * place) for place, level in enumerate(levels))]
        wave = sum(level * np.sin(2 * np.pi * hertz * times) for level, hertz in tones)
        write_wav(0.15 * wave + 0.02 * self.generator.normal(size=len(times)), path)

    def msp_podcast(self, speakers, utterances, old=False):
        root, rows = self.folder / ("msp-old" if old else "msp"), []
        development, audio = ("Validation", "Audio") if old else ("Development", "Audios")
        people = [(str(n), "Train" if n < speakers else development) for n in range(2 * speakers)]
        for number, (speaker, split) in enumerate([*people, ("Unknown", "Train"), ("900", "Test1")]):
            for take in range(utterances):
                name, ratings = f"MSP-PODCAST_{number:04}_{take:04}.wav", self.generator.uniform(2.5, 5.5, 3).round(1)
                self._record(root / audio / name, number, *(ratings - 1) / 6)
                rows.append((name, "N", *ratings, speaker, "Female" if number % 2 else "Male", split))
        columns = ["FileName", "EmoClass", "EmoAct", "EmoVal", "EmoDom", "SpkrID", "Gender", "Split_Set"]
        (root / "Labels").mkdir()
        labels = root / f"Labels/labels_{'concensus' if old else 'consensus'}.csv"
        pd.DataFrame(rows, columns=columns).to_csv(labels, index=False)
        return {"format": "msp_podcast", "root": str(root)}

    def libritts_p(self, speakers, utterances):
        """Every speaker also has a row of each unusable kind. Speaker 900 is excluded, and 901 is in another subset."""
        root, rows = self.folder / "LibriTTS_R", []
        for speaker in [*range(speakers), 900, 901]:
            usable = [(self.generator.normal(5.2, 0.15), self.generator.uniform(3, 6), 0) for _ in range(utterances)]
            unusable = [(5.2, 4, 1), (5.2, 0.9, 0), (5.2, 12.1, 0), (0, 4, 0), (np.nan, 4, 0), (-np.inf, -1, 1)]
            subset = "train-other-500" if speaker == 901 else SUBSETS[speaker % 4]
            for take, (log_f0, rate, invalid) in enumerate(usable + unusable):
                name = f"{speaker}_1_{take:06}_000000"
                levels = (log_f0 - 4.7, rate / 7) if take < utterances else ()
                self._record(root / subset / f"{speaker}/1/{name}.wav", speaker % 100, *levels)
                rows.append((name, speaker, "FM"[speaker % 2], "low", 'He said, "no."', log_f0, rate, invalid))
        columns = ["item_name", "spk_id", "gender", "pitch", "content_prompt", "raw_lf0_mean", "raw_speaking_rate"]
        metadata, excluded = self.folder / "libritts-p.csv", self.folder / "excluded_spk_list.txt"
        pd.DataFrame(rows, columns=[*columns, "invalid"]).round(2).to_csv(metadata, index=False)
        excluded.write_text("899\n900")
        return {
            "format": "libritts_p",
            "root": str(root),
            "metadata": str(metadata),
            "excluded_speakers": str(excluded),
        }

    def table(self, speakers, utterances):
        root, rows = self.folder / "table", []
        for speaker, take in np.ndindex(speakers, utterances):
            name, levels = f"{speaker:03}_{take}", self.generator.random(2).round(4)
            self._record(root / f"audio/{name}.wav", speaker, *levels)
            rows.append((name, f"audio/{name}.wav", f"{speaker:03}", "fm"[speaker % 2], *levels))
        columns = ["utterance", "path", "speaker", "gender", "f0", "rate"]
        pd.DataFrame(rows, columns=columns).to_csv(root / "metadata.csv", index=False)
        attributes = {"pitch": {"column": "f0", "threshold": 0.2}, "rate": {"column": "rate", "threshold": 0.2}}
        return {
            "format": "table",
            "metadata": str(root / "metadata.csv"),
            "pool_by": "gender",
            "attributes": attributes,
        }
