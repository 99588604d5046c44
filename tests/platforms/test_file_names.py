"""A store keeps each variable in a folder of its name, and not every disk takes every name."""

import numpy as np
import pytest
import xarray as xr

from nsh_pymc._store import Store

pytest.importorskip("zarr")


@pytest.mark.parametrize("names", [["sigma", "Sigma"], ["1|group", "part::x"], ["x" * 300]])
def test_names_are_kept_apart_or_refused_before_anything_is_written(tmp_path, names):
    dataset = xr.Dataset({name: ("draw", np.arange(3) + i) for i, name in enumerate(names)})
    try:
        store = Store(tmp_path / "run.zarr", "model", [], {}, 1, names)
    except ValueError as error:
        assert "Rename" in str(error) and any(repr(name) in str(error) for name in names)
        assert not any(tmp_path.iterdir())
        with pytest.raises(ValueError, match="Rename"):
            Store(tmp_path / "run.zarr", "model", [], {}, 1).write("constant_data", dataset)
        return
    with store:
        store.write("posterior", dataset)
        xr.testing.assert_equal(store.finish()["posterior"].to_dataset(), dataset)
