"""The workflow's own logic. What the Snakefile imports from here loads neither PyMC nor Numba."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent

ROOT = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parent
"""The folder of the Snakefile, workflow/ and config/: inside the package in a wheel, beside it in a clone."""
