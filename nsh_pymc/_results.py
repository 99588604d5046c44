"""What every stored result carries."""

from importlib.metadata import version

FORMAT_VERSION = 1
"""Raise this when a stored name changes its meaning, and add a migration from the version before."""

STAMP = {"nsh_format_version": FORMAT_VERSION, "nsh_pymc_version": version("nsh-pymc")}
"""Attributes for each result."""
