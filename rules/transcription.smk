rule transcription_demo:
    """Speak a few Spanish verses, and write their sheet."""
    output:
        result("transcription_demo/{key}"),
    log:
        f"{RESULTS}/logs/transcription_demo/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/transcription_demo/{{key}}.tsv"
    conda:
        "../envs/synthesis.yaml"
    threads: job_threads
    resources:
        mem_mb=job_memory,
        runtime=job_minutes,
    params:
        job=job_label,
    message:
        "{params.job}"
    script:
        "../scripts/run_job.py"


rule transcription_decode:
    """Transcribe every recording with one model, in every condition and with every seed."""
    input:
        demo=stored("transcription_demo/{demo}"),
        parts=stored("transcription_decode/{parts}"),
    output:
        result("transcription_decode/{key}"),
    log:
        f"{RESULTS}/logs/transcription_decode/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/transcription_decode/{{key}}.tsv"
    conda:
        "../envs/encoders.yaml"
    threads: job_threads
    resources:
        mem_mb=job_memory,
        runtime=job_minutes,
    params:
        job=job_label,
    message:
        "{params.job}"
    script:
        "../scripts/run_job.py"


rule transcription_score:
    """Align the transcripts with the lyrics, split the errors into kinds, and compare models and features."""
    input:
        demo=stored("transcription_demo/{demo}"),
        transcripts=stored("transcription_decode/{transcripts}"),
    output:
        result("transcription_score/{key}"),
    log:
        f"{RESULTS}/logs/transcription_score/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/transcription_score/{{key}}.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: job_threads
    resources:
        mem_mb=job_memory,
        runtime=job_minutes,
    params:
        job=job_label,
    message:
        "{params.job}"
    script:
        "../scripts/run_job.py"
