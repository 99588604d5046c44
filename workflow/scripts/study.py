from importlib import import_module

from nsh_pymc._pipeline import jobs

with jobs.running(snakemake) as job:
    study = import_module(f"nsh_pymc._studies.{job['name']}")
    jobs.publish(study, study.run(**job["settings"]), job, snakemake.output)
