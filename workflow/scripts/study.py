from importlib import import_module

from nsh_pymc._pipeline import jobs

with jobs.running(snakemake) as job:
    study = import_module(f"nsh_pymc._studies.{job['study']}")
    parts = {"parts": list(snakemake.input.parts)} if snakemake.input.parts else {}
    jobs.publish(study, study.run(**job["settings"], **parts), job, snakemake.output)
