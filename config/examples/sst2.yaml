# SST-2 on a laptop: 2,000 spoken training rows and the whole dev set. It needs about 15 GB of scratch space.
results: results/sst2
speechglue:
  tasks: [sst2]
  limit: {train: 2000}
  voice: {backend: piper, model: en_US-ljspeech-medium}
  recognizer: openai/whisper-tiny
  recognizer_sample: 50
  systems:
    wav2vec2: {kind: speech, model: facebook/wav2vec2-base-960h}
    fbank: {kind: fbank}
    phonemes: {kind: phonemes}
    distilbert: {kind: text, model: distilbert/distilbert-base-uncased}
  probes: [weighted, pooled]
  probe: {steps: 600, evaluate_every: 100, learning_rate: 0.001, seeds: [1, 2, 3]}
