$schema: https://json-schema.org/draft/2020-12/schema
description: Multi-attribute speech retrieval; docs/retrieval.md explains each key.
type: object
additionalProperties: false
properties:
  experiments:
    type: array
    uniqueItems: true
    items: {enum: [composers, scales, priors, budgets, matched]}
  budgets:
    type: array
    uniqueItems: true
    items: {type: number, minimum: 0.000001, maximum: 1}
  positive_weights:
    type: array
    uniqueItems: true
    items: {type: number, minimum: 0.001, maximum: 1000}
  selection:
    type: object
    additionalProperties: false
    properties:
      widths: {type: array, minItems: 1, uniqueItems: true, items: {type: integer, minimum: 1, maximum: 1024}}
      rates: {type: array, minItems: 1, uniqueItems: true, items: {type: number, exclusiveMinimum: 0}}
      epochs: {type: array, minItems: 1, uniqueItems: true, items: {type: integer, minimum: 0}}
  corpora:
    type: object
    minProperties: 1
    propertyNames: {pattern: "^[A-Za-z0-9_-]+$"}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [format]
      properties:
        format: {enum: [msp_podcast, libritts_p, table, demo]}
        root: &path {type: [string, "null"], minLength: 1}
        metadata: *path
        excluded_speakers: *path
        pool_by: {type: [string, "null"], minLength: 1}
        columns:
          type: object
          additionalProperties: false
          properties:
            utterance: &header {type: string, minLength: 1}
            path: *header
            speaker: *header
        search: {enum: [corpus, panel]}
        panel:
          type: object
          additionalProperties: false
          properties:
            speakers: {type: integer, minimum: 4}
            utterances: {type: integer, minimum: 2}
            references: {type: integer, minimum: 1}
            seed: &seed {type: integer, minimum: 0}
        resplits: &seeds {type: array, minItems: 1, uniqueItems: true, items: *seed}
        seeds: *seeds
        pairs:
          type: object
          additionalProperties: false
          properties:
            most: {type: integer, minimum: 1000, maximum: 4000000}
            seed: *seed
            speaker_seed: {type: [integer, "null"], minimum: 0}
        speaker_encoder:
          type: object
          additionalProperties: false
          properties:
            model: &model {type: string, minLength: 1}
            layer: &layer {type: integer, minimum: -1}
            normalize: {type: boolean}
            options: {type: object}
            embeddings: &embeddings {type: string, minLength: 1}
            standardize: {type: boolean}
        attribute_encoder:
          type: object
          additionalProperties: false
          properties:
            model: *model
            layer: *layer
            normalize: {type: boolean}
            options: {type: object}
            embeddings: *embeddings
        attributes:
          type: object
          minProperties: 1
          maxProperties: 5
          propertyNames: {pattern: "^[^\\s=]+$", not: {const: speaker}}
          additionalProperties:
            type: object
            additionalProperties: false
            properties:
              column: {type: string, minLength: 1}
              threshold: {type: number, exclusiveMinimum: 0}
