# Three speech studies, from raw data to paper tables. See README.md.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# The conda envs hold no copy of the package: everything runs the source beside this file.
ROOT = Path(workflow.basedir)
sys.path.insert(0, str(ROOT / "src"))


include: "rules/common.smk"


rule all:
    """Every study's tables, the verdicts and the report."""
    default_target: True
    input:
        published("all"),
        files_for_snakemakes_report,


for study in STUDIES_NAMED:

    rule:
        name:
            study
        input:
            published(study),
        localrule: True

    include: f"rules/{study}.smk"


include: "rules/download.smk"
include: "rules/report.smk"


onstart:
    with stopping_on_bad_input():
        DRIVER.begin()


onsuccess:
    DRIVER.end()


onerror:
    DRIVER.end()
