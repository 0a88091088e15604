from speechrepro.core.jobs import job
from speechrepro.transcription.analysis import write_analysis

with job(snakemake.log[0], snakemake.threads):
    write_analysis(snakemake.params.step["settings"], dict(snakemake.output.items()))
