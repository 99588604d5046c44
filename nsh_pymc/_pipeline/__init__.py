"""The workflow's own logic. What the Snakefile imports from here loads neither PyMC nor Numba.

`config` merges the `yaml_files` and conforms them to a `schema`. `grid` cuts a sweep into batches, and
`fingerprints` decide which results are still good. `project` answers the Snakefile's questions, `preflight`
tries users' files before any job starts, and `jobs` are what the scripts call, with their files in `storage`.
"""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent

ROOT = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parent
"""The folder of the Snakefile, workflow/ and config/: inside the package in a wheel, beside it in a clone."""
