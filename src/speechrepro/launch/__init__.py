"""Seeing a planned run through: its frozen source, its jobs on SLURM, and what it tells the user."""

BRIEF = "SPEECHREPRO_BRIEF"  # set by `speechrepro run`, whose progress takes the place of Snakemake's own lines
