from speechrepro.core.jobs import job
from speechrepro.speechglue.training import train

step, device = snakemake.params.step, snakemake.config["device"]
with job(snakemake.log[0], snakemake.threads):
    train(snakemake.input, snakemake.output[0], step["code"], device, snakemake.resources.tmpdir, **step["settings"])
