# conda env create -f environment.yml && conda activate nsh_pymc && snakemake --cores 8
name: nsh_pymc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip>=25.1
  - pip:
      - -e . # pyproject.toml lists the libraries.
      - --group dev
