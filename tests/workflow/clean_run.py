"""Makes a config's tables from nothing, in one process and with no Snakemake: clean_run.py PROJECT CONFIG FOLDER."""

import shutil
import sys
from pathlib import Path

from speechrepro.core.config import load_config, read_yaml
from speechrepro.core.inputs import FileCache
from speechrepro.core.node import limit_threads
from speechrepro.core.worker import Work
from speechrepro.run import Run
from speechrepro.studies import STUDIES


def make(job):
    for each in job.upstream():
        make(each)
    Work(job, run.stores, FileCache(folder), "cpu").run()
    return run.stores.result(job).folder


project, file, folder = map(Path, sys.argv[1:])
limit_threads(1)
fresh = {"results": str(folder), "scratch": str(folder / "scratch"), "store": None}
run = Run(load_config(read_yaml(file) | fresh, project / "config", STUDIES, [file]), project)
for last in (*run.tables.values(), run.parts["report_compare"]):
    shutil.copytree(make(last) / "tables", folder / "tables", dirs_exist_ok=True)
