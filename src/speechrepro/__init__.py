"""Three speech studies, from raw data to paper tables."""
