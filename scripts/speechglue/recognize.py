from speechrepro.core.jobs import job
from speechrepro.speechglue.recognition import recognize

step, device = snakemake.params.step, snakemake.config["device"]
with job(snakemake.log[0], snakemake.threads):
    recognize(snakemake.input.examples, snakemake.input.audio, snakemake.output[0], device, **step["settings"])
