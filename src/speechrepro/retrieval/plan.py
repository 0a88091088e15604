"""The study's jobs, from a config: corpus, panel, embeddings, calibration, composers, tables."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechrepro.core.errors import Problems
from speechrepro.core.inputs import Input
from speechrepro.core.jobs import Cost, Job, Stage
from speechrepro.core.study import Context, Plan
from speechrepro.models.model import Model
from speechrepro.retrieval import costs, paper
from speechrepro.retrieval.checking import CheckedCorpus
from speechrepro.retrieval.composers import COMPOSERS, composer_code
from speechrepro.retrieval.experiments import TrainingRun, training_runs
from speechrepro.retrieval.panel import Rest
from speechrepro.retrieval.settings import check_settings, variants
from speechrepro.retrieval.splits import PairSampling
from speechrepro.retrieval.vocabulary import WIDTHS

DEMO = Stage("retrieval_demo", "speechrepro.retrieval.demo:make_corpus", version=1)
PANEL = Stage("retrieval_panel", "speechrepro.retrieval.panel:write_panel", version=1)
EMBED = Stage("retrieval_embed", "speechrepro.retrieval.embedding:embed_recordings", version=2)
CALIBRATE = Stage("retrieval_calibrate", "speechrepro.retrieval.readouts:calibrate_split", version=1)
EVENTS = Stage("retrieval_events", "speechrepro.retrieval.events:measure_events")
PRODUCTS = Stage("retrieval_products", "speechrepro.retrieval.experiments:score_products")
SELECT = Stage("retrieval_select", "speechrepro.retrieval.experiments:select_composer", version=1)
TRAIN = Stage("retrieval_train", "speechrepro.retrieval.experiments:train_composer", version=1)
TABLES = Stage("retrieval_tables", "speechrepro.retrieval.tables:write_tables")

LIBRITTS_R_BYTES = 41e9  # its four archives, and the recordings of the paper's panel


def plan_study(context: Context) -> Plan:
    study, corpora, left_out, problems = context.config["retrieval"], [], [], Problems()
    checkpoints = []
    for name, given in sorted(study["corpora"].items()):
        if given["format"] == "msp_podcast" and not given.get("root"):
            left_out.append(
                f"retrieval: {name} is left out, since MSP-Podcast is licensed. Obtain it from its authors, "
                f"and set retrieval.corpora.{name}.root to the folder that holds Labels/ and Audios/."
            )
            continue
        with problems.gather():
            check_settings(name, given, paper.with_defaults(given))
            for variant in variants(name, given):
                checkpoints += [] if variant.step is None else [(variant.name, name, variant.step)]
                with problems.gather():
                    corpora.append(CorpusPlan(context, variant.name, variant.given))
    for name, count in Counter(corpus.name for corpus in corpora).items():
        if count > 1:
            problems.append(f"retrieval.corpora: {name} is also the name that a checkpoint gets; rename that corpus")
    problems.check()
    if not corpora:
        return Plan(None, left_out)
    inputs: dict[str, dict[str, Any]] = defaultdict(dict)
    for corpus in corpora:
        for name, jobs in corpus.jobs().items():
            inputs[name][corpus.name] = jobs
    settings = {key: study[key] for key in ("experiments", "budgets", "positive_weights")}
    settings |= {"composers": list(COMPOSERS), "corpora": [corpus.summary() for corpus in corpora]}
    settings |= {"checkpoints": checkpoints, "unnamed": paper.unnamed_corpora(study["corpora"])}
    downloads = [each.source for corpus in corpora for each in corpus.downloads]
    lacking = (line for corpus in corpora for model in corpus.models.values() for line in model.missing_packages)
    cost = costs.tables(len(corpora), max(len(corpus.rest.rows) if corpus.rest else 0 for corpus in corpora))
    return Plan(
        context.job(TABLES, settings=settings, inputs=inputs, cost=cost),
        [*left_out, *dict.fromkeys(line for corpus in corpora for line in corpus.left_out)],
        missing_packages=list(dict.fromkeys(lacking)),
        speech_hours=sum(corpus.speech_seconds + corpus.rest_seconds for corpus in corpora) / 3600,
        download_bytes=LIBRITTS_R_BYTES * any(source in paper.LIBRITTS_AUDIO for source in downloads),
        basis=costs.BASIS,
        can_score=_has_a_measured_corpus,
    )


def _has_a_measured_corpus(inputs: Mapping[str, Any]) -> bool:
    return any(all(splits) for name in ("events", "products") for splits in inputs[name].values())


class CorpusPlan(CheckedCorpus):
    """The jobs of one corpus."""

    def jobs(self) -> dict[str, Any]:
        """The results that the tables read, by their names in the rule. Lists have one for each split."""
        job, settings, sizes = self.context.job, self.settings, self.sizes
        corpus, panel = self._panel_jobs()
        embeddings = {f"{use}_embeddings": self._embed_panel(model, corpus) for use, model in self.models.items()}
        sampling, names = PairSampling(**settings["pairs"]), list(self.thresholds)
        weights = sorted(self.study["positive_weights"]) if "priors" in self.study["experiments"] else []
        runs = training_runs(self.study["experiments"], self.study["budgets"], COMPOSERS)
        jobs: dict[str, Any] = {**corpus, "panel": panel, "split": [], "events": [], "products": []}
        jobs |= {"selection": defaultdict(list), "training": defaultdict(list)}
        if self.rest:
            jobs["rest"] = {use: self._embed_rest(model, self.rest) for use, model in self.models.items()}
        for name, resplit in self.splits.items():
            label, small = f"{self.name} split {name}" if resplit is not None else self.name, sizes.after_embedding(15)
            fit = {"layers": self.layers, "standardize": settings["speaker_encoder"]["standardize"], "resplit": resplit}
            fit |= {"thresholds": list(self.thresholds.values()), "sampling": sampling}
            fit |= {"imported": self.panel_embeddings} if self.panel_embeddings else {}
            split = job(
                CALIBRATE,
                label,
                settings=fit,
                inputs={"panel": panel, **embeddings},
                hints={"names": names},
                cost=small,
            )
            jobs["split"].append(split)
            events = {"sampling": sampling, "names": names}
            jobs["events"].append(job(EVENTS, label, settings=events, inputs={"split": split}, cost=small))
            products = {"design": self.design, "sampling": sampling, "positive_weights": weights}
            cost = sizes.after_embedding(15 + 30 * sizes.scoring_seconds)
            jobs["products"].append(job(PRODUCTS, label, settings=products, inputs={"split": split}, cost=cost))
            for run_name, run in runs.items():
                selection, training = self._select_and_train(f"{label} {run_name}", run, split)
                jobs["selection"][run_name].append(selection)
                jobs["training"][run_name].append(training)
        return jobs

    def _panel_jobs(self) -> tuple[dict[str, Job], Job]:
        """The job that makes the corpus, if one does, and the panel's."""
        if not self.is_demo:
            content = self.panel.content() if self.panel else f"not drawn yet: {self.files}, {self.panel_settings}"
            hints = {"downloads": self.downloads}
            return {}, self.context.job(
                PANEL, self.name, settings={"content": content}, hints=hints, cost=Cost(megabytes=1000)
            )
        size = {"speakers": self.panel_settings.speakers, "utterances": self.panel_settings.utterances}
        cost = Cost(self.sizes.utterances / 50, megabytes=1000, disk_bytes=32_000 * self.speech_seconds)
        corpus = {"demo": self.context.job(DEMO, self.name, settings=size, cost=cost)}
        settings = {"demo": (self.files, self.panel_settings)}
        return corpus, self.context.job(PANEL, self.name, settings=settings, inputs=corpus, cost=Cost(cost.cpu_seconds))

    def _embed_panel(self, model: Model, corpus: dict[str, Job]) -> Job:
        unknown = None if self.is_demo else Input(f"not drawn yet: {self.files}, {self.panel_settings}", Path())
        audio = self.panel.audio if self.panel else unknown
        return self._embed(model, self.name, audio, self.sizes.utterances, self.speech_seconds, corpus)

    def _embed_rest(self, model: Model, rest: Rest) -> Job:
        """Apart from the panel, so that no score is redone when these rows change."""
        return self._embed(model, f"{self.name} (for search)", rest.audio, len(rest.rows), self.rest_seconds, {})

    def _embed(
        self, model: Model, label: str, audio: Input | None, utterances: int, seconds: float, corpus: dict[str, Job]
    ) -> Job:
        """A model that serves both uses has one job, with both layers."""
        layers = sorted({self.layers[use] for use, each in self.models.items() if each == model})
        settings = {"model": model, "layers": layers, "audio": audio}
        cost, label = costs.embedding(model, utterances, seconds, len(layers)), f"{label} {model.name}"
        job = self.context.job(EMBED, label, settings=settings, inputs=corpus, uses=model.code, items=model, cost=cost)
        return job.in_parts(self.context.jobs_for(cost))

    def _select_and_train(self, label: str, run: TrainingRun, split: Job) -> tuple[Job, Job]:
        grid, seeds, entry = self.study["selection"], self.settings["seeds"], COMPOSERS[run.composer]
        epochs = sorted({*grid["epochs"], *([0] if run.matched else [])})
        widths, costed = (grid["widths"], grid["widths"]) if entry.has_width else (list(WIDTHS[:1]), [0])
        shared, uses = {"run": run, "design": self.design}, composer_code(run.composer)
        selection = self.context.job(
            SELECT,
            label,
            settings=shared | {"widths": widths, "rates": grid["rates"], "epochs": epochs, "seed": seeds[0]},
            inputs={"split": split},
            uses=uses,
            cost=self.sizes.after_embedding(
                self.sizes.selection_seconds(run, costed, len(grid["rates"]), epochs[-1]), entry.torch
            ),
        )
        return selection, self.context.job(
            TRAIN,
            label,
            settings=shared | {"seeds": seeds},
            inputs={"split": split, "selection": selection},
            uses=uses,
            items=selection,
            cost=self.sizes.after_embedding(
                len(seeds) * self.sizes.refit_seconds(run, max(costed), epochs[-1]), entry.torch
            ),
        )
