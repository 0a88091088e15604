from speechrepro.core.downloads import download
from speechrepro.core.jobs import job
from speechrepro.core.sources import Hub, Url

with job(snakemake.log[0], snakemake.threads):
    source = snakemake.params.source
    download(Url(**source) if "url" in source else Hub(**source), snakemake.config["downloads"])
