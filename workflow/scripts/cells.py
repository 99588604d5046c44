from nsh_pymc._pipeline import jobs, storage

with jobs.running(snakemake) as job:
    from nsh_pymc._sweeps import cells

    dataset = cells.run(job["settings"], snakemake.params.cells, snakemake.input.reference, snakemake.threads)
    storage.write_dataset(snakemake.output[0], dataset)
