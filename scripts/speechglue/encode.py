from speechrepro.core.jobs import job
from speechrepro.speechglue.extraction import extract

step, device = snakemake.params.step, snakemake.config["device"]
with job(snakemake.log[0], snakemake.threads):
    extract(
        snakemake.input.examples, snakemake.input.audio, snakemake.output[0], step["code"], device, **step["settings"]
    )
