from nsh_pymc._pipeline import jobs, storage

with jobs.running(snakemake) as job:
    from nsh_pymc._studies import comparison

    storage.write_dataset(snakemake.output[0], comparison.fit(**job["settings"]))
