"""What a result holds, and that it follows the model and its data."""

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._model.density import Density
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._native.guard import Guard

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


def new_model():
    with pm.Model(coords={"site": ["p", "q"]}) as model:
        mu, sd = pm.Normal("mu", 0, 10, dims="site"), pm.HalfNormal("sd", pm.Data("spread", 2.0))
        pm.Normal("nothing", shape=(0, 2))
        pm.Deterministic("variance", sd**2)
        pm.Normal("y", mu, sd, observed=pm.Data("seen", np.array([[0.0, 1], [1, 2], [2, 3]] * 4)))
    return model


@pytest.fixture(scope="module")
def sampler():
    return nsh.compile(new_model())


def test_a_tree_is_what_xarray_would_build(sampler, tmp_path):
    tree = sampler.sample(100, **QUIET)
    rebuilt = xr.DataTree.from_dict({path: node.to_dataset() for path, node in tree.subtree_with_keys})
    xr.testing.assert_identical(tree, rebuilt)
    for node in tree.children.values():
        xr.testing.assertions._assert_internal_invariants(node.to_dataset(), True)
    assert tree["posterior"].parent is tree
    assert tree["posterior"]["mu"].sel(site="q", chain=3).dims == ("draw",)
    assert tree["posterior"]["nothing"].shape == (4, 100, 0, 2)
    tree.to_netcdf(tmp_path / "tree.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "tree.nc"), tree)


def test_results_are_writable_and_share_nothing(sampler):
    first = sampler.sample(100, **QUIET)
    kept = first.copy(deep=True)
    for node in first.children.values():
        node.attrs["mine"] = 1
        for coord in node.coords.values():
            coord.attrs["mine"] = 1
        for variable in node.data_vars.values():
            variable.values[...] = 0
    second = sampler.sample(100, **QUIET)
    xr.testing.assert_equal(second, kept)
    assert not any("mine" in v.attrs for node in second.subtree for v in (node, *node.coords.values()))


def test_labels_follow_arviz_settings(sampler):
    for origin in 1, 0:
        with az.rc_context({"data.index_origin": origin}):
            tree = sampler.sample(100, **QUIET)
        for group, dim in ("posterior", "chain"), ("sample_stats", "draw"), ("observed_data", "y_dim_0"):
            assert tree[group][dim][0] == origin


def test_data_changed_in_place_are_seen():
    sampler = nsh.compile(model := new_model())
    sampler.sample(100, **QUIET)
    model["seen"].get_value(borrow=True)[:] += 5
    tree = sampler.sample(**QUIET)
    assert tree["observed_data"]["y"].mean() == 6.5
    assert tree["posterior"]["mu"].mean(["chain", "draw"]).values == pytest.approx([6, 7], abs=0.05)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: pm.Normal("more", model["sd"], observed=1.0),
        lambda model: pm.Potential("tilt", model["sd"]),
        lambda model: pm.Deterministic("twice", 2 * model["sd"]),
        lambda model: pm.Normal("extra"),
        lambda model: model.set_initval(model["sd"], 3.0),
    ],
)
def test_a_model_that_has_changed_is_outdated(change):
    with new_model() as model:
        density = Density(model)
        assert not density.is_outdated()
        change(model)
    assert density.is_outdated()


def test_density_and_outputs_survive_pickling(call):
    outputs = Outputs(density := Density(new_model()), None)
    x, guard, version = np.array([1.0, 2, 0.5]), Guard(), density.data_version()
    outputs.read_data(x)
    expected = call(density.bind(guard, False).with_gradient, x, 3), call(outputs.native.bind(guard), x, 4)
    density, outputs = cloudpickle.loads(cloudpickle.dumps((density, outputs)))
    assert density.data_version() == version and not density.is_outdated()
    found = call(density.bind(guard, False).with_gradient, x, 3), call(outputs.native.bind(guard), x, 4)
    np.testing.assert_equal(found, expected)
    assert outputs.tree(found[1][1][None, None], {"n": 1}, {}, {})["posterior"]["sd"] == np.exp(0.5)


def test_initvals_in_every_form():
    density, rng = Density(model := new_model()), np.random.default_rng(0)
    for given in (
        {"sd": np.e},
        {"sd_log__": 1},
        {model["sd"]: pt.exp(1.0), "mu": None},
        {model.rvs_to_values[model["sd"]]: 1.0},
        {"sd": np.e, "sd_log__": 1.0, "variance": 5.0},
        np.array([{"sd": np.e}] * 2),
    ):
        x, left_open = density.starts(given, 2, rng)
        assert x == pytest.approx(np.array([[0, 0, 1]] * 2))
        assert left_open.tolist() == [[True, True, False]] * 2
    x, left_open = density.starts(({"mu": [3, 4]}, None, {"mu": "prior"}), 3, rng)
    assert x[:2, :2].tolist() == [[3, 4], [0, 0]] and x[2, :2].all() and left_open[1].all()
    for given, words in ({"typo": 1}, "typo"), ([None], "1 entries"), ([1, 2], "dict"):
        with pytest.raises(ValueError, match=words):
            density.starts(given, 2, rng)


def test_complex_deterministics_are_recorded():
    with pm.Model():
        pm.Deterministic("root", pm.Normal("w") * np.array([1j, 2 - 1j]))
        posterior = nsh.sample(100, **QUIET)["posterior"]
    assert posterior["root"].values == pytest.approx(posterior["w"].values[..., None] * [1j, 2 - 1j])


def test_what_cannot_be_recorded_is_refused_before_sampling():
    with pm.Model(coords={"site": ["p", "q", "r"]}):
        x = pm.Normal("x", dims="site")
        pm.Deterministic("gap", x[1:] - x[:-1], dims="site")
        with pytest.raises(ValueError, match="gap has length 2 along the dim 'site'"):
            nsh.sample(**QUIET)
    with pm.Model():
        pm.Normal("z", shape=0)
        with pytest.raises(ValueError, match="no free variables"):
            nsh.sample(**QUIET)


def test_a_model_with_labelled_tensors():
    with pm.Model(coords={"site": ["p", "q"], "row": range(4)}) as model:
        level, site = (
            pmd.Normal("level", 0, 100, dims="site"),
            pmd.Data("at", np.array([0, 1, 1, 0]), dims="row"),
        )
        mean = pmd.Deterministic("mean", level.isel(site=site))
        pmd.Normal("y", mean, 0.01, observed=pmd.as_xtensor(np.array([1.0, 2, 2, 1]), dims=("row",)))
    sampler = nsh.compile(model)
    means = sampler.sample(**QUIET)["posterior"]["mean"].mean(["chain", "draw"])
    assert means.values == pytest.approx([1, 2, 2, 1], abs=0.01)
    pm.set_data({"at": np.array([1, 2, 2, 1])}, model)
    with pytest.raises(IndexError, match="runs from 1 to 2"):
        sampler.sample(**QUIET)
