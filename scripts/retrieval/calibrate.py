from speechrepro.core.jobs import job
from speechrepro.retrieval.readouts import calibrate_split

with job(snakemake.log[0], snakemake.threads):
    calibrate_split(
        snakemake.params.step["settings"], snakemake.input, snakemake.output.scores, snakemake.output.calibration
    )
