from pathlib import Path

from nsh_pymc._pipeline import jobs, storage

with jobs.running(snakemake):
    sections = [Path(file).read_text(encoding="utf-8") for file in snakemake.input]
    storage.write_text(snakemake.output[0], "\n".join(["# Results\n", *sections]))
