"""What every job does: keep to its threads, keep a log, and publish its results."""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from nsh_pymc._pipeline.fingerprints import versions
from nsh_pymc._pipeline.storage import whole, write_dataset, write_text
from nsh_pymc._pipeline.summary import subject
from nsh_pymc._results import STAMP
from nsh_pymc._studies._text import markdown
from nsh_pymc._studies._user import InputError

if TYPE_CHECKING:
    import xarray as xr


@contextmanager
def running(snakemake: Any) -> Iterator[dict[str, Any]]:
    """The job. Output goes to its log, and a failure's cause to the terminal. Import studies inside this."""
    job = json.loads(snakemake.params.job)
    os.environ["NUMBA_NUM_THREADS"] = str(snakemake.threads)  # Snakemake limits BLAS and OpenMP itself.
    with open(snakemake.log[0], "w", buffering=1, encoding="utf-8") as log:
        try:
            with redirect_stdout(log), redirect_stderr(log):
                yield job
        except Exception as error:
            traceback.print_exc(file=log)
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            sys.exit(f"Error in {job['name']}: {kind}{error}")
        finally:
            print(f"CPU time: {sum(os.times()[:4]):.1f} s", file=log)


def publish(study: ModuleType, dataset: "xr.Dataset", job: dict[str, Any], output: Any) -> None:
    """Write a study's dataset, its figure, and its section of the summary as Markdown and as HTML."""
    from markdown_it import MarkdownIt

    records = {"settings": job["settings"], "input_files": job["files"], "versions": versions()}
    dataset.attrs |= STAMP | {"study": job["name"]}
    dataset.attrs |= {key: json.dumps(value, ensure_ascii=False) for key, value in records.items()}
    write_dataset(output.dataset, dataset)
    with whole(output.figure) as scratch:
        study.plot(dataset).savefig(scratch, format="png")
    title, tables = markdown(job["name"]), study.tables(dataset).strip()
    caption = f"{markdown(subject(job['settings'], list(job['files'])))}\n\n{markdown(study.CAPTION)}".strip()
    figure = f"![{title}](figures/{Path(output.figure).name})"
    write_text(output.section, f"## {title}\n\n{caption}\n\n{figure}\n\n{tables}\n")
    write_text(output.caption, MarkdownIt("js-default").render(f"**{title}**\n\n{caption}\n\n{tables}"))
