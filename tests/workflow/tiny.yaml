# The smallest real run of all three studies.

results: results/tiny
device: cpu

speechglue:
  glue: demo
  tasks: [sst2]
  limit: {train: 8, dev: 4}
  voice: {backend: piper, model: en_US-ljspeech-medium}
  recognizer: openai/whisper-tiny
  recognizer_sample: 2
  systems:
    wav2vec2: {kind: speech, model: facebook/wav2vec2-base-960h}
    fbank: {kind: fbank}
  probes: [weighted, pooled]
  probe: {steps: 4, evaluate_every: 2, batch_size: 4, learning_rate: 0.001, seeds: [1, 2]}

retrieval:
  experiments: [scales, priors, budgets]
  budgets: [1.0]
  selection: {widths: [16], rates: [0.003], epochs: [2, 4]}
  corpora:
    synthetic:
      format: demo
      panel: {speakers: 10, utterances: 4, references: 2}
      speaker_encoder: {model: facebook/wav2vec2-base-960h, layer: 1, standardize: true}
      attribute_encoder: {model: facebook/wav2vec2-base-960h, layer: 1}

transcription:
  sheet: demo
  demo_recordings: 2
  models: [openai/whisper-tiny]
  degradations: {white_noise: [10]}
  bootstrap: 200
