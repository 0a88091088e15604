from speechrepro.core.jobs import job
from speechrepro.retrieval.events import measure_events

with job(snakemake.log[0], snakemake.threads):
    measure_events(
        snakemake.params.step["settings"], snakemake.input.scores, snakemake.input.calibration, snakemake.output[0]
    )
