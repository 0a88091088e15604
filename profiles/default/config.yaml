# Applies to every run. A result is named by its key and appears whole or not at all, so Snakemake's own locks and
# records are not needed, and it must not delete what another run of a shared store has just finished.
nolock: true
ignore-incomplete: true
keep-incomplete: true
rerun-triggers: [mtime]
# A failed job holds up only what depends on it, and the rest is published.
keep-going: true
