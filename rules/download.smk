# Keys rest on the revisions that are downloaded, so any other target fetches what it lacks before it plans its jobs.

from dataclasses import asdict


rule download:
    """Fetch every model and corpus, where Snakemake itself runs: compute nodes are often offline."""
    log:
        f"{config['downloads']}/logs/download.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        sources=lambda wildcards: [asdict(source) for source in RUN.absent(RUN.jobs.values())],
    script:
        "../scripts/download.py"
