# The three papers at full size. These are also the defaults: another config takes from here whatever it leaves out.
# docs/config.md explains the rules, and each study's page lists its keys.

results: results/papers
store: null # speech, probes and all other finished work; configs and people can share one. null is store/ under `results`
downloads: downloads # corpora and models, shared between configs
scratch: scratch # frame caches; on a cluster, name a fast disk
device: auto # auto, cpu or cuda
rates: rates.json # written by `speechrepro doctor`; without it, time limits rest on assumed rates
longest_job_minutes: 240 # no job asks for more; longer work is split or resumed
published: [] # your own tables of published figures, to compare with

speechglue:
  glue: nyu-mll/glue  # or a folder in GLUE's official TSV layout
  tasks: [cola, sst2, mrpc, qqp, stsb, mnli, qnli, rte, wnli]
  own_tasks: {}  # such as irony: {train: irony-train.csv, dev: irony-dev.csv}; list it in `tasks` too
  limit: {train: null, dev: null}  # rows in a seeded sample; null takes them all
  # Coqui needs its extra or its conda env. {backend: piper, model: en_US-ljspeech-medium} needs neither, and no GPU.
  voice: {backend: coqui, model: tts_models/en/ljspeech/vits}
  recognizer: openai/whisper-small  # checks the speech; null skips the check
  recognizer_sample: 200  # sentences of each dev split
  precision: auto  # of the encoders' matrix products: 16 bits where they are quicker; or float32
  systems:  # a model is a hub name or a folder
    # The two original Base models were trained on waveforms as they are, and the authors ran them so.
    wav2vec2-base: {kind: speech, model: facebook/wav2vec2-base, normalize: false}
    hubert-base: {kind: speech, model: facebook/hubert-base-ls960, normalize: false}
    wavlm-base: {kind: speech, model: microsoft/wavlm-base}
    data2vec-base: {kind: speech, model: facebook/data2vec-audio-base}
    wav2vec2-large: {kind: speech, model: facebook/wav2vec2-large-lv60}
    hubert-large: {kind: speech, model: facebook/hubert-large-ll60k}
    wavlm-large: {kind: speech, model: microsoft/wavlm-large}
    data2vec-large: {kind: speech, model: facebook/data2vec-audio-large}
    xlsr-53: {kind: speech, model: facebook/wav2vec2-large-xlsr-53}
    random-base: {kind: random, model: facebook/wav2vec2-base, normalize: false}
    random-large: {kind: random, model: facebook/wav2vec2-large-lv60}
    fbank: {kind: fbank}
    phonemes: {kind: phonemes}
    bert-base: {kind: text, model: google-bert/bert-base-uncased}
    bert-large: {kind: text, model: google-bert/bert-large-uncased}
    data2vec-text-base: {kind: text, model: facebook/data2vec-text-base}
  probes: [weighted]  # add `pooled` for a cheap score of each layer, which is not the paper's probe
  probe:
    # null is the paper's: 150,000 steps, evaluated every 12,500, for sst2, qqp, mnli and qnli; else 50,000 and 1,000
    steps: null
    evaluate_every: null
    batch_size: 32
    learning_rate: 0.0001
    seeds: [1, 2, 3]
  cache:  # frames kept under `scratch`; a probe that gets no room encodes on the fly
    budget_gb: 500  # in all
    largest_gb: 100  # for one system on one task; it should fit on a compute node's own disk

retrieval:
  experiments: [composers, scales, priors, budgets, matched]
  budgets: [0.01, 0.05, 0.1, 0.25, 1.0]  # shares of the training queries
  positive_weights: [0.25, 1, 4]  # for `priors`
  selection: {widths: [16, 64], rates: [0.001, 0.003], epochs: [8, 16, 32]}
  # Each format brings the paper's panel, encoders, thresholds and seeds. docs/retrieval.md lists the keys that change
  # them, and shows `format: table` for a corpus of your own.
  corpora:
    msp_podcast:
      format: msp_podcast
      root: null  # licensed, so left out until this is the folder that holds Labels/ and Audios/
    libritts_p:
      format: libritts_p  # downloaded; or set `root` to your LibriTTS_R folder

transcription:
  # Your annotated songs (docs/annotating.md). The study is left out until this is set.
  sheet: null # a table, or a folder of audio
  columns: {} # the table's own headers, such as {file_name: Filepath}
  audio_folder: null # where its file names start, if not beside it
  lyrics_folder: null # a text file for each song, named after its audio
  models: # also {name: N, model: M, decoding: {...}}, and {name: N, transcripts: FILE} for those made elsewhere
    - openai/whisper-tiny
    - openai/whisper-base
    - openai/whisper-small
    - openai/whisper-medium
    - openai/whisper-large-v3
    - openai/whisper-large-v3-turbo
  language: es # of each song that has none in a `language` column
  detect_language: false
  engine: fast # or openai, the reference
  seed: [0, 1, 2] # each decodes the whole sheet once more. A config that leaves this out gets the one seed 0
  decoding: # openai-whisper's defaults
    temperatures: [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]
    compression_ratio_threshold: 2.4
    logprob_threshold: -1.0
    no_speech_threshold: 0.6
    condition_on_previous_text: true
    beam_size: null # such as 5; null is greedy
    best_of: null # samples at each temperature above 0
    initial_prompt: null
  # Each strength decodes the whole sheet once more.
  degradations:
    white_noise: [] # dB SNR, such as [20, 10, 0]
    clicks: [] # per second, such as [2, 10, 40]
    background: [] # dB SNR, such as [20, 10, 0]
    clipping: [] # percent of samples, such as [10, 40, 80]
  word_list: null # culture-specific words, for CSl and their recall
  spellings: null # your own table for the lenient WER
  embed_audio: false # true puts the recordings into report.html, for whoever it is sent to
  bootstrap: 2000
  demo_recordings: 12 # for `sheet: demo`
