"""Voices, encoders and Whisper engines, each behind one small Protocol."""
