$schema: https://json-schema.org/draft/2020-12/schema
description: The top level of a config. Each study's section has its own schema beside this one.
type: object
additionalProperties: false
properties:
  results: &folder {type: string, pattern: "^[^{}]+$"}
  store: {type: [string, "null"], pattern: "^[^{}]+$"}
  downloads: *folder
  scratch: *folder
  rates: {type: string, minLength: 1}
  device: {enum: [auto, cpu, cuda]}
  longest_job_minutes: {type: integer, minimum: 10}
  published:
    type: array
    items: {type: string}
