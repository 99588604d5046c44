"""Draws that are not plain, healthy floats."""

import numpy as np
import pytest
import xarray as xr

import nsh_pymc as nsh

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")


def tree(**arrays):
    draws = {name: (("chain", "draw", f"{name}_dim")[: x.ndim], x) for name, x in arrays.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    ("x", "keywords", "column", "reason"),
    [
        (noise(64, 3), {}, "r_hat", "R-hat needs 4 draws"),
        (noise(1, 200), {}, "r_hat", "one chain"),
        (noise(1, 1), {}, "cost", "a single draw"),
        (noise(200, 1), {}, "lag1", "one draw a chain"),
        (noise(2, 20), {}, "autocorr_time", "under 100 draws"),
        (noise(2, 20), {"n": 50}, "cost", "n = 50 is beyond the chain"),
        (noise(4, 50) + 5 * np.arange(4)[:, None], {}, "autocorr_time", "correlation die"),
        (np.ones((2, 50)), {}, "cost", "every draw is the same"),
        (np.where(noise(2, 50) > 1, np.nan, 1), {}, "mean", "not finite"),
        (np.where(noise(2, 50) > 1, np.inf, 1), {}, "sd", "not finite"),
        (1e200 * noise(2, 200), {}, "cost", "too extreme"),
        (noise(2, 200) > 0, {"kind": "mc_diagnostics"}, "min_ss", "too few values"),
    ],
)
def test_every_nan_has_its_reason(x, keywords, column, reason):
    row = nsh.summary(tree(x=x), **keywords).loc["x"]
    assert np.isnan(row[column])
    assert reason in row["notes"]


def test_a_row_does_not_depend_on_its_neighbours():
    """Seventy elements of this length take two blocks."""
    x = noise(2, 1400, 70)
    x[..., 1], x[0, 0, 2], x[..., 3] = 1, np.nan, x[..., 3].cumsum(1)
    together = nsh.summary(tree(x=x), n=100, kind="diagnostics").drop(columns="notes")
    for i in 0, 3, 69:
        alone = nsh.summary(tree(x=x[..., i]), n=100, kind="diagnostics").drop(columns="notes")
        np.testing.assert_allclose(together.iloc[i], alone.iloc[0], atol=1e-12)


def test_variables_of_every_type():
    x = noise(2, 400, 2)
    z, flag, count = x[..., 0] + 3j * x[..., 1], x[..., 0] > 0, (50 * x[..., 1]).clip(-99, 99).astype("int8")
    result = tree(empty=x[..., :0], z=z, flag=flag, count=count, word=flag.astype(str))
    table = nsh.summary(result, n=5, moments={"z": (0j, [1, 3])})
    assert table.index.to_list() == ["z[real]", "z[imag]", "flag", "count"]
    assert table["sd"].to_list() == pytest.approx([v.std(ddof=1) for v in (z.real, z.imag, flag, count)])
    assert table["relative_cost"].to_list() == pytest.approx([1] * 4, abs=0.25)
    means = nsh.estimate(result, n=1)["z_mean"]
    assert means.sel(complex_part="imag").values == pytest.approx(z.imag)
    cost, *_, independent = nsh.plot_cost(result).axes[0].lines
    assert cost.get_ydata()[0] == pytest.approx(independent.get_ydata()[0], rel=0.05)
    assert nsh.plot_weights(result, n=5).axes[0].lines[0].get_ydata() == pytest.approx([0.2] * 5, abs=0.03)
    for function in nsh.summary, nsh.plot_cost, nsh.plot_weights, nsh.estimate:
        with pytest.raises(ValueError, match="empty"):
            function(result, var_names=["empty"])


def test_plots_leave_out_what_has_no_cost():
    x = noise(2, 300).cumsum(1)
    odd = {"same": np.ones_like(x), "infinite": np.where(x > 0, np.inf, x)}
    for plot in nsh.plot_cost, lambda result: nsh.plot_weights(result, n=4):
        lines = (plot(result).axes[0].lines for result in (tree(x=x), tree(x=x, **odd)))
        for alone, together in zip(*lines, strict=True):
            np.testing.assert_allclose(together.get_ydata(), alone.get_ydata())
    assert "constant" in nsh.plot_cost(tree(**odd)).axes[0].texts[0].get_text()
