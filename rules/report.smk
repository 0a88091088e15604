# From the studies' tables to the results folder.


rule report_compare:
    """Judge each published figure and each claim."""
    input:
        tables=stored("*/{tables}"),
    output:
        result("report_compare/{key}"),
    log:
        f"{RESULTS}/logs/report_compare/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/report_compare/{{key}}.tsv"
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


rule report_provenance:
    """Record what the results were made with, and what they cost."""
    input:
        tables=stored("*/{tables}"),
    output:
        result("report_provenance/{key}"),
    log:
        f"{RESULTS}/logs/report_provenance/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/report_provenance/{{key}}.tsv"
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


rule report_page:
    """Write the report, with its figures as PDF and its tables as LaTeX."""
    input:
        tables=stored("*/{tables}"),
        verdicts=stored("report_compare/{verdicts}"),
        provenance=stored("report_provenance/{provenance}"),
    output:
        result("report_page/{key}"),
    log:
        f"{RESULTS}/logs/report_page/{{key}}.log",
    benchmark:
        f"{RESULTS}/benchmarks/report_page/{{key}}.tsv"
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


rule publish:
    """Copy a study's tables, or all tables and the report, from the store to the results folder."""
    input:
        lambda wildcards: [record_of(RUN.parts[part]) for part in parts_to_publish(wildcards)],
    output:
        touch(f"{RESULTS}/.published/{{target}}"),
    log:
        f"{RESULTS}/logs/publish/{{target}}.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        parts=parts_to_publish,
    message:
        "publish {wildcards.target}"
    script:
        "../scripts/publish.py"


rule file:
    """Lets a table or the report be a target. Without a rule, Snakemake would call it up to date because it exists."""
    input:
        published("all"),
    output:
        update(f"{RESULTS}/{{file}}"),
    wildcard_constraints:
        file=r"report\.html|(tables|figures|latex)/[^/]+",
    localrule: True
