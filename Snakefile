"""Run with `snakemake --cores 8`. docs/pipeline.md describes the config and the results."""

include: "workflow/rules/common.smk"
include: "workflow/rules/studies.smk"
include: "workflow/rules/sweeps.smk"


report: "workflow/report/workflow.rst"


rule all:
    default_target: True
    input:
        "results/summary.md",
        expand("results/datasets/{study}.nc", study=project.studies),
        expand("results/figures/{study}.png", study=project.studies),
        expand("results/work/{study}/caption.html", study=project.studies),
