from speechrepro.core.jobs import job
from speechrepro.retrieval.panels import write_panel

with job(snakemake.log[0], snakemake.threads):
    write_panel(snakemake.params.step["settings"], snakemake.output.table, snakemake.output.facts)
