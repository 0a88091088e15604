from speechrepro.core.jobs import job
from speechrepro.speechglue.tables import write_tables

with job(snakemake.log[0], snakemake.threads):
    write_tables(snakemake.output, **snakemake.params.step["settings"])
