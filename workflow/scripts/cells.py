from nsh_pymc._pipeline import jobs

with jobs.running(snakemake) as job:
    from nsh_pymc._studies import sweep_cells

    settings, cells = job["settings"], snakemake.params.cells
    dataset = sweep_cells.run(settings, cells, snakemake.input.reference, snakemake.threads)
    jobs.write_dataset(snakemake.output[0], dataset)
