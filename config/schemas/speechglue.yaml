$schema: https://json-schema.org/draft/2020-12/schema
description: GLUE, spoken and probed; docs/speechglue.md explains each key.
type: object
additionalProperties: false
properties:
  glue: {type: string, minLength: 1}
  tasks:
    type: array
    minItems: 1
    uniqueItems: true
    items: {type: string}
  own_tasks:
    type: object
    propertyNames: {type: string, pattern: "^(?!overall$)[A-Za-z0-9][A-Za-z0-9_.+-]*$"}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [train, dev]
      properties:
        train: &text {type: string, minLength: 1}
        dev: *text
        predict: {enum: [class, number]}
        columns:
          type: object
          additionalProperties: false
          properties: {label: *text, text: *text, text2: *text, audio: *text, audio2: *text}
  limit:
    type: object
    additionalProperties: false
    properties:
      train: {type: [integer, "null"], minimum: 1}
      dev: {type: [integer, "null"], minimum: 1}
  voice:
    type: object
    additionalProperties: false
    properties:
      backend: {type: string}
      model: {type: string, minLength: 1}
  recognizer: {type: [string, "null"], minLength: 1}
  recognizer_sample: {type: integer, minimum: 1}
  precision: {enum: [auto, float32, bfloat16]}
  systems:
    type: object
    minProperties: 1
    propertyNames: {type: string, pattern: "^(?!chance$)[A-Za-z0-9][A-Za-z0-9_.+-]*$"}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [kind]
      properties:
        kind: {enum: [speech, random, fbank, phonemes, text]}
        model: {type: string, minLength: 1}
        normalize: {type: boolean}
        options: {type: object}
        seed: {type: integer, minimum: 0}
  probes:
    type: array
    minItems: 1
    uniqueItems: true
    items: {enum: [weighted, pooled]}
  probe:
    type: object
    additionalProperties: false
    properties:
      steps: {type: [integer, "null"], minimum: 1}
      evaluate_every: {type: [integer, "null"], minimum: 1}
      batch_size: {type: integer, minimum: 1}
      learning_rate: {type: number, exclusiveMinimum: 0}
      seeds:
        type: array
        minItems: 1
        maxItems: 100
        uniqueItems: true
        items: {type: integer, minimum: 0}
  cache:
    type: object
    additionalProperties: false
    properties:
      budget_gb: {type: number, minimum: 0}
      largest_gb: {type: number, minimum: 0}
