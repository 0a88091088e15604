# The comparison with published figures, and the report.

from speechrepro.core.downloads import record_path
from speechrepro.report.provenance import config_text

TABLES = [str(file) for study in RUNNING for file in getattr(rules, study).input if file.endswith(".csv")]
PROVENANCE = {
    "results": RESULTS,
    "root": ROOT,
    "config": config_text(config),
    "records": sorted(record_path(source, config["downloads"]) for source in SOURCES.values()),
}


rule report_compare:
    input:
        tables=TABLES,
        published=PUBLISHED,
    output:
        comparison=report(f"{RESULTS}/tables/comparison.csv", category="Verdicts"),
        claims=report(f"{RESULTS}/tables/claims.csv", category="Verdicts"),
    log:
        logged("report_compare"),
    benchmark:
        timed("report_compare")
    localrule: True
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(10),
    params:
        step=step("report/compare.py"),
    script:
        "../scripts/report/compare.py"


rule report_provenance:
    input:
        TABLES,
    output:
        provenance=f"{RESULTS}/tables/provenance.csv",
        resources=f"{RESULTS}/tables/resources.csv",
    log:
        logged("report_provenance"),
    benchmark:
        timed("report_provenance")
    localrule: True
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(1000),
        runtime=minutes(10),
    params:
        step=step("report/provenance.py", PROVENANCE),
    script:
        "../scripts/report/provenance.py"


rule report_page:
    input:
        TABLES,
        rules.report_compare.output,
        rules.report_provenance.output,
    output:
        page=report(f"{RESULTS}/report.html", category="Report"),
        figures=report(directory(f"{RESULTS}/figures"), patterns=["{name}.pdf"], category="Figures"),
        latex=directory(f"{RESULTS}/latex"),
    log:
        logged("report_page"),
    benchmark:
        timed("report_page")
    localrule: True
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        mem_mb=memory(2000),
        runtime=minutes(10),
    params:
        step=step("report/page.py", {"left_out": LEFT_OUT}),
    script:
        "../scripts/report/page.py"
