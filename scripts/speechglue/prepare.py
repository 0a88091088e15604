from speechrepro.core.jobs import job
from speechrepro.speechglue.prepare import prepare

with job(snakemake.log[0], snakemake.threads):
    prepare(snakemake.output.examples, snakemake.output.counts, **snakemake.params.step["settings"])
