# snakemake --profile profiles/local: every core of this machine, and the Python that runs Snakemake.
cores: all
