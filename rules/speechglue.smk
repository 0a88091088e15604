from speechrepro.speechglue.jobs import Jobs as SpeechGlueJobs

SPEECHGLUE_JOBS = SpeechGlueJobs(PLANS["speechglue"], fetched)
SPEECHGLUE_PATHS = PLANS["speechglue"].paths


rule speechglue:
    input:
        SPEECHGLUE_PATHS.tables(),
    localrule: True


rule speechglue_demo:
    output:
        SPEECHGLUE_PATHS.demo(),
    log:
        logged("speechglue_demo"),
    benchmark:
        timed("speechglue_demo")
    localrule: True
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(500),
        runtime=minutes(5),
    params:
        step=step("speechglue/demo.py", {}),
    script:
        "../scripts/speechglue/demo.py"


rule speechglue_prepare:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.prepare(w).inputs),
    output:
        examples=SPEECHGLUE_PATHS.examples("{task}"),
        counts=SPEECHGLUE_PATHS.counts("{task}"),
    log:
        logged("speechglue_prepare/{task}"),
    benchmark:
        timed("speechglue_prepare/{task}")
    localrule: True
    conda:
        "../envs/analysis.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.prepare(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.prepare(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.prepare(w).minutes),
    params:
        step=step("speechglue/prepare.py", lambda w: SPEECHGLUE_JOBS.prepare(w).settings),
    script:
        "../scripts/speechglue/prepare.py"


rule speechglue_synthesize:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.synthesize(w).inputs),
    output:
        SPEECHGLUE_PATHS.speech("{task}", "{part}"),
    log:
        logged("speechglue_synthesize/{task}/{part}"),
    benchmark:
        timed("speechglue_synthesize/{task}/{part}")
    conda:
        "../envs/synthesis.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.synthesize(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.synthesize(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.synthesize(w).minutes),
    params:
        step=step("speechglue/synthesize.py", lambda w: SPEECHGLUE_JOBS.synthesize(w).settings),
    script:
        "../scripts/speechglue/synthesize.py"


rule speechglue_recognize:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.recognize(w).inputs),
    output:
        SPEECHGLUE_PATHS.recognition("{task}"),
    log:
        logged("speechglue_recognize/{task}"),
    benchmark:
        timed("speechglue_recognize/{task}")
    conda:
        "../envs/encoders.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.recognize(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.recognize(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.recognize(w).minutes),
    params:
        step=step("speechglue/recognize.py", lambda w: SPEECHGLUE_JOBS.recognize(w).settings),
    script:
        "../scripts/speechglue/recognize.py"


rule speechglue_encode:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.encode(w).inputs),
    output:
        SPEECHGLUE_PATHS.features("{task}", "{system}", "{form}", "{part}"),
    log:
        logged("speechglue_encode/{task}/{system}/{form}/{part}"),
    benchmark:
        timed("speechglue_encode/{task}/{system}/{form}/{part}")
    conda:
        "../envs/encoders.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.encode(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.encode(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.encode(w).minutes),
    params:
        step=step("speechglue/encode.py", lambda w: SPEECHGLUE_JOBS.encode(w).settings),
    script:
        "../scripts/speechglue/encode.py"


rule speechglue_probe:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.probe(w).inputs),
    output:
        SPEECHGLUE_PATHS.history("{task}", "{system}", "{until}"),
    log:
        logged("speechglue_probe/{task}/{system}/{until}"),
    benchmark:
        timed("speechglue_probe/{task}/{system}/{until}")
    conda:
        "../envs/encoders.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.probe(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.probe(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.probe(w).minutes),
    params:
        step=step("speechglue/probe.py", lambda w: SPEECHGLUE_JOBS.probe(w).settings),
    script:
        "../scripts/speechglue/probe.py"


rule speechglue_pool:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.pool(w).inputs),
    output:
        SPEECHGLUE_PATHS.pooled("{task}", "{system}"),
    log:
        logged("speechglue_pool/{task}/{system}"),
    benchmark:
        timed("speechglue_pool/{task}/{system}")
    conda:
        "../envs/analysis.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.pool(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.pool(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.pool(w).minutes),
    params:
        step=step("speechglue/pool.py", lambda w: SPEECHGLUE_JOBS.pool(w).settings),
    script:
        "../scripts/speechglue/pool.py"


rule speechglue_tabulate:
    input:
        unpack(lambda w: SPEECHGLUE_JOBS.tabulate(w).inputs),
    output:
        SPEECHGLUE_PATHS.tables(),
    log:
        logged("speechglue_tabulate"),
    benchmark:
        timed("speechglue_tabulate")
    conda:
        "../envs/analysis.yaml"
    threads: lambda w: SPEECHGLUE_JOBS.tabulate(w).threads
    resources:
        mem_mb=memory(lambda w: SPEECHGLUE_JOBS.tabulate(w).megabytes),
        runtime=minutes(lambda w: SPEECHGLUE_JOBS.tabulate(w).minutes),
    params:
        step=step("speechglue/tabulate.py", lambda w: SPEECHGLUE_JOBS.tabulate(w).settings),
    script:
        "../scripts/speechglue/tabulate.py"
