from nsh_pymc._pipeline import jobs

with jobs.running(snakemake):
    from nsh_pymc._studies import sweep_reference

    dataset = sweep_reference.run(snakemake.params.job["settings"], snakemake.threads)
    jobs.write_dataset(snakemake.output[0], dataset)
