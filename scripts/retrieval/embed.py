from speechrepro.core.jobs import job
from speechrepro.retrieval.embedding import embed_panel

with job(snakemake.log[0], snakemake.threads):
    embed_panel(
        snakemake.params.step, snakemake.input.panel, snakemake.output[0], snakemake.config["device"], snakemake.threads
    )
