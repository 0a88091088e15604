"""Three speech studies, from raw data to paper tables. See README.md."""

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# Jobs inherit this path, so every conda env runs the live source and holds no copy to go stale.
ROOT = Path(workflow.basedir)
sys.path.insert(0, str(ROOT / "src"))

from speechrepro.core.config import load_config
from speechrepro.studies import plan_studies


include: "rules/common.smk"


with stopping_on_bad_input():
    config.update(load_config(config, ROOT / "config", workflow.config_settings.configfiles))
    RESULTS = config["results"]
    PLANS = plan_studies(config)
    check_run()

RUNNING = [study for study, plan in PLANS.items() if plan.runs]
SOURCES = {source.name: source for study in RUNNING for source in PLANS[study].sources if is_remote(source)}


onstart:
    start_run()


rule all:
    input:
        f"{RESULTS}/report.html",
    default_target: True


include: "rules/download.smk"


for study in RUNNING:

    include: f"rules/{study}.smk"


include: "rules/report.smk"
