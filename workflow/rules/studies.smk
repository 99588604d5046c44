# Long jobs start first, so that none runs alone at the end. On a first run the longest compiles the kernels,
# and any other job that needs them would wait, so the next in line are those that do not.
FIRST = {"cue_combination": 4, "predictions": 3, "sparse_coding": 2, "linear_circuits": 2, "spins": 2}


rule study:
    """Run one built-in study."""
    input:
        user_files,
        parts=lambda wildcards: project.fits(wildcards.study),
    output:
        **PUBLISHED,
    log:
        "results/logs/{study}.log",
    wildcard_constraints:
        study=one_of(project.built_in),
    priority: lambda wildcards: FIRST.get(wildcards.study, 0)
    threads: 1
    resources:
        mem_mb=per_attempt(2000),
        runtime=per_attempt(30),
    params:
        job=lambda wildcards: project.study_job(wildcards.study),
        caption=caption,
    script:
        "../scripts/study.py"


rule fit:
    """Fit one model of the comparison to one data file, with its evidence and its folds."""
    output:
        "results/work/{study}/{fit}.nc",
    log:
        "results/logs/{study}/{fit}.log",
    wildcard_constraints:
        study="comparison",
        fit="fit-[0-9a-f]+",
    threads: 1
    resources:
        mem_mb=per_attempt(4000),
        runtime=per_attempt(240),
    params:
        job=lambda wildcards: project.fit_job(wildcards.fit),
    script:
        "../scripts/fit.py"


rule summary:
    """Join every study's caption and tables, under an opening and the contents."""
    input:
        expand("results/work/{study}/section.md", study=project.studies),
    output:
        report("results/summary.md", caption="../report/summary.rst", category="Summary"),
    log:
        "results/logs/summary/join.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=500,
        runtime=5,
    params:
        job=lambda wildcards: project.summary_job(),
    script:
        "../scripts/summary.py"
