# All three studies on data that the workflow makes itself, with real models. Its scores are not the papers'.

results: results/demo

speechglue:
  glue: demo
  tasks: [sst2]
  voice: {backend: piper, model: en_US-ljspeech-medium}
  recognizer: openai/whisper-tiny
  recognizer_sample: 10
  systems:
    wav2vec2: {kind: speech, model: facebook/wav2vec2-base-960h}
    fbank: {kind: fbank}
    phonemes: {kind: phonemes}
    distilbert: {kind: text, model: distilbert/distilbert-base-uncased}
  probes: [weighted, pooled]
  probe: {steps: 120, evaluate_every: 30, batch_size: 16, learning_rate: 0.002, seeds: [1, 2]}

retrieval:
  budgets: [0.25, 1.0]
  corpora:
    synthetic:
      format: demo
      panel: {speakers: 20, utterances: 12, references: 2}
      speaker_encoder: {model: facebook/wav2vec2-base-960h, layer: 2, standardize: true}
      attribute_encoder: {model: facebook/wav2vec2-base-960h, layer: 2}

transcription:
  sheet: demo
  models: [openai/whisper-small]
  degradations:
    white_noise: [20, 10]
    clicks: [10]
    background: [15]
    clipping: [20]
  embed_audio: true
