$schema: https://json-schema.org/draft/2020-12/schema
description: Whisper on a sheet of songs; docs/transcription.md explains each key.
type: object
additionalProperties: false
properties:
  sheet: {type: [string, "null"], minLength: 1}
  models: {type: array, minItems: 1, uniqueItems: true, items: {type: string}}
  language:
    enum: [
      af, am, ar, as, az, ba, be, bg, bn, bo, br, bs, ca, cs, cy, da, de, el, en, es, et, eu, fa, fi, fo, fr,
      gl, gu, ha, haw, he, hi, hr, ht, hu, hy, id, is, it, ja, jw, ka, kk, km, kn, ko, la, lb, ln, lo, lt, lv,
      mg, mi, mk, ml, mn, mr, ms, mt, my, ne, nl, nn, "no", oc, pa, pl, ps, pt, ro, ru, sa, sd, si, sk, sl,
      sn, so, sq, sr, su, sv, sw, ta, te, tg, th, tk, tl, tr, tt, uk, ur, uz, vi, yi, yo, yue, zh
      ]
  detect_language: {type: boolean}
  engine: {enum: [fast, openai]}
  seed: {type: integer}
  decoding:
    type: object
    additionalProperties: false
    properties:
      temperatures: {type: array, minItems: 1, items: {type: number, minimum: 0, maximum: 2}}
      compression_ratio_threshold: {type: number, exclusiveMinimum: 0}
      logprob_threshold: {type: number, maximum: 0}
      no_speech_threshold: {type: number, minimum: 0, maximum: 1}
      condition_on_previous_text: {type: boolean}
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
  bootstrap: {type: integer, minimum: 200, maximum: 100000}
  demo_recordings: {type: integer, minimum: 1, maximum: 12}
