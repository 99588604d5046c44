name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: Every check
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: bash .ci/run

  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.12", "3.13", "3.14"] # h5py and nutpie have no wheels for 3.15.
        exclude:
          - {os: ubuntu-latest, python: "3.12"} # The job above runs it.
        include:
          - {os: ubuntu-24.04-arm, python: "3.13"}
    env:
      UV_PYTHON: ${{ matrix.python }}
      UV_FROZEN: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv sync --group docs
      # The pipeline's tests kill jobs and submit them to a mock cluster, as only POSIX can. Its miniature runs everywhere.
      - run: uv run pytest -m "thorough or not thorough" ${{ runner.os == 'Windows' && '--ignore=tests/pipeline' || '' }}
      - run: uv run nsh-pymc run --cores 2 --configfile config/smoke.yaml
        if: runner.os == 'Windows'
