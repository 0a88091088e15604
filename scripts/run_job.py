# Every rule that makes a result runs this. The job's stage names the function that does the work.

import sys
from pathlib import Path

sys.path.insert(0, str(Path(snakemake.scriptdir).with_name("src")))

from speechrepro.core.inputs import FileCache
from speechrepro.core.jobs import Schedule
from speechrepro.core.store import Stores
from speechrepro.core.worker import Work, logged

with logged(snakemake.log[0], snakemake.threads):
    schedule = Schedule.load(snakemake.config["results"])
    config = schedule.config
    if job := schedule.job(snakemake.wildcards.key):
        print(job)
        files = FileCache(config["results"])
        Work(job, Stores.of(config), files, config["device"], snakemake.threads, snakemake.resources.tmpdir).run()
