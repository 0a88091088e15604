import sys
from pathlib import Path

sys.path.insert(0, str(Path(snakemake.scriptdir).with_name("src")))

from speechrepro.core.jobs import Schedule
from speechrepro.core.worker import logged
from speechrepro.report.manifest import publish

with logged(snakemake.log[0], snakemake.threads):
    publish(Schedule.load(snakemake.config["schedule"]), snakemake.params.parts)
