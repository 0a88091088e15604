TRANSCRIPTION = PLANS["transcription"]
DEMO_SHEET = [TRANSCRIPTION.sheet] if TRANSCRIPTION.is_demo else []


rule transcription:
    input:
        TRANSCRIPTION.tables.values(),
    localrule: True


if TRANSCRIPTION.is_demo:

    rule transcription_demo:
        input:
            fetched(TRANSCRIPTION.voice),
        output:
            sheet=TRANSCRIPTION.sheet,
            audio=TRANSCRIPTION.demo_audio,
        log:
            logged("transcription_demo/verses"),
        benchmark:
            timed("transcription_demo/verses")
        conda:
            "../envs/synthesis.yaml"
        threads: 1
        resources:
            mem_mb=memory(1500),
            runtime=minutes(10),
        params:
            step=step(
                "transcription/demo.py",
                {**TRANSCRIPTION.demo_settings(), "folder": str(folder_of(TRANSCRIPTION.voice))},
            ),
        script:
            "../scripts/transcription/demo.py"


# The sheet is no input: the job's settings name its audio by content, so editing a lyric decodes nothing.
rule transcription_decode:
    input:
        lambda w: fetched(TRANSCRIPTION.models[w.whisper].source),
        DEMO_SHEET,
    output:
        TRANSCRIPTION.path("decoded", "{whisper}", "{batch}.csv"),
    log:
        logged("transcription_decode/{whisper}/{batch}"),
    benchmark:
        timed("transcription_decode/{whisper}/{batch}")
    conda:
        "../envs/encoders.yaml"
    threads: lambda w: TRANSCRIPTION.decode_threads(w.whisper)
    resources:
        mem_mb=memory(lambda w: TRANSCRIPTION.decode_megabytes(w.whisper, w.batch)),
        runtime=minutes(lambda w: TRANSCRIPTION.decode_minutes(w.whisper, w.batch)),
    params:
        step=step(
            "transcription/decode.py",
            lambda w: {
                **TRANSCRIPTION.decode_settings(w.batch),
                "folder": str(folder_of(TRANSCRIPTION.models[w.whisper].source)),
                "store": TRANSCRIPTION.path("transcripts", w.whisper),
            },
        ),
    script:
        "../scripts/transcription/decode.py"


rule transcription_score:
    input:
        [TRANSCRIPTION.decoded(model) for model in TRANSCRIPTION.models],
        TRANSCRIPTION.user_files,
        DEMO_SHEET,
    output:
        **TRANSCRIPTION.tables,
    log:
        logged("transcription_score/all"),
    benchmark:
        timed("transcription_score/all")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000 + 0.1 * TRANSCRIPTION.transcripts),
        runtime=minutes(10 + TRANSCRIPTION.transcripts / 2000),
    params:
        step=step("transcription/score.py", TRANSCRIPTION.score_settings()),
    script:
        "../scripts/transcription/score.py"
