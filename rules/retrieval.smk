RETRIEVAL = PLANS["retrieval"]
CORPORA, RETRIEVAL_PATHS = RETRIEVAL.corpora, RETRIEVAL.paths
CALIBRATED = {
    "scores": RETRIEVAL_PATHS.split("{corpus}", "{resplit}", "scores.npz"),
    "calibration": RETRIEVAL_PATHS.split("{corpus}", "{resplit}", "calibration.json"),
}
RETRIEVAL_MEMORY = memory(lambda w: RETRIEVAL.sizes(w.corpus).megabytes())


wildcard_constraints:
    corpus=r"[\w-]+",
    resplit=r"\w+",


rule retrieval:
    input:
        RETRIEVAL_PATHS.tables(),
    localrule: True


rule retrieval_demo:
    output:
        directory(RETRIEVAL_PATHS.corpus("{corpus}", "demo")),
    log:
        logged("retrieval_demo/{corpus}"),
    benchmark:
        timed("retrieval_demo/{corpus}")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(lambda w: 5 + RETRIEVAL.sizes(w.corpus).utterances / 3000),
    params:
        step=step("retrieval/demo.py", lambda w: CORPORA[w.corpus].demo_settings()),
    script:
        "../scripts/retrieval/demo.py"


rule retrieval_panel:
    input:
        lambda w: CORPORA[w.corpus].local_files,
        lambda w: [file for source in CORPORA[w.corpus].data_sources for file in fetched(source)],
    output:
        table=RETRIEVAL_PATHS.corpus("{corpus}", "panel.csv"),
        facts=RETRIEVAL_PATHS.corpus("{corpus}", "panel.json"),
    log:
        logged("retrieval_panel/{corpus}"),
    benchmark:
        timed("retrieval_panel/{corpus}")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(lambda w: CORPORA[w.corpus].table_megabytes()),
        runtime=minutes(lambda w: 10 + RETRIEVAL.sizes(w.corpus).utterances / 500),
    params:
        step=step("retrieval/panel.py", lambda w: CORPORA[w.corpus].panel_settings()),
    script:
        "../scripts/retrieval/panel.py"


rule retrieval_embed:
    input:
        panel=rules.retrieval_panel.output.table,
        model=lambda w: fetched(CORPORA[w.corpus].model_of(w.encoder)),
    output:
        RETRIEVAL_PATHS.corpus("{corpus}", "embeddings/{encoder}.npz"),
    log:
        logged("retrieval_embed/{corpus}/{encoder}"),
    benchmark:
        timed("retrieval_embed/{corpus}/{encoder}")
    conda:
        "../envs/encoders.yaml"
    threads: 4
    resources:
        mem_mb=memory(lambda w: CORPORA[w.corpus].embed_megabytes(w.encoder)),
        runtime=minutes(lambda w: RETRIEVAL.embed_minutes(w.corpus, threads=4)),
    params:
        step=step("retrieval/embed.py", lambda w: CORPORA[w.corpus].embed_settings(w.encoder)),
    script:
        "../scripts/retrieval/embed.py"


rule retrieval_calibrate:
    input:
        panel=rules.retrieval_panel.output.table,
        speaker_vectors=lambda w: CORPORA[w.corpus].embeddings("speaker"),
        attribute_vectors=lambda w: CORPORA[w.corpus].embeddings("attribute"),
    output:
        **CALIBRATED,
    log:
        logged("retrieval_calibrate/{corpus}/{resplit}"),
    benchmark:
        timed("retrieval_calibrate/{corpus}/{resplit}")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=RETRIEVAL_MEMORY,
        runtime=minutes(10),
    params:
        step=step("retrieval/calibrate.py", lambda w: CORPORA[w.corpus].calibrate_settings(w.resplit)),
    script:
        "../scripts/retrieval/calibrate.py"


rule retrieval_events:
    input:
        **CALIBRATED,
    output:
        RETRIEVAL_PATHS.split("{corpus}", "{resplit}", "events.npz"),
    log:
        logged("retrieval_events/{corpus}/{resplit}"),
    benchmark:
        timed("retrieval_events/{corpus}/{resplit}")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=RETRIEVAL_MEMORY,
        runtime=minutes(10),
    params:
        step=step("retrieval/events.py", lambda w: {"sampling": CORPORA[w.corpus].settings["pairs"]}),
    script:
        "../scripts/retrieval/events.py"


rule retrieval_products:
    input:
        **CALIBRATED,
    output:
        RETRIEVAL_PATHS.split("{corpus}", "{resplit}", "products.npz"),
    log:
        logged("retrieval_products/{corpus}/{resplit}"),
    benchmark:
        timed("retrieval_products/{corpus}/{resplit}")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=RETRIEVAL_MEMORY,
        runtime=minutes(lambda w: 10 + RETRIEVAL.sizes(w.corpus).scoring_seconds()),
    params:
        step=step("retrieval/products.py", lambda w: RETRIEVAL.product_settings(w.corpus)),
    script:
        "../scripts/retrieval/products.py"


rule retrieval_train:
    input:
        **CALIBRATED,
    output:
        sums=RETRIEVAL_PATHS.split("{corpus}", "{resplit}", "runs/{composer_run}.npz"),
        selection=RETRIEVAL_PATHS.split("{corpus}", "{resplit}", "runs/{composer_run}.json"),
    log:
        logged("retrieval_train/{corpus}/{resplit}/{composer_run}"),
    benchmark:
        timed("retrieval_train/{corpus}/{resplit}/{composer_run}")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=RETRIEVAL_MEMORY,
        runtime=minutes(lambda w: 10 + 4 * RETRIEVAL.run_minutes(w.corpus, w.composer_run)),
    params:
        step=step("retrieval/train.py", lambda w: RETRIEVAL.run_settings(w.corpus, w.composer_run)),
    script:
        "../scripts/retrieval/train.py"


rule retrieval_tables:
    input:
        RETRIEVAL.table_inputs(),
    output:
        RETRIEVAL_PATHS.tables(),
        RETRIEVAL_PATHS.index(),
    log:
        logged("retrieval_tables"),
    benchmark:
        timed("retrieval_tables")
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000),
        runtime=minutes(10),
    params:
        step=step("retrieval/tables.py", RETRIEVAL.table_settings()),
    script:
        "../scripts/retrieval/tables.py"
