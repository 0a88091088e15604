from speechrepro.core.jobs import job
from speechrepro.retrieval.products import score_products

with job(snakemake.log[0], snakemake.threads):
    score_products(
        snakemake.params.step["settings"], snakemake.input.scores, snakemake.input.calibration, snakemake.output[0]
    )
