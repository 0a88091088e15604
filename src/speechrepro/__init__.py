"""Three speech studies, from raw data to paper tables."""

__version__ = "0.2.0"
