"""Whisper on flamenco: where the checkpoints fail on a sheet of annotated songs."""
