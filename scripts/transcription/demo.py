from speechrepro.core.jobs import job
from speechrepro.transcription.demo import make_sheet

with job(snakemake.log[0], snakemake.threads):
    make_sheet(snakemake.params.step["settings"], snakemake.output.sheet, snakemake.threads)
