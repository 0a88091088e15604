import sys
from pathlib import Path

sys.path.insert(0, str(Path(snakemake.scriptdir).with_name("src")))

from speechrepro.core.downloads import Hub, Url
from speechrepro.core.downloads.fetch import download_all
from speechrepro.core.worker import logged

with logged(snakemake.log[0], snakemake.threads):
    sources = [Url(**source) if "url" in source else Hub(**source) for source in snakemake.params.sources]
    download_all(sources, snakemake.config["downloads"])
