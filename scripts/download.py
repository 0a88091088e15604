from speechrepro.core.downloads import Hub, Url
from speechrepro.core.downloads.fetch import download
from speechrepro.core.jobs import job

with job(snakemake.log[0], snakemake.threads):
    source = snakemake.params.source
    download(Url(**source) if "url" in source else Hub(**source), snakemake.config["downloads"])
