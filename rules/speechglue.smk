# SpeechGLUE. src/speechrepro/speechglue/plan.py plans the jobs of these rules.


rule speechglue_demo:
    """Write the made-up task."""
    output:
        result("speechglue_demo/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_demo/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_demo/{{key}}.tsv"
    localrule: True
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


rule speechglue_prepare:
    """Read a task's files, normalise its text and draw the sample."""
    input:
        demo=stored("speechglue_demo/{demo}"),
    output:
        result("speechglue_prepare/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_prepare/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_prepare/{{key}}.tsv"
    localrule: True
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


rule speechglue_synthesize:
    """Speak those of a task's sentences that the store lacks."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        parts=stored("speechglue_synthesize/{parts}"),
    output:
        result("speechglue_synthesize/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_synthesize/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_synthesize/{{key}}.tsv"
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


rule speechglue_load:
    """Read a recorded task's audio into the store."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
    output:
        result("speechglue_load/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_load/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_load/{{key}}.tsv"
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


rule speechglue_measure:
    """Sum up a task's hours of speech and keep a few clips, so that the tables need no audio."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        speech=stored("speechglue_synthesize/{speech}"),
        recordings=stored("speechglue_load/{speech}"),
    output:
        result("speechglue_measure/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_measure/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_measure/{{key}}.tsv"
    localrule: True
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


rule speechglue_recognize:
    """Check a sample of a task's speech with Whisper."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        speech=stored("speechglue_synthesize/{speech}"),
    output:
        result("speechglue_recognize/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_recognize/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_recognize/{{key}}.tsv"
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


rule speechglue_encode:
    """Cache one system's frames, or their means, for one task."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        speech=stored("speechglue_synthesize/{speech}"),
        recordings=stored("speechglue_load/{speech}"),
        parts=stored("speechglue_encode/{parts}"),
    output:
        result("speechglue_encode/{key}", scratch=True),
    log:
        f"{RESULTS}/logs/speechglue_encode/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_encode/{{key}}.tsv"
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


rule speechglue_probe:
    """Train the paper's probe for one system on one task, with all seeds at once."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        speech=stored("speechglue_synthesize/{speech}"),
        recordings=stored("speechglue_load/{speech}"),
        frames=stored("speechglue_encode/{frames}"),
        earlier=stored("speechglue_probe/{earlier}"),
    output:
        result("speechglue_probe/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_probe/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_probe/{{key}}.tsv"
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


rule speechglue_pool:
    """Fit the pooled probe to each layer of one system on one task."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        frames=stored("speechglue_encode/{frames}"),
    output:
        result("speechglue_pool/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_pool/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_pool/{{key}}.tsv"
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


rule speechglue_tabulate:
    """Score the probes, and write the study's tables."""
    input:
        examples=stored("speechglue_prepare/{examples}"),
        measures=stored("speechglue_measure/{measures}"),
        recognitions=stored("speechglue_recognize/{recognitions}"),
        probes=stored("speechglue_probe/{probes}"),
        pooled=stored("speechglue_pool/{pooled}"),
    output:
        result("speechglue_tabulate/{key}"),
    log:
        f"{RESULTS}/logs/speechglue_tabulate/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/speechglue_tabulate/{{key}}.tsv"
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
