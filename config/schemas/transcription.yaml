$schema: https://json-schema.org/draft/2020-12/schema
description: Whisper on a sheet of songs; docs/transcription.md explains each key.
type: object
additionalProperties: false
properties:
  sheet: {type: [string, "null"], minLength: 1}
  columns: {$ref: "#/$defs/columns"}
  audio_folder: {type: [string, "null"], minLength: 1}
  lyrics_folder: {type: [string, "null"], minLength: 1}
  models:
    type: array
    minItems: 1
    uniqueItems: true
    items:
      type: [string, object]
      minLength: 1
      required: [name]
      additionalProperties: false
      properties:
        name: {type: string, minLength: 1}
        model: {type: string, minLength: 1}
        decoding: {$ref: "#/$defs/decoding"}
        transcripts: {type: string, minLength: 1}
        columns: {$ref: "#/$defs/columns"}
  language: {type: string} # planning checks it, as it does the sheet's
  detect_language: {type: boolean}
  engine: {enum: [fast, openai]}
  # The papers' config has three. A config that leaves the key out gets this default, not theirs.
  seed: {type: [integer, array], minItems: 1, uniqueItems: true, items: {type: integer}, default: 0}
  decoding: {$ref: "#/$defs/decoding"}
  degradations:
    type: object
    # Planning checks the names against the registry, so a new degradation needs no line here.
    additionalProperties: {type: array, uniqueItems: true, items: {type: number}}
    properties:
      white_noise: {type: array, uniqueItems: true, items: {type: number, minimum: -40, maximum: 100}}
      clicks: {type: array, uniqueItems: true, items: {type: number, exclusiveMinimum: 0, maximum: 500}}
      background: {type: array, uniqueItems: true, items: {type: number, minimum: -40, maximum: 100}}
      clipping: {type: array, uniqueItems: true, items: {type: number, exclusiveMinimum: 0, maximum: 100}}
  word_list: {type: [string, "null"], minLength: 1}
  spellings: {type: [string, "null"], minLength: 1}
  embed_audio: {type: boolean}
  bootstrap: {type: integer, minimum: 200, maximum: 100000}
  demo_recordings: {type: integer, minimum: 1, maximum: 12}
$defs:
  columns: {type: object, additionalProperties: {type: string, minLength: 1}}
  decoding:
    type: object
    additionalProperties: false
    properties:
      temperatures: {type: array, minItems: 1, items: {type: number, minimum: 0, maximum: 2}}
      compression_ratio_threshold: {type: number, exclusiveMinimum: 0}
      logprob_threshold: {type: number, maximum: 0}
      no_speech_threshold: {type: number, minimum: 0, maximum: 1}
      condition_on_previous_text: {type: boolean}
      beam_size: {type: [integer, "null"], minimum: 1}
      best_of: {type: [integer, "null"], minimum: 1}
      initial_prompt: {type: [string, "null"], minLength: 1}
