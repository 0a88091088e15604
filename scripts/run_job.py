# Every rule that makes a result runs this. The job's stage names the function that does the work.

import sys
from pathlib import Path

sys.path.insert(0, str(Path(snakemake.scriptdir).with_name("src")))

from speechrepro.core.worker import logged, run_scheduled

with logged(snakemake.log[0], snakemake.threads, watched=True):
    run_scheduled(snakemake.config["schedule"], snakemake.wildcards.key, snakemake.threads, snakemake.resources.tmpdir)
