from nsh_pymc._pipeline import jobs

with jobs.running(snakemake) as job:
    from nsh_pymc._sweeps import sweep

    dataset = sweep.gather(snakemake.input, job["samplers"], job["settings"])
    jobs.publish(sweep, dataset, job, snakemake.output)
