"""Multi-attribute speech retrieval: from a corpus to calibrated, composed rankings."""
