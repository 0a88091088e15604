# Three speech studies, from raw data to paper tables. See README.md.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# Jobs inherit this path, so every conda env runs the live source and holds no copy to go stale.
ROOT = Path(workflow.basedir)
sys.path.insert(0, str(ROOT / "src"))

from speechrepro.core.config import load_config
from speechrepro.report.published import published_files
from speechrepro.studies import plan_studies


include: "rules/common.smk"


with stopping_on_bad_input():
    config.update(load_config(config, ROOT / "config", workflow.config_settings.configfiles))
    RESULTS = config["results"]
    PLANS = plan_studies(config)
    RUNNING = [study for study, plan in PLANS.items() if plan.runs]
    PUBLISHED = published_files(ROOT / "config" / "published", config["published"])
    LEFT_OUT = [line for plan in PLANS.values() for line in plan.left_out]
    check_run()

SOURCES = {source.name: source for study in RUNNING for source in PLANS[study].sources if is_remote(source)}


onstart:
    start_run()


onsuccess:
    if "report_page" in PLANNED:
        print(f"The report is {Path(RESULTS, 'report.html').resolve()}", file=sys.stderr)


rule all:
    default_target: True
    input:
        f"{RESULTS}/report.html",


include: "rules/download.smk"


for study in RUNNING:

    include: f"rules/{study}.smk"


include: "rules/report.smk"
