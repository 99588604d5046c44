from nsh_pymc._pipeline import jobs

with jobs.running(snakemake):
    from nsh_pymc._studies import sweep

    job = snakemake.params.job
    dataset = sweep.gather(snakemake.input, job["samplers"], job["settings"])
    jobs.publish(sweep, dataset, job, snakemake.output)
