"""Users' Python files, which the config names."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pymc as pm


class InputError(ValueError):
    """A fault in a user's config or files. The workflow shows its message without a traceback."""


def build_model(settings: dict[str, Any], *arguments: Path) -> "pm.Model":
    """What the config's `function` in its `model` file returns."""
    import pymc as pm  # The Snakefile imports this module, and must start quickly.

    model = load(settings["model"], settings["function"])(*arguments)
    if not isinstance(model, pm.Model):
        raise InputError(
            f"{settings['function']} in {settings['model']} returned {type(model).__name__}. "
            "End it with `return model`, where model is the pm.Model."
        )
    return model


def load(path: str | Path, function: str) -> Callable[..., Any]:
    """Import the Python file at `path` and return its `function`.

    The file can import its neighbours. If it raises, now or when the function is called, the result is an
    `InputError` that names the file and line.
    """
    file = Path(path).absolute()
    if not file.is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the working folder, {Path.cwd()}.")
    loader = SourceFileLoader(f"nsh_user_{file.stem}", str(file))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader))
    module.__file__ = str(file)
    sys.modules[loader.name] = module  # Dataclasses and pickle look a class's module up by name.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    with located(file):
        # Not `exec_module`: cached bytecode misses an edit that keeps the file's size and second.
        exec(loader.source_to_code(file.read_bytes(), str(file)), vars(module))
    found = getattr(module, function, None)
    if not callable(found):
        raise InputError(f"{path} has no function {function!r}. Define it, or name another in the config.")

    @wraps(found)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with located(file):
            return found(*args, **kwargs)

    return guarded


@contextmanager
def located(path: str | Path) -> Iterator[None]:
    """Turn an exception into an `InputError` at the last line of the file at `path` that ran."""
    file = Path(path).absolute()
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
        message = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(file):
            lines, message = [error.lineno], error.msg
        place = f"{file}, line {lines[-1]}" if lines else str(file)
        raise InputError(f"{place}: {type(error).__name__}: {message}") from error
