"""A user's own model and series."""

import re

import numpy as np
import pytest
import xarray as xr

from nsh_pymc._pipeline.config import load
from nsh_pymc._studies import _series, tracking


@pytest.fixture
def own(tmp_path):
    """Settings for the example model on a series with the given bytes."""

    def settings(content, **changes):
        (tmp_path / "series.csv").write_bytes(content)
        entry = {"data": str(tmp_path / "series.csv"), **changes}
        return load([], {"all_studies": False, "studies": {"tracking": entry}})["tracking"].settings

    return settings


@pytest.fixture
def read(tmp_path):
    """The series in the given bytes, for a model that observes flow and takes the input rain."""

    def series(content, shapes=None, **options):
        (tmp_path / "series.csv").write_bytes(content)
        layout = {"columns": {}, "separator": None, "decimal": None, "date_format": None} | options
        return _series.read(tmp_path / "series.csv", shapes or {"flow": (), "rain": ()}, ["flow"], **layout)

    return series


def test_a_users_series_is_tracked_and_scored(own, tmp_path):
    content = b"Day;Gauge;Level;note\n2024-01-30;1000;1010;a\n2024-01-31;;1020;b\n2024-02-01;1100;1030;c"
    keys = {"columns": {"flow": "gauge", "time": "day"}, "initial": {"level": {"mean": 0, "sd": 1e5}}}
    tracking.run(**own(content, **keys)).to_netcdf(tmp_path / "saved.nc", engine="h5netcdf")
    dataset = xr.load_dataset(tmp_path / "saved.nc")
    level, tables = dataset.sel(element="level"), tracking.tables(dataset)
    assert level["time"].dt.day.values.tolist() == [30, 31, 1]
    np.testing.assert_allclose(level["mean"][:2], 1000, rtol=1e-4)
    np.testing.assert_allclose(level["sd"][:2], [123, np.hypot(123, 38)], rtol=1e-4)
    assert f"{np.mean((level['mean'].data - [1010, 1020, 1030]) ** 2) ** 0.5:.4g}" in tables
    assert "Columns that were not used: note." in tables
    assert [ax.get_ylabel() for ax in tracking.plot(dataset).axes] == ["observed", "level"]
    released = dataset[["mean", "sd", "truth", "is_learned", "n_evals", "acceptance_rate"]]
    assert tracking.plot(released).axes[0].get_ylabel() == "level"
    assert "evidence" not in tracking.tables(released)


def test_smoothing_and_the_baseline_are_scored(own):
    rng = np.random.default_rng(0)
    level = 1120 + rng.normal(0, 38, 300).cumsum()
    rows = "".join(f"{seen},{true}\n" for seen, true in zip(rng.normal(level, 123), level, strict=True))
    dataset = tracking.run(
        **own(f"flow,level\n{rows}".encode(), smooth=True, components=2, learn=["gauge_sd"])
    )
    level = dataset.sel(element="level")
    errors = [abs(level[f"{k}mean"] - level["truth"]).median() for k in ("smoothed_", "", "baseline_")]
    assert errors == sorted(errors)
    assert dataset["log_evidence"].sum() > dataset["baseline_log_evidence"].sum() + 20
    tables = tracking.tables(dataset)
    assert all(f"{error:.4g}" in tables for error in errors) and "coverage of 90%" in tables
    assert [ax.get_ylabel() for ax in tracking.plot(dataset).axes] == ["observed", "level", "gauge_sd"]


def test_trials_are_fitted_and_the_last_are_held_out(own):
    rng = np.random.default_rng(0)
    flow = rng.normal(1120 + rng.normal(0, 38, (10, 40)).cumsum(axis=1), 60)
    flow[8:] += rng.normal(0, 200, (2, 40))  # These would spoil the fit.
    rows = "".join(f"run {k},{t},{flow[k, t]}\n" for k, t in np.ndindex(flow.shape))
    keys = {"trials": "run", "held_out": 0.2, "fit": True, "learn": ["gauge_sd"], "baseline": False}
    dataset = tracking.run(**own(f"Run,time,flow\n{rows}".encode(), **keys))
    fitted = dataset.sel(element="gauge_sd")
    assert np.ptp(fitted["mean"].data) == 0 and abs(fitted["mean"][0] - 60) < 4 * fitted["sd"][0] < 20
    np.testing.assert_array_equal(dataset["held_out"], dataset["trial"] >= 8)
    np.testing.assert_allclose(
        dataset["sd"].sel(element="level")[::40], dataset["sd"].sel(element="level")[0]
    )
    assert f"80 steps held out | {dataset['log_evidence'][320:].sum():,.1f}" in tracking.tables(dataset)
    assert "new trial" in tracking.plot(dataset).axes[1].get_legend_handles_labels()[1]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (b"flow,note\n,a\n,b", {}, "no observation in the column flow"),
        (b"flow\n1\ninf", {}, "line 3: flow is infinite"),
        (b"flow,run\n1,a\n2,b\n3,a", {"trials": "run"}, "line 4: run is 'a'"),
        (b"flow\n1\n2", {"trials": "run"}, "0 columns called 'run'"),
        (b"flow\n1\n2", {"fit": True}, "nothing to fit"),
        (b"flow\n1\n2", {"held_out": 0.9}, "none of .* for training"),
    ],
)
def test_what_cannot_be_tracked_is_named_before_any_job(own, content, keys, message):
    with pytest.raises(ValueError, match=message):
        tracking.check(own(content, **keys))


def test_an_angle_is_scored_and_drawn_on_the_circle(own, tmp_path):
    (tmp_path / "ring.py").write_text(
        "import pymc as pm\n"
        "def build_model():\n"
        "    with pm.Model() as model:\n"
        "        x = pm.VonMises('x', pm.Data('x_prev', 0.0), 20)\n"
        "        pm.VonMises('seen', x, 200.1, observed=pm.Data('y', 0.0))\n"  # PyMC 6.3 overflows on 200.
        "    return model\n"
    )
    rows = "".join(f"{np.angle(np.exp(1j * angle))},{angle}\n" for angle in 0.1 * np.arange(100))
    dataset = tracking.run(**own(f"y,x\n{rows}".encode(), model=str(tmp_path / "ring.py"), baseline=False))
    assert float(re.findall(r"filtered *\| *([\d.e-]+)", tracking.tables(dataset))[0]) < 0.05
    for line in tracking.plot(dataset).axes[1].lines:
        assert np.nanmax(np.abs(np.diff(line.get_ydata()))) < 0.2


def test_a_discrete_state_is_tracked(own, tmp_path):
    (tmp_path / "switch.py").write_text(
        "import pymc as pm\n"
        "def build_model():\n"
        "    with pm.Model() as model:\n"
        "        wet = pm.Bernoulli('wet', 0.1 + 0.8 * pm.Data('wet_prev', 0))\n"
        "        pm.Normal('gauge', 10 * wet, 1, observed=pm.Data('flow', 0.0))\n"
        "    return model\n"
    )
    keys = {"model": str(tmp_path / "switch.py"), "initial": {"wet": [0.5, 0.5]}}
    dataset = tracking.run(**own(b"flow,wet\n0,0\n10,1\n,1\n", **keys))
    np.testing.assert_allclose(dataset["mean"][0], [0, 1, 0.9], atol=1e-9)
    assert tracking.plot(dataset).axes and "baseline" in tracking.tables(dataset)


def test_the_files_that_a_model_reads_are_inputs(tmp_path):
    (curves := tmp_path / "curves.npy").touch()
    assert str(curves) in load([], {"studies": {"tracking": {"files": str(curves)}}})["tracking"].files


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"flow\n1.5\n\n3\n\n\n", {}),
        (b"\xef\xbb\xbfFLOW\r\n1.50\r\nNaN\r\n3e0", {}),
        (b'note, "flow"\na, 1.5 \nb, NA\n"c, d",3\n,\n', {}),
        (b"time,flow,\n1,1.5,\n2,,\n3,3,\n", {}),
        (b"Time;Flow;note\n0,5;1,5;a.b\n1;;c, d\n2;3;e\n", {}),
        (b"time;flow\n1;1.5\n2;\n3;3\n", {}),
        (b"time\tflow\n1\t1,5\n2\t\n3\t3\n", {}),
        (b'time,flow\n1,"1,5"\n2,\n3,3\n', {}),
        (b'time,flow\n1,"1,500"\n2,\n3,3\n', {"decimal": ",", "separator": ","}),
        (b"flow\n1,5\n\n3\n", {"decimal": ","}),
    ],
)
def test_a_series_reads_the_same_however_it_was_saved(read, content, options):
    np.testing.assert_array_equal(read(content, **options).arrays["flow"], [1.5, np.nan, 3])


def test_columns_go_by_their_numbers_and_by_case_only_where_it_matters(read):
    shapes = {"flow": (3,), "rain": (), "t": (), "T": ()}
    series = read(b"Flow_10,Flow_2,flow_prev,Flow_1,Rain,T\n10,2,0,1,5,7\n", shapes)
    assert {k: v.tolist() for k, v in series.arrays.items()} == {"flow": [[1, 2, 10]], "rain": [5], "T": [7]}
    assert series.unused == ["flow_prev"]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2024-02-01", "2024-02-13", {}),
        ("2024-02-01T01:00+01:00", "2024-02-13T00:00Z", {}),
        ("01.02.2024", "13.02.2024", {}),
        ("2/1/2024", "2/13/2024", {}),
        ("1 Feb 2024", "13 Feb 2024", {}),
        ("010224", "130224", {"date_format": "%d%m%y"}),
    ],
)
def test_dates_label_the_steps(read, first, second, options):
    time = read(f"Date,flow\n{first},1\n{second},2\n".encode(), **options).time
    np.testing.assert_array_equal(time, np.array(["2024-02-01", "2024-02-13"], "datetime64"))


def test_other_labels_count_the_steps(read):
    assert read(b"time,flow\n0:00:59,1\n0:01:00.5,2\n").time.tolist() == [59, 60.5]
    for content in b"time,flow\nearly,1\nlate,2\n", b"date,flow\n2024-01-01,1\n2024-01-01,2\n":
        series = read(content)
        assert (series.time.tolist(), len(series.unused)) == ([0, 1], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"time,level\n1,2\n", "no column for the observation flow"),
        (b"River,,\n,,\ntime,flow,note\n1,2,a\n", "header must be on line 1"),
        (b"River\ntime,flow\n1,2\n", "header must be on line 1"),
        (b'flow\n1.5\n"2,5"\n', "line 3: flow is '2,5'"),
        (b"time;flow\n1;2,5\n2;1.234\n", "line 3: flow is '1.234'"),
        (b"time;flow\n1;963\n2;1.234\n", "line 3: in flow, '1.234' may have a decimal mark or one for"),
        (b"flow\n1,5\n2,5\n", "set `separator` or `decimal`"),
        (b"flow,flow\n1,2\n", "2 columns called 'flow'"),
        (b"Time,flow\n2,1\n1,1\n", "line 3: time does not increase"),
        (b"time,flow\n3,1\n,2\n1,3\n", "line 4: time does not increase"),
        (b"time,flow\n2024-01-03,1\n2024-01-02,1\n", "line 3: time does not increase"),
        (b"time,flow\n1,1\n,2\n", "line 3 has no time"),
        (b"time,flow\n1,1\nall,2\n", "line 3: time is 'all'"),
        (b"time,flow\n01/02/2024,1\n02/02/2024,2\n", "line 2: '01/02/2024' may have the day or the month"),
        (b"site,flow\na,1\nb,2\nTotal,3\n", "line 4: 'Total' is not a time step"),
        (b"time,flow\n1,1\n\n2,1\n", "line 3 is empty"),
        (b"flow\n", "a row for each time step"),
        ("flow\n1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_series_is_explained(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
