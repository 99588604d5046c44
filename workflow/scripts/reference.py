from nsh_pymc._pipeline import jobs, storage

if __name__ == "__main__":  # Given several threads, NUTS may spawn workers that import this file.
    with jobs.running(snakemake) as job:
        from nsh_pymc._sweeps import reference

        dataset = reference.run(job["settings"], snakemake.threads)
        storage.write_dataset(snakemake.output[0], dataset)
