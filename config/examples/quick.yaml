# A first look at a new Base model on all nine tasks, within an hour of one GPU.
# THIS IS NOT THE PAPER'S PROTOCOL: it trains on a sample, for fewer steps, at a higher rate. Its scores compare only
# with those of other systems under this config, and the report marks them `not comparable` with the paper's.
results: results/quick
device: cuda
speechglue:
  systems:
    mine: {kind: speech, model: microsoft/wavlm-base}  # put your own model here
    fbank: {kind: fbank}
  limit: {train: 2000, dev: 1000}
  voice: {backend: piper, model: en_US-ljspeech-medium}  # it speaks on CPUs, once for all the models that you try
  recognizer: null
  probe: {steps: 1500, evaluate_every: 250, learning_rate: 0.001}
