# corpus -> panel -> embeddings -> readouts and calibration -> composers -> tables

# Only a composer that is a torch module needs torch.
COMPOSER_ENV = env_by_code(":TorchComposer", "encoders.yaml", otherwise="analysis.yaml")


rule retrieval_demo:
    """Synthesise a corpus of speakers with known pitch and rate."""
    output:
        result("retrieval_demo/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_demo/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_demo/{{key}}.tsv"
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


rule retrieval_panel:
    """Store the speakers, utterances and labels that were drawn for each role."""
    input:
        demo=stored("retrieval_demo/{demo}"),
    output:
        result("retrieval_panel/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_panel/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_panel/{{key}}.tsv"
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


rule retrieval_embed:
    """Average one frozen encoder's frames over each recording."""
    input:
        demo=stored("retrieval_demo/{demo}"),
        parts=stored("retrieval_embed/{parts}"),
    output:
        result("retrieval_embed/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_embed/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_embed/{{key}}.tsv"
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


rule retrieval_calibrate:
    """Fit the readouts and the five inputs of one split."""
    input:
        panel=stored("retrieval_panel/{panel}"),
        speaker_embeddings=stored("retrieval_embed/{speaker_embeddings}"),
        attribute_embeddings=stored("retrieval_embed/{attribute_embeddings}"),
    output:
        result("retrieval_calibrate/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_calibrate/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_calibrate/{{key}}.tsv"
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


rule retrieval_events:
    """Measure how well each input ranks and calibrates single relations."""
    input:
        split=stored("retrieval_calibrate/{split}"),
    output:
        result("retrieval_events/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_events/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_events/{{key}}.tsv"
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


rule retrieval_products:
    """Score Product on every input and weight of the positives."""
    input:
        split=stored("retrieval_calibrate/{split}"),
    output:
        result("retrieval_products/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_products/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_products/{{key}}.tsv"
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


rule retrieval_select:
    """Choose one learned composer's width, rate and epochs in each partition."""
    input:
        split=stored("retrieval_calibrate/{split}"),
    output:
        result("retrieval_select/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_select/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_select/{{key}}.tsv"
    conda:
        COMPOSER_ENV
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


rule retrieval_train:
    """Refit the chosen composer once for each seed, and score it."""
    input:
        split=stored("retrieval_calibrate/{split}"),
        selection=stored("retrieval_select/{selection}"),
    output:
        result("retrieval_train/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_train/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_train/{{key}}.tsv"
    conda:
        COMPOSER_ENV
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


rule retrieval_tables:
    """Write the study's tables, with their intervals, and the index for `search`."""
    input:
        demo=stored("retrieval_demo/{demo}"),
        panel=stored("retrieval_panel/{panel}"),
        split=stored("retrieval_calibrate/{split}"),
        events=stored("retrieval_events/{events}"),
        products=stored("retrieval_products/{products}"),
        selection=stored("retrieval_select/{selection}"),
        training=stored("retrieval_train/{training}"),
        rest=stored("retrieval_embed/{rest}"),
    output:
        result("retrieval_tables/{key}"),
    log:
        f"{RESULTS}/logs/retrieval_tables/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/retrieval_tables/{{key}}.tsv"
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
