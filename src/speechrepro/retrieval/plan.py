"""The study's jobs, from a config: corpus, panel, embeddings, calibration, composers, tables."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speechrepro.core.downloads import Folder, Url
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.inputs import Input
from speechrepro.core.jobs import Cost, Job, Stage
from speechrepro.core.study import Context, Plan
from speechrepro.models.encoders import check_layer, find_encoder
from speechrepro.models.model import Model
from speechrepro.retrieval import costs, demo, paper
from speechrepro.retrieval.composers import COMPOSERS, composer_code
from speechrepro.retrieval.corpora import CorpusFiles, find_libritts_subsets, find_msp_files
from speechrepro.retrieval.experiments import TrainingRun, training_runs
from speechrepro.retrieval.panel import Panel, PanelSettings, check_thresholds, load_panel, with_panel_audio
from speechrepro.retrieval.queries import QueryDesign
from speechrepro.retrieval.splits import PairSampling
from speechrepro.retrieval.tables import CorpusSummary
from speechrepro.retrieval.vocabulary import USES, WIDTHS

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
ONLY_SPLIT = "main"  # of a corpus without re-splits
MOST_UTTERANCES_PER_ROLE = 32_768
# In floats 0.6 - 0.4 is under 0.2, so a threshold is lowered by this share. The paper's corpora are compared as its
# authors did, without that.
ROUNDING = 1e-9
KEYS_BY_FORMAT = {
    "root": ("msp_podcast", "libritts_p"),
    "metadata": ("table", "libritts_p", "msp_podcast"),
    "excluded_speakers": ("libritts_p",),
    "resplits": ("msp_podcast",),
    "pool_by": ("table", "libritts_p", "demo"),
}


def plan_study(context: Context) -> Plan:
    study, corpora, left_out, problems = context.config["retrieval"], [], [], Problems()
    for name, given in sorted(study["corpora"].items()):
        if given["format"] == "msp_podcast" and not given.get("root"):
            left_out.append(
                f"retrieval: {name} is left out, since MSP-Podcast is licensed. Obtain it from its authors, "
                f"and set retrieval.corpora.{name}.root to the folder that holds Labels/ and Audios/."
            )
        else:
            with problems.gather():
                corpora.append(CorpusPlan(context, name, given))
    problems.check()
    if not corpora:
        return Plan(None, left_out)
    inputs: dict[str, dict[str, Any]] = defaultdict(dict)
    for corpus in corpora:
        for name, jobs in corpus.jobs().items():
            inputs[name][corpus.name] = jobs
    settings = {key: study[key] for key in ("experiments", "budgets", "positive_weights")}
    settings |= {"composers": list(COMPOSERS), "corpora": [corpus.summary() for corpus in corpora]}
    downloads = [each.source for corpus in corpora for each in corpus.downloads]
    lacking = (line for corpus in corpora for model in corpus.models.values() for line in model.missing_packages)
    return Plan(
        context.job(TABLES, settings=settings, inputs=inputs, cost=Cost(60)),
        left_out,
        missing_packages=list(dict.fromkeys(lacking)),
        speech_hours=sum(corpus.speech_seconds for corpus in corpora) / 3600,
        download_bytes=LIBRITTS_R_BYTES * any(source in paper.LIBRITTS_AUDIO for source in downloads),
        basis=costs.BASIS,
        can_score=_has_a_measured_corpus,
    )


def _has_a_measured_corpus(inputs: Mapping[str, Any]) -> bool:
    return any(all(splits) for name in ("events", "products") for splits in inputs[name].values())


class CorpusPlan:
    """One corpus of the config, checked. `panel` is None for the demo, and in a dry run before its download."""

    def __init__(self, context: Context, name: str, given: dict[str, Any]) -> None:
        self.context, self.name, self.settings = context, name, paper.with_defaults(given)
        self.study, self.sizes = context.config["retrieval"], costs.Sizes.of(self.settings)
        self.is_demo = given["format"] == "demo"
        if causes := _setting_problems(given, self.settings):
            raise InputError(*(f"retrieval.corpora.{name}: {cause}" for cause in causes))
        share = 1 if given["format"] in paper.CORPORA else 1 - ROUNDING
        self.thresholds = {name: share * float(each["threshold"]) for name, each in self.settings["attributes"].items()}
        self.splits = {str(seed): seed for seed in self.settings["resplits"]} or {ONLY_SPLIT: None}
        self.panel_settings = PanelSettings(
            *(self.settings["panel"][key] for key in ("speakers", "utterances", "seed"))
        )
        self.downloads: list[Input] = []
        self.models: dict[str, Model] = {}
        self.layers: dict[str, int] = {}
        self.panel: Panel | None = None
        problems = Problems()
        for use in USES:
            with problems.gather():
                encoder = self.settings[f"{use}_encoder"]
                model = find_encoder(encoder["model"], context.inputs, normalize=encoder.get("normalize"))
                self.models[use] = model
                check_layer(model, encoder["layer"])
                self.layers[use] = encoder["layer"] % model.layers
        with problems.gather():
            self.files = self._find_files()
            code = "" if self.is_demo else context.source.fingerprint("speechrepro.retrieval.panel:load_panel")
            self.downloads = with_panel_audio(self.downloads, self.files, self.panel_settings, context.inputs, code)
            if not self.is_demo and all(each.present for each in self.downloads):
                self.panel = load_panel(self.files, self.panel_settings, context.inputs, code)
                check_thresholds(self.panel, self.thresholds, self.files.metadata)
        problems.check()

    def _find_files(self) -> CorpusFiles:
        def own(key: str) -> str | None:
            return str(Path(self.settings[key]).expanduser()) if self.settings.get(key) else None

        def download(source: Url) -> str:
            self.downloads.append(found := self.context.inputs.source(source))
            return str(found.path if source.unpack else found.path / source.url.rpartition("/")[2])

        format_, root, metadata, audio, excluded = self.settings["format"], own("root"), own("metadata"), [], None
        if format_ == "msp_podcast":
            labels, folder = find_msp_files(Path(str(root)), metadata)
            metadata, audio = str(labels), [str(folder)]
        elif format_ == "libritts_p":
            metadata = metadata or download(paper.LIBRITTS_METADATA)
            excluded = own("excluded_speakers") or download(paper.LIBRITTS_EXCLUDED)
            audio = [root] if root else [download(source) for source in paper.LIBRITTS_AUDIO]
            if root:  # a wrong folder must stop even a dry run
                find_libritts_subsets(audio)
        columns = [attribute["column"] for attribute in self.settings["attributes"].values()]
        return CorpusFiles(format_, metadata or "", columns, audio, excluded, self.settings["pool_by"])

    @property
    def speech_seconds(self) -> float:
        assumed = self.sizes.utterances * (demo.SECONDS if self.is_demo else costs.SECONDS_PER_UTTERANCE)
        return float(self.panel.rows.seconds.sum()) if self.panel else assumed

    def jobs(self) -> dict[str, Any]:
        """The results that the tables read, by their names in the rule. Lists have one for each split."""
        job, settings, sizes = self.context.job, self.settings, self.sizes
        corpus, panel = self._panel_jobs()
        embeddings = {f"{use}_embeddings": self._embed(self.models[use], corpus) for use in USES}
        sampling, names = PairSampling(**settings["pairs"]), list(self.thresholds)
        shift_seen = ["++", "+-" if settings["format"] == "msp_podcast" else "-+"]
        design = QueryDesign(settings["panel"]["references"], settings["format"] == "libritts_p", shift_seen)
        weights = sorted(self.study["positive_weights"]) if "priors" in self.study["experiments"] else []
        runs = training_runs(self.study["experiments"], self.study["budgets"], COMPOSERS)
        jobs: dict[str, Any] = {**corpus, "panel": panel, "split": [], "events": [], "products": []}
        jobs |= {"selection": defaultdict(list), "training": defaultdict(list)}
        for name, resplit in self.splits.items():
            label, small = f"{self.name} split {name}" if resplit is not None else self.name, sizes.after_embedding(15)
            fit = {"layers": self.layers, "standardize": settings["speaker_encoder"]["standardize"], "resplit": resplit}
            fit |= {"thresholds": list(self.thresholds.values()), "sampling": sampling}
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
            products = {"design": design, "sampling": sampling, "positive_weights": weights}
            cost = sizes.after_embedding(15 + 30 * sizes.scoring_seconds)
            jobs["products"].append(job(PRODUCTS, label, settings=products, inputs={"split": split}, cost=cost))
            for run_name, run in runs.items():
                selection, training = self._select_and_train(f"{label} {run_name}", run, design, split)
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

    def _embed(self, model: Model, corpus: dict[str, Job]) -> Job:
        """A model that serves both uses has one job, with both layers."""
        layers = sorted({self.layers[use] for use in USES if self.models[use] == model})
        unknown = None if self.is_demo else Input(f"not drawn yet: {self.files}, {self.panel_settings}", Path())
        settings = {"model": model, "layers": layers, "audio": self.panel.audio if self.panel else unknown}
        cost, label = self.sizes.embedding(model, self.speech_seconds, len(layers)), f"{self.name} {model.name}"
        job = self.context.job(EMBED, label, settings=settings, inputs=corpus, uses=model.code, items=model, cost=cost)
        return job.in_parts(self.context.jobs_for(cost))

    def _select_and_train(self, label: str, run: TrainingRun, design: QueryDesign, split: Job) -> tuple[Job, Job]:
        grid, seeds, entry = self.study["selection"], self.settings["seeds"], COMPOSERS[run.composer]
        epochs = sorted({*grid["epochs"], *([0] if run.matched else [])})
        widths, costed = (grid["widths"], grid["widths"]) if entry.has_width else (list(WIDTHS[:1]), [0])
        shared, uses = {"run": run, "design": design}, composer_code(run.composer)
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

    def _whereabouts(self, folder: Path, model: Model) -> dict[str, Any]:
        """What `search` finds a model's folder by."""
        content = self.context.inputs.source(Folder(str(folder))).identity if model.present else ""
        return {"folder": str(folder), "hash": content}

    def summary(self) -> CorpusSummary:
        settings, encoders = dict(self.settings), {}
        for use, model in self.models.items():
            # Even a folder that is named like the paper's model may hold any weights.
            name = model.name if model.from_hub else f"the folder {model.folder}"
            settings[f"{use}_encoder"] = settings[f"{use}_encoder"] | {"model": name}
            encoders[use] = {"name": name, "layer": self.layers[use]} | self._whereabouts(model.folder, model)
            encoders[use]["normalize"] = settings[f"{use}_encoder"].get("normalize")
            encoders[use]["base"] = model.base and self._whereabouts(model.base_folder, model)
        known, facts = self.is_demo or self.panel, self.panel.facts if self.panel else {}
        departures = paper.find_departures(self.name, settings, self.study["selection"], facts) if known else []
        details = self.panel.details() if self.panel else None
        return CorpusSummary(
            self.name,
            settings["format"],
            list(self.thresholds),
            list(self.splits),
            len(settings["seeds"]),
            encoders,
            departures,
            details,
            str(Path.cwd()),
        )


def _setting_problems(given: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    format_, panel = settings["format"], settings["panel"]
    problems = [
        f"`{key}` does not apply to the format {format_}"
        for key, formats in KEYS_BY_FORMAT.items()
        if given.get(key) and format_ not in formats
    ]
    if format_ == "table":
        problems += [f"a table needs `{key}`" for key in ("metadata", "attributes") if not settings.get(key)]
    for name, attribute in settings["attributes"].items():
        problems += [f"attribute {name} needs a `{key}`" for key in ("column", "threshold") if key not in attribute]
    if panel["references"] > panel["utterances"]:
        problems.append("`panel.references` is more than `panel.utterances`")
    if panel["speakers"] * panel["utterances"] > MOST_UTTERANCES_PER_ROLE:
        problems.append(f"the panel is over the limit of {MOST_UTTERANCES_PER_ROLE:,} utterances per role")
    if format_ == "demo" and panel["speakers"] % 2:
        problems.append("`panel.speakers` must be even")
    return problems
