from speechrepro.core.jobs import job
from speechrepro.retrieval.demo import make_corpus

with job(snakemake.log[0], snakemake.threads):
    make_corpus(snakemake.params.step["settings"], snakemake.output[0])
