"""Before any job starts, each study that reads users' files tries them with its `check(settings)`."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module

from nsh_pymc._pipeline.config import Study
from nsh_pymc._studies._user import InputError

# The Snakefile may shorten this to a bare name, for which Windows would find the Python outside the venv.
_PYTHON = sys.executable
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def check(studies: list[Study]) -> None:
    """Raise an `InputError` if a model of `studies` cannot be used. Users' code runs in its own process."""
    if models := [asdict(study) for study in studies if study.files]:
        done = subprocess.run(
            [_PYTHON, "-P", "-m", __name__],
            input=json.dumps(models),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | dict.fromkeys(_THREADS, "1") | {"PYTHONIOENCODING": "utf-8"},
        )
        if done.returncode:
            message = done.stderr.rpartition("\0")[2].strip()
            raise InputError(message or f"Building the models ended with exit status {done.returncode}.")


def _main() -> None:
    for study in (Study(**fields) for fields in json.load(sys.stdin)):
        module = import_module(
            "nsh_pymc._sweeps.model" if study.is_sweep else f"nsh_pymc._studies.{study.module}"
        )
        try:
            if hasattr(module, "check"):
                module.check(study.settings)
        except ValueError as error:
            # The NUL parts the message from whatever the model printed.
            sys.exit(f"\0{'sweeps' if study.is_sweep else study.kind or 'studies'}.{study.name}: {error}")


if __name__ == "__main__":
    _main()
