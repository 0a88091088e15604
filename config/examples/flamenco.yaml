# The flamenco study's own three recordings: five checkpoints, and two cures side by side, over three seeds.
# They carry no licence, so none is shipped. First: git clone https://github.com/JoanCG/joancg.github.io
results: results/flamenco
transcription:
  sheet: joancg.github.io/docs/files/whisper/prEval/metadata.csv
  seed: [0, 1, 2]
  models:
    - openai/whisper-tiny
    - openai/whisper-base
    - openai/whisper-small
    - openai/whisper-medium
    - openai/whisper-large-v3-turbo
    - {name: small-beam, model: openai/whisper-small, decoding: {beam_size: 5, best_of: 5}}
    # The prompt has none of the three songs' lines, which would give the answers away.
    - name: small-prompt
      model: openai/whisper-small
      decoding:
        initial_prompt: "Cante flamenco. Ay, ay, las penas mías, por esas calles de Triana las voy cantando, ole."
