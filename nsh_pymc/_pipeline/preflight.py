"""Try users' model files before any job starts."""

import json
import os
import subprocess
import sys
from dataclasses import asdict

from nsh_pymc._pipeline.config import Study
from nsh_pymc._studies._user import InputError, load


def check(studies: list[Study]) -> None:
    """Raise an `InputError` if a model of `studies` cannot be used. Users' code runs in its own process."""
    if models := [asdict(study) for study in studies if study.settings.get("model") in study.files]:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps(models),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8"},
        )
        if done.returncode:
            message = done.stderr.rpartition("\0")[2].strip()
            raise InputError(message or f"Building the models ended with exit status {done.returncode}.")


def _main() -> None:
    from nsh_pymc._studies import sweep_model

    for study in (Study(**fields) for fields in json.load(sys.stdin)):
        try:
            if study.is_sweep:
                sweep_model.check(study.settings)
            else:
                load(study.settings["model"], study.settings["function"])
        except ValueError as error:
            # The NUL parts the message from whatever the model printed.
            sys.exit(f"\0{'sweeps' if study.is_sweep else 'studies'}.{study.name}: {error}")


if __name__ == "__main__":
    _main()
