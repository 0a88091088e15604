"""The study's jobs, from a config. It checks the user's files, and loads nothing heavy."""

import math
from importlib.util import find_spec
from typing import Any

from speechrepro.core.downloads import Source
from speechrepro.core.errors import InputError
from speechrepro.core.planning import Estimate
from speechrepro.retrieval import costs
from speechrepro.retrieval.corpus_plan import USES, CorpusPlan
from speechrepro.retrieval.paths import Paths
from speechrepro.retrieval.schedule import learned_runs

LIBRITTS_R_GB = 85  # its four subsets unpacked, and the largest archive beside them


class RetrievalPlan:
    def __init__(self, config: dict[str, Any]) -> None:
        self.study, self.paths = config["retrieval"], Paths(config["results"])
        self.learned = learned_runs(self.study["experiments"], self.study["budgets"])
        self.corpora: dict[str, CorpusPlan] = {}
        self.left_out: list[str] = []
        problems: list[str] = []
        for name, given in sorted(self.study["corpora"].items()):
            if given["format"] == "msp_podcast" and not given.get("root"):
                self.left_out.append(
                    f"retrieval: {name} is left out, since MSP-Podcast is licensed. Obtain it from its authors, "
                    f"and set retrieval.corpora.{name}.root to the folder that holds Labels/ and Audios/."
                )
                continue
            try:
                self.corpora[name] = CorpusPlan(name, given, self.paths, config["downloads"])
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)

    @property
    def runs(self) -> bool:
        return bool(self.corpora)

    @property
    def sources(self) -> list[Source]:
        found = [
            source for corpus in self.corpora.values() for source in (*corpus.data_sources, *corpus.models.values())
        ]
        return list(dict.fromkeys(found))

    @property
    def missing_programs(self) -> list[str]:
        return []

    @property
    def missing_packages(self) -> list[str]:
        needed = any(corpus.is_ecapa(use) for corpus in self.corpora.values() for use in USES)
        if needed and find_spec("speechbrain") is None:
            return ['speechbrain, for ECAPA-TDNN: use `--sdm conda`, or `pip install ".[speechbrain]"` in the checkout']
        return []

    def product_settings(self, name: str) -> dict[str, Any]:
        corpus = self.corpora[name]
        weights = sorted(self.study["positive_weights"]) if "priors" in self.study["experiments"] else []
        return {"design": corpus.design, "sampling": corpus.settings["pairs"], "positive_weights": weights}

    def run_settings(self, name: str, run: str) -> dict[str, Any]:
        corpus, settings, grid = self.corpora[name], self.learned[run], self.study["selection"]
        if settings["matched"]:
            grid = grid | {"epochs": sorted({0, *grid["epochs"]})}
        return {"run": settings | {"seeds": corpus.settings["seeds"]}, "design": corpus.design, "grid": grid}

    def table_inputs(self) -> list[str]:
        names = [
            "events.npz",
            "products.npz",
            *(f"runs/{run}.{end}" for run in self.learned for end in ("npz", "json")),
        ]
        files = []
        for name, corpus in self.corpora.items():
            files += [self.paths.corpus(name, "panel.json"), *map(corpus.embeddings, corpus.encoders)]
            files += [self.paths.split(name, split, file) for split in corpus.splits for file in names]
        return list(dict.fromkeys(files))

    def table_settings(self) -> dict[str, Any]:
        corpora = [corpus.table_settings() for corpus in self.corpora.values()]
        return self.study | {"results": self.paths.results, "corpora": corpora}

    def sizes(self, name: str) -> costs.Sizes:
        corpus = self.corpora[name]
        panel, attributes = corpus.settings["panel"], len(corpus.settings["attributes"]) + 1
        per_role, is_msp = panel["speakers"] * panel["utterances"], corpus.format == "msp_podcast"
        return costs.Sizes(
            attributes=attributes,
            utterances=per_role * (2 if is_msp else 3),
            references=panel["speakers"] * panel["references"],
            candidates=per_role // (2 if corpus.settings["pool_by"] else 1),
            fitting_share=0.5 if is_msp else 1.0,
            pair_families=attributes - 1 if corpus.design["speaker_pairs_only"] else math.comb(attributes, 2),
            seeds=len(corpus.settings["seeds"]),
        )

    def speech_hours(self, name: str) -> float:
        return self.corpora[name].hours or self.sizes(name).utterances * costs.SECONDS_PER_UTTERANCE / 3600

    def embed_minutes(self, name: str, threads: int) -> float:
        """Enough even without a GPU."""
        return 10 + 60 * self.speech_hours(name) / costs.CPU_SPEEDUP / threads

    def run_minutes(self, name: str, run: str) -> float:
        return self.sizes(name).run_seconds(self.learned[run], self.study["selection"]) / 60

    def estimate(self) -> Estimate:
        corpora = self.corpora.values()
        encoded = sum(self.speech_hours(corpus.name) * len(set(corpus.encoders.values())) for corpus in corpora)
        minutes = sum(
            len(corpus.splits) * (1 + sum(self.run_minutes(corpus.name, run) for run in self.learned))
            for corpus in corpora
        )
        downloads_audio = any(source.unpack for corpus in corpora for source in corpus.data_sources)
        return Estimate(
            speech_hours=sum(map(self.speech_hours, self.corpora)),
            disk_gb=LIBRITTS_R_GB * downloads_audio
            + sum(1 + self.sizes(name).utterances * 2e-5 for name in self.corpora),
            gpu_hours=encoded / costs.GPU_SPEEDUP,
            cpu_hours=minutes / 60,
            basis=(
                "composer updates as timed on one Zen 5 core, with every query kept and the longest training chosen; "
                f"encoders assumed at {costs.GPU_SPEEDUP} times real time on a GPU; "
                f"{costs.SECONDS_PER_UTTERANCE:g} s an utterance where the audio is not here yet"
            ),
        )


def plan_study(config: dict[str, Any]) -> RetrievalPlan:
    return RetrievalPlan(config)
