"""SpeechGLUE: GLUE spoken by one voice, and probes of frozen models on it."""
