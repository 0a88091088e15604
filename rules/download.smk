# Every model and corpus, fetched where Snakemake itself runs: compute nodes are often offline.

import re
from dataclasses import asdict

# A finished download has no job. If one were rerun, Snakemake would take every stale job after it for fresh.
ABSENT = [name for name, source in SOURCES.items() if not marker_path(source, config["downloads"]).exists()]


rule download:
    input:
        [fetched(source) for source in SOURCES.values()],


rule download_source:
    output:
        update(f"{config['downloads']}/{{source}}/.complete"),
    log:
        f"{config['downloads']}/logs/{{source}}.log",
    benchmark:
        f"{config['downloads']}/logs/{{source}}.tsv"
    wildcard_constraints:
        source="|".join(map(re.escape, ABSENT)) or "(?!)",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(240),
    params:
        source=lambda wildcards: asdict(SOURCES[wildcards.source]),
    script:
        "../scripts/download.py"
