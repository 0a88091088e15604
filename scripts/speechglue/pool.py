from speechrepro.core.jobs import job
from speechrepro.speechglue.pooled import probe_pooled

with job(snakemake.log[0], snakemake.threads):
    probe_pooled(
        snakemake.input.examples, snakemake.input.features, snakemake.output[0], **snakemake.params.step["settings"]
    )
