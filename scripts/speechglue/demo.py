from speechrepro.core.jobs import job
from speechrepro.speechglue.demo import write_demo

with job(snakemake.log[0], snakemake.threads):
    write_demo(snakemake.output)
