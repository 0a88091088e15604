from speechrepro.core.jobs import job
from speechrepro.report.provenance import write_provenance

with job(snakemake.log[0], snakemake.threads):
    write_provenance(snakemake.output.provenance, snakemake.output.resources, **snakemake.params.step["settings"])
