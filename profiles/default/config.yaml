# Applies to every run. A killed run restarts with the same command: the workflow locks its own
# results folder with a lock that dies with the process, and unfinished jobs run again.
nolock: true
rerun-incomplete: true
