from speechrepro.core.jobs import job
from speechrepro.report.verdicts import write_verdicts

with job(snakemake.log[0], snakemake.threads):
    write_verdicts(
        snakemake.input.tables, snakemake.input.published, snakemake.output.comparison, snakemake.output.claims
    )
