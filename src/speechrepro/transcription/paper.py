"""The study at joancg.github.io defines a sheet of features. It publishes no figures, and makes no claims."""

from speechrepro.report.paper import Paper
from speechrepro.transcription.headlines import headlines

PAPER = Paper("transcription", "Whisper on flamenco", headlines=headlines)
