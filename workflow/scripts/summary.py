from pathlib import Path

from nsh_pymc._pipeline import jobs, storage, summary

with jobs.running(snakemake) as job:
    entries = [summary.Entry(*entry) for entry in job["entries"]]
    texts = [Path(file).read_text(encoding="utf-8") for file in snakemake.input]
    storage.write_text(snakemake.output[0], summary.page(list(zip(entries, texts, strict=True))))
