"""The `speechrelcal` commands, over the files of the authors' release."""
