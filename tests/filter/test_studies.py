"""The poster's dynamic results."""

from pathlib import Path

import numpy as np
import yaml

from nsh_pymc._studies import changing_input, learning

ROOT = Path(__file__).parents[2]


def defaults(study):
    schema = yaml.safe_load((ROOT / "workflow/schemas/studies" / f"{study}.yaml").read_text())
    return {"seed": 1} | {key: entry["default"] for key, entry in schema["properties"].items()}


def test_the_posters_second_table():
    dataset = changing_input.run(**defaults("changing_input"))
    gap = abs(dataset["samples_needed"] - dataset["published"])
    assert (gap <= np.maximum(1, 0.1 * dataset["published"])).all()


def test_tuning_curves_are_learned_from_one_and_five_samples():
    dataset = learning.run(**defaults("learning"))
    error = (dataset["centre"] - dataset["true_centre"]).isel(neuron=abs(dataset["true_centre"].data) < 20)
    assert ((error.isel(time=0) ** 2).mean("neuron") > 1.5**2).all()
    assert ((error.isel(time=slice(-10, None)).mean("time") ** 2).mean("neuron") < 0.7**2).all()
