rule reference:
    """Estimate a model's moments with a long, checked run of NUTS."""
    input:
        user_files,
    output:
        "results/work/{study}/reference.nc",
    log:
        "results/logs/{study}/reference.log",
    wildcard_constraints:
        study=one_of(project.sweeps),
    priority: 3
    threads: 1
    resources:
        mem_mb=per_attempt(4000),
        runtime=per_attempt(240),
    params:
        job=lambda wildcards: project.reference_job(wildcards.study),
    script:
        "../scripts/reference.py"


rule cells:
    """Compile a model once, then run and score a batch of cells."""
    input:
        user_files,
        reference=lambda wildcards: project.reference(wildcards.study),
    output:
        "results/work/{study}/{batch}.nc",
    log:
        "results/logs/{study}/{batch}.log",
    wildcard_constraints:
        study=one_of(project.sweeps),
        batch="[a-z]+-[0-9a-f]+",
    priority: lambda wildcards: 2 if wildcards.batch.startswith("nuts") else 1
    threads: 1
    resources:
        mem_mb=per_attempt(4000),
        runtime=per_attempt(240),
    params:
        job=lambda wildcards: project.batch_job(wildcards.study),
        # Taking `output` exempts this from Snakemake's comparison of parameters: a batch can only lose
        # cells, which is no reason to run the rest again.
        cells=lambda wildcards, output: project.cells(wildcards.study, wildcards.batch),
    script:
        "../scripts/cells.py"


rule sweep:
    """Join a sweep's batches into one dataset, and draw it."""
    input:
        lambda wildcards: project.batches(wildcards.study),
    output:
        **PUBLISHED,
    log:
        "results/logs/{study}.log",
    wildcard_constraints:
        study=one_of(project.sweeps),
    threads: 1
    resources:
        mem_mb=per_attempt(4000),
        runtime=per_attempt(30),
    params:
        job=lambda wildcards: project.study_job(wildcards.study),
        caption=caption,
    script:
        "../scripts/sweep.py"
