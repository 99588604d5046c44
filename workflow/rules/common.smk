import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from nsh_pymc._pipeline import preflight, storage
from nsh_pymc._pipeline.config import load
from nsh_pymc._pipeline.project import Project
from nsh_pymc._studies._user import InputError


@contextmanager
def plain_errors():
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


if workflow.is_main_process:
    for damaged in storage.discard_damaged():
        print(f"{damaged} was damaged. It will be made again when it is needed.", file=sys.stderr)
    with plain_errors():
        project = Project(load(workflow.config_settings.configfiles, workflow.config_settings.config))
else:
    project = Project.saved()

# Cluster jobs read the saved project, so --config is kept from their scripts, where a shell would expand it.
workflow.config_settings.config_args = []

# Snakemake pastes Python's path into commands unquoted. If it holds a space or the like, go by way of PATH.
if re.search(r"[^\w/\\:.@+-]", sys.executable):
    folder, sys.executable = os.path.split(sys.executable)
    os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]

onstart:
    pending = {job.wildcards.get("study") for job in workflow.dag.needrun_jobs()}
    with plain_errors():
        preflight.check([study for stem, study in project.studies.items() if stem in pending])
    project.save()


def one_of(stems):
    return "|".join(map(re.escape, stems)) or "(?!)"


def user_files(wildcards):
    # Snakemake would take braces for a wildcard. Every file's digest is in `params` in any case.
    return [file for file in project.studies[wildcards.study].files if "{" not in file]


def caption(wildcards, output):
    return Path(output.caption)


def per_attempt(amount):
    """A resource that doubles each time `--retries` runs a job again."""
    return lambda wildcards, attempt: amount * 2 ** (attempt - 1)


# What a study or a sweep leaves behind.
PUBLISHED = dict(
    dataset="results/datasets/{study}.nc",
    figure=report(
        "results/figures/{study}.png",
        caption="../report/study.rst",
        category=lambda wildcards: "Sweeps" if wildcards.study in project.sweeps else "Studies",
        labels=lambda wildcards: {"name": wildcards.study},
    ),
    section="results/work/{study}/section.md",
    caption="results/work/{study}/caption.html",
)
