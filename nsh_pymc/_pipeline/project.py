"""What the rules ask about a run: each job's input files and parameters."""

import json
from dataclasses import asdict
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

from nsh_pymc._pipeline import fingerprints, grid
from nsh_pymc._pipeline.config import SCHEMAS, TRACKING_COMPARISON, Study
from nsh_pymc._pipeline.storage import write_text
from nsh_pymc._pipeline.summary import Entry
from nsh_pymc._pipeline.yaml_files import read_schema

_MODEL = ("model", "function", "var_names", "moments", "seed")
_COMPARISON = "comparison"
_STUDIES = Path("results/work/studies.json")


class Project:
    """The studies of one run, by the stem of their result files, and the batches of its sweeps."""

    def __init__(self, studies: dict[str, Study]) -> None:
        self.studies = studies
        self.sweeps = [stem for stem, study in studies.items() if study.is_sweep]
        self.built_in = [stem for stem in studies if stem not in self.sweeps]
        self._cells = {stem: grid.cells(studies[stem].settings) for stem in self.sweeps}
        self._plans = {}
        for stem in self.sweeps:
            file = _plan_file(stem)
            earlier = json.loads(file.read_bytes()) if file.exists() else {}
            self._plans[stem] = grid.plan(self._cells[stem], earlier, studies[stem].settings["cells_per_job"])

    @classmethod
    def saved(cls) -> Self:
        """The project as the run began, whatever has happened to the config since."""
        return cls({stem: Study(**fields) for stem, fields in json.loads(_STUDIES.read_bytes()).items()})

    def save(self) -> None:
        """Keep the settings for this run's cluster jobs, and the batches for them and for the next run."""
        write_text(_STUDIES, json.dumps({stem: asdict(study) for stem, study in self.studies.items()}))
        for stem, plan in self._plans.items():
            write_text(_plan_file(stem), json.dumps(plan))

    def batches(self, stem: str) -> list[str]:
        return [f"results/work/{stem}/{batch}.nc" for batch, names in self._plans[stem].items() if names]

    def cells(self, stem: str, batch: str) -> list[grid.Cell]:
        return [self._cells[stem][name] for name in self._plans[stem][batch]]

    def reference(self, stem: str) -> list[str]:
        """The file of a sweep's NUTS reference, unless the config gives every moment."""
        settings = self.studies[stem].settings
        known = settings["moments"] and set(settings["var_names"]) <= set(settings["moments"])
        return [] if known else [f"results/work/{stem}/reference.nc"]

    def study_job(self, stem: str) -> str:
        study = self.studies[stem]
        if study.is_sweep:
            return self._job(stem, "_sweeps.sweep", *study.settings, samplers=grid.samplers(study.settings))
        return self._job(stem, f"_studies.{study.module}", *study.settings, study=study.module)

    def fits(self, stem: str) -> list[str]:
        """The files of the fits that a comparison compares. No other study has any."""
        module = self.studies[stem].module
        if module == TRACKING_COMPARISON:
            return [f"results/datasets/{own}.nc" for own, study in self.studies.items() if study.kind]
        return [f"results/work/{stem}/{name}.nc" for name in self._pairs] if module == _COMPARISON else []

    @cached_property
    def _pairs(self) -> dict[str, tuple[str, str]]:
        """Each data file with each model file, by the name of their fit."""
        settings = self.studies[_COMPARISON].settings
        return {f"fit-{grid.digest(*pair)}": pair for pair in product(settings["data"], settings["models"])}

    def fit_job(self, name: str) -> str:
        """It depends on its own two files alone, so an edit of one model reruns only that model's fits."""
        (data, model), settings = self._pairs[name], self.studies[_COMPARISON].settings
        own = {key: settings[key] for key in ("function", "var_name", "folds", "draws")}
        own |= {"model": model, "data": data, "seed": grid.derive_seed(settings["seed"], Path(data).name)}
        files = {file: fingerprints.of_file(file) for file in (model, data, *settings["imports"])}
        return self._job(_COMPARISON, f"_studies.{_COMPARISON}", settings=own, files=files)

    def reference_job(self, stem: str) -> str:
        return self._job(stem, "_sweeps.reference", *_MODEL, "reference")

    def batch_job(self, stem: str) -> str:
        return self._job(stem, "_sweeps.cells", *_MODEL, "draws", "chains", "tune", "order")

    def summary_job(self) -> str:
        entries = list(map(_entry, self.studies.values()))
        return _json(
            {"name": "summary", "entries": entries, "code": fingerprints.of_code("_pipeline.summary")}
        )

    def _job(self, stem: str, module: str, *keys: str, **extras: Any) -> str:
        """All that a job's result depends on, as JSON: Snakemake reruns the job when any of it changes."""
        study = self.studies[stem]
        job = {
            "name": study.name,
            "settings": {key: study.settings[key] for key in sorted(keys)},
            "files": {file: fingerprints.of_file(file) for file in sorted(study.files)},
            "code": fingerprints.of_code(module, "_pipeline.jobs"),
        }
        return _json(job | extras)


def _json(job: dict[str, Any]) -> str:
    """The report quotes this inside a script element, which a user's "</script>" would end."""
    return json.dumps(job).replace("<", r"\u003c")


def _entry(study: Study) -> Entry:
    if study.is_sweep:
        return Entry("sweep", 0, study.name, f"The model in {Path(study.settings['model']).name}.")
    if study.module == TRACKING_COMPARISON:
        return Entry("tracking", 0, study.name, "Which model explains each recording best.")
    if study.kind:
        model, data = (Path(study.settings[key]).name for key in ("model", "data"))
        return Entry("tracking", 1, study.name, f"The model in {model}, filtered along {data}.")
    schema = read_schema(SCHEMAS / "studies" / f"{study.name}.yaml")
    part, place = schema.get("place", ["other", 0])
    return Entry(part, place, study.name, schema["description"])


def _plan_file(stem: str) -> Path:
    return Path(f"results/work/{stem}/plan.json")
