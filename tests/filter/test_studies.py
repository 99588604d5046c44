"""The poster's dynamic results, and a user's own model and series."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from nsh_pymc._studies import _series, changing_input, learning, tracking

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


@pytest.fixture
def own(tmp_path):
    """Settings for the example model on a series with the given bytes."""

    def settings(content, **changes):
        (tmp_path / "series.csv").write_bytes(content)
        files = {"model": str(ROOT / "config/local_level.py"), "data": str(tmp_path / "series.csv")}
        return defaults("tracking") | files | changes

    return settings


def test_a_users_series_is_tracked_and_scored(own):
    content = b"time,gauge,level\n10,1000,1010\n20,,1020\n30,1100,1030\n"
    dataset = tracking.run(
        **own(content, columns={"flow": ["gauge"]}, initial={"level": {"mean": 0, "sd": 1e5}})
    )
    level = dataset.sel(element="level")
    assert level["time"].values.tolist() == [10, 20, 30]
    np.testing.assert_allclose(level["mean"][:2], 1000, rtol=1e-4)
    np.testing.assert_allclose(level["sd"][:2], [123, np.hypot(123, 38)], rtol=1e-4)
    assert f"{np.mean((level['mean'].data - [1010, 1020, 1030]) ** 2) ** 0.5:.4g}" in tracking.tables(dataset)
    assert tracking.plot(dataset).axes[0].get_ylabel() == "level"


@pytest.mark.parametrize(
    "content",
    [
        b"flow\n1\n\n3\n\n\n",
        b"\xef\xbb\xbfflow\r\n1.0\r\nNaN\r\n3e0",
        b'note, "flow"\na, 1 \nb, NA\n"c, d",3\n,\n',
        b"time,flow,\n1,1,\n2,,\n3,3,\n",
    ],
)
def test_a_series_reads_the_same_however_it_was_saved(own, content):
    path = own(content)["data"]
    np.testing.assert_array_equal(
        _series.arrays(path, _series.read(path), {"flow": ()}, {})["flow"], [1, np.nan, 3]
    )


def test_a_vectors_columns_go_by_their_numbers():
    assert _series.columns_of("y", ["y_10", "y_2", "y_prev", "y_1"]) == ["y_1", "y_2", "y_10"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"time;flow\n1;2\n", "no column for the observation flow"),
        (b'flow\n1\n"2,5"\n', "line 3: flow is '2,5'"),
        (b"flow\n1,5\n2,5\n", "commas between its columns"),
        (b"flow,flow\n1,2\n", "2 columns called 'flow'"),
        (b"time,flow\n2,1\n1,1\n", "line 3: time does not increase"),
        (b"time,flow\n1,1\n\n2,1\n", "line 3 is empty"),
        (b"flow\n", "a row for each time step"),
        ("flow\n1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_series_is_explained(own, content, message):
    with pytest.raises(ValueError, match=message):
        tracking.check(own(content))
