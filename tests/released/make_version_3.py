"""Writes version_3/, as `python -m tests.released.make_version_3`, with the first release of that format.

Only saved filters have a format version 3. This one holds no pickle.
"""

from pathlib import Path

import numpy as np

import nsh_pymc as nsh
from tests.released.one_step_models import of_versions_2_and_3

FOLDER = Path(__file__).with_name("version_3")

previous, initial = {"x": "x_prev", "s": "s_prev"}, {"x": (2, 0.5), "s": [0.5, 0.5]}
tracker = nsh.Filter(of_versions_2_and_3(), previous, initial=initial, learn="slope", random_seed=1)
y = np.random.default_rng(0).normal(2 * np.sin(np.arange(50) / 5))
tracker.run({"y": y[:40]})
tracker.save(FOLDER / "filter.npz", include_model=False)
tracker.run({"y": y[40:]}).to_netcdf(FOLDER / "filter_result.nc")
