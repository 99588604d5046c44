# Submits each job to Slurm. It needs `pip install snakemake-executor-plugin-slurm`, and the working folder and
# the Python environment on a file system that the nodes share.
executor: slurm
jobs: 100
latency-wait: 60
rerun-incomplete: true
keep-going: true
retries: 1 # A second attempt gets twice the memory and run time.

# The plugin guesses the account and takes the default partition. To choose them:
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition

# For a larger model, run a cell's chains side by side and raise the limits (MB and minutes):
# set-threads:
#   reference: 4
#   cells: 4
# set-resources:
#   cells:
#     mem_mb: 16000
#     runtime: 720
