from nsh_pymc._pipeline import jobs, storage

with jobs.running(snakemake) as job:
    from nsh_pymc._sweeps import reference

    dataset = reference.run(job["settings"], snakemake.threads)
    storage.write_dataset(snakemake.output[0], dataset)
