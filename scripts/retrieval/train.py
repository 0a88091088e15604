from speechrepro.core.jobs import job
from speechrepro.retrieval.runs import run_composer

with job(snakemake.log[0], snakemake.threads):
    run_composer(
        snakemake.params.step,
        snakemake.input.scores,
        snakemake.input.calibration,
        snakemake.output.sums,
        snakemake.output.selection,
    )
