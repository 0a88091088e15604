from speechrepro.core.jobs import job
from speechrepro.speechglue.synthesis import synthesize

step, device = snakemake.params.step, snakemake.config["device"]
with job(snakemake.log[0], snakemake.threads):
    synthesize(
        snakemake.input.examples, snakemake.output[0], step["code"], device, snakemake.threads, **step["settings"]
    )
