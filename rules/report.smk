"""The comparison with published figures, and the report."""


rule report_page:
    input:
        [getattr(rules, study).input for study in RUNNING],
    output:
        touch(f"{RESULTS}/report.html"),
