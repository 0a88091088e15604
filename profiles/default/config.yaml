# Applies to every run. A killed run restarts with the same command: the workflow locks its own
# results folder with a lock that dies with the process, and unfinished jobs run again.
nolock: true
rerun-incomplete: true
# Not `code`: that goes by a script's date, so a reinstall would rerun everything. Each rule's param hashes its code.
rerun-triggers: [mtime, params, input, software-env]
