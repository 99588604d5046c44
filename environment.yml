# conda env create -f environment.yml && conda activate nsh_pymc && snakemake --cores 8
name: nsh_pymc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - -e . # pyproject.toml lists the libraries. The rest is for the tests.
      - hypothesis
      - pytest
      - pytest-xdist
      - snakemake-executor-plugin-cluster-generic
      - zarr
