from speechrepro.core.jobs import job
from speechrepro.transcription.decoding import decode_batch

with job(snakemake.log[0], snakemake.threads):
    decode_batch(snakemake.params.step, snakemake.config["device"], snakemake.output[0])
