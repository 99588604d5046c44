"""The `nsh-pymc` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from nsh_pymc._pipeline import ROOT
from nsh_pymc._results import STAMP
from nsh_pymc._studies._user import InputError


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="nsh-pymc", description="Compare samplers on PyMC models at a budget of n draws."
    )
    parser.add_argument("--version", action="version", version=str(STAMP["nsh_pymc_version"]))
    commands = parser.add_subparsers(dest="command", required=True)
    about = "Write a starter config, with example models and data, here. Existing files are kept."
    init = commands.add_parser("init", help=about, description=about)
    init.add_argument("--slurm", action="store_true", help="also write a Slurm profile to slurm/")
    about = "Run the workflow here, on ./config.yaml if there is one. Every flag goes to Snakemake."
    commands.add_parser(
        "run",
        help=about,
        description=f"{about} `snakemake --help` lists them.",
        usage="nsh-pymc run --cores N [--configfile FILE] [--config KEY=VALUE ...] [FLAG ...]",
        allow_abbrev=False,
    )
    arguments, flags = parser.parse_known_args(argv)
    if arguments.command == "init" and flags:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    try:
        if arguments.command == "init":
            _init(arguments.slurm)
        else:
            _run(flags)
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


def _init(slurm: bool) -> None:
    starter = ROOT / "config" / "starter"
    files = {Path(name): starter / name for name in ("config.yaml", "model.py", "example_data.csv")}
    for folder in ("psychometric", "tracking"):
        files |= {Path(folder, file.name): file for file in sorted(ROOT.glob(f"config/{folder}/*.*"))}
    if slurm:
        files[Path("slurm/config.yaml")] = ROOT / "workflow" / "profiles" / "slurm" / "config.yaml"
    for target, source in files.items():
        target.parent.mkdir(exist_ok=True)
        try:
            with target.open("xb") as file:
                file.write(source.read_bytes())
            print(f"Wrote {target}")
        except FileExistsError:
            print(f"Kept {target}, which exists already")
    print("Next: nsh-pymc run --cores 8")
    print("Or, to compare tracking models: nsh-pymc run --cores 8 --configfile tracking/config.yaml")


def _run(flags: list[str]) -> None:
    from snakemake import cli

    from nsh_pymc._pipeline.yaml_files import read

    flags = ["--snakefile", str(ROOT / "Snakefile"), "--rerun-incomplete", *flags]
    for name in ("config/config.yaml", "config/smoke.yaml"):  # The shipped configs work from any folder.
        if not Path(name).exists():
            found = {
                prefix + typed: f"{prefix}{ROOT / name}"
                for prefix in ("", "--configfile=")
                for typed in (name, str(Path(name)))
            }
            flags = [found.get(flag, flag) for flag in flags]
    # Snakemake reads these before the workflow can, with no limits, and names no line when one is malformed.
    for file in cli.get_argument_parser().parse_args(flags).configfile or []:
        read(file)
    cli.main(flags)


if __name__ == "__main__":
    main()
