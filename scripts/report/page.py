from speechrepro.core.jobs import job
from speechrepro.report.page import write_report

with job(snakemake.log[0], snakemake.threads):
    output = snakemake.output
    write_report(snakemake.input, output.page, output.figures, output.latex, **snakemake.params.step["settings"])
