from speechrepro.core.jobs import job
from speechrepro.retrieval.tables import write_tables

with job(snakemake.log[0], snakemake.threads):
    write_tables(snakemake.params.step["settings"])
