from nsh_pymc._pipeline import jobs

with jobs.running(snakemake) as job:
    from nsh_pymc._studies import sweep_reference

    dataset = sweep_reference.run(job["settings"], snakemake.threads)
    jobs.write_dataset(snakemake.output[0], dataset)
