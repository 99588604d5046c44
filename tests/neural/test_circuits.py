"""Circuits of real-valued neurons against exact posteriors."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import nsh_pymc as nsh
from nsh_pymc import neural, theory

WORLD = {
    "observation_weights": np.array([[1.0, 0.5], [0.0, 2.0], [-1.0, 1.0]]),
    "observation_sd": 2.0,
    "dynamics": np.array([[0.9, 0.1], [0.0, 0.8]]),
    "process_covariance": np.array([[1.0, 0.3], [0.3, 0.5]]),
}
Y, PREVIOUS = [1.0, -1.0, 0.5], [0.5, -0.5]
TARGET = np.array([[1.0, 0.6, 0.5], [0.6, 0.5, 0.3], [0.5, 0.3, 0.6]])


def test_langevin_weights():
    circuit = neural.LangevinCircuit(**WORLD, step_size=0.3)
    assert_allclose(circuit.feedforward, [[0.01125, 0, -0.01125], [0.005625, 0.0225, 0.01125]])
    assert_allclose(circuit.recurrent, [[0.07737804878, -0.03855182927], [-0.03855182927, 0.16881859756]])
    assert_allclose(circuit.adaptation, [[0.0493902439, -0.02085365854], [-0.02963414634, 0.08451219512]])


def test_the_network_follows_its_weights_and_has_the_known_bias():
    circuit = neural.LangevinCircuit(**WORLD, step_size=0.3)
    x = circuit.run(Y, 400_000, initial=PREVIOUS, chains=1, random_seed=1)["posterior/x"].values[0, :, 0]
    drift = circuit.feedforward @ Y - x[:-1] @ circuit.recurrent.T + circuit.adaptation @ PREVIOUS
    assert_allclose(np.cov((np.diff(x, axis=0) - drift).T), 0.09 * np.eye(2), atol=1e-3)
    assert_allclose(x.mean(0), [0.366675555, -0.320978601], atol=0.025)
    assert_allclose(np.cov(x.T), [[0.679638, 0.149364], [0.149364, 0.325365]], rtol=0.05)


@pytest.mark.parametrize("exact", [False, True])
def test_the_summary_says_when_the_network_is_biased(exact):
    tree = neural.LangevinCircuit(**WORLD, step_size=0.7).run([Y, Y], 20, exact=exact, random_seed=1)
    assert (nsh.summary(tree)["notes"].str.contains("biased") != exact).all()
    assert nsh.estimate(tree)["x_mean"].sizes["time"] == 2


def test_a_masked_input_is_not_observed():
    circuit = neural.LangevinCircuit(**WORLD, step_size=0.3)
    masked = circuit.run(np.ma.masked_equal([[1, 999, 2]], 999), random_seed=1)
    xr.testing.assert_equal(masked, circuit.run([[1, np.nan, 2]], random_seed=1))


def test_a_stream_with_gaps_samples_each_exact_posterior():
    rng = np.random.default_rng(0)
    y = np.where(rng.random((3000, 3)) < 0.3, np.nan, 3 * rng.normal(size=(3000, 3)))
    circuit = neural.LangevinCircuit(**WORLD, step_size=0.7)
    last = circuit.run(y, 60, exact=True, chains=1, random_seed=1)["posterior/x"].values[0, -1]
    prior, z = np.linalg.inv(WORLD["process_covariance"]), []
    for row, before, after in zip(y[1:], last, last[1:], strict=False):
        w = WORLD["observation_weights"][~np.isnan(row)]
        precision = w.T @ w / 4 + prior
        mean = np.linalg.solve(precision, w.T @ row[~np.isnan(row)] / 4 + prior @ WORLD["dynamics"] @ before)
        z.append((after - mean) @ np.linalg.cholesky(precision))
    assert stats.kstest(np.ravel(z), "norm").pvalue > 0.01


@pytest.mark.parametrize("design", ["langevin", "hamiltonian", "optimised"])
def test_linear_circuits_cost_what_theory_says(design):
    budget, mean = [] if design == "langevin" else [10], [3.0, -1.0, 0.0]
    circuit = getattr(neural.LinearCircuit, design)(0.2, TARGET, *budget, target_mean=mean)
    x = circuit.sample(10, chains=20_000, random_seed=1)["posterior/x"].values[..., :3]
    z = (x - mean) / np.sqrt(TARGET.diagonal())
    errors = (z.mean(1) ** 2 + ((z**2).mean(1) - 1) ** 2 / 2).mean(1)
    cost = theory.circuit_cost(
        circuit.transition, circuit.noise, TARGET, 10, offset=circuit.offset, target_mean=mean
    )
    assert abs(errors.mean() - cost.total) < 4 * errors.std() / np.sqrt(len(errors))
    assert_allclose(np.cov(x[:, -1].T), TARGET, atol=0.12)
    assert cost.total < {"langevin": 2, "hamiltonian": 0.9, "optimised": 0.3}[design]


def test_a_linear_circuit_starts_where_told():
    tree = neural.LinearCircuit([[0, 1], [-1, 0]], 0, offset=[1, 0]).sample(2, chains=1, start=[2, 3])
    assert_array_equal(tree["posterior/x"][0], [[4, -2], [-1, -4]])


@pytest.mark.parametrize(("y", "sd", "scale"), [(0.5, 1, 1), (-3, 0.5, 0.2), (0.1, 1, 1e-3), (500, 0.1, 2)])
def test_one_sparse_neuron_draws_from_its_exact_law(y, sd, scale):
    x = neural.SparseCoding([[2.0]], sd, scale).sample([y], 5000, random_seed=1)["posterior/x"].values.ravel()
    grid = np.linspace(x.min() - 3 * x.std(), x.max() + 3 * x.std(), 20_001)
    log_density = -(((y - 2 * grid) / sd) ** 2) / 2 - np.abs(grid) / scale
    cdf = np.exp(log_density - log_density.max()).cumsum()
    assert stats.kstest(np.interp(x, grid, cdf / cdf[-1]), "uniform").pvalue > 0.005


def test_similar_features_explain_each_other_away():
    dictionary, y = np.array([[1.0, 0.8], [0.0, 0.6]]), [2.0, 0.7]
    grid = np.stack(np.meshgrid(*[np.linspace(-4, 6, 501)] * 2), -1).reshape(-1, 2)
    weights = np.exp(-(((y - grid @ dictionary.T) / 0.5) ** 2).sum(1) / 2 - np.abs(grid) @ [1, 2])
    tree = neural.SparseCoding(dictionary, 0.5, [1, 0.5]).sample(y, 20_000, random_seed=1)
    x = tree["posterior/x"].values.reshape(-1, 2)
    assert_allclose(x.mean(0), np.average(grid, 0, weights), atol=0.015)
    assert_allclose(np.cov(x.T), np.cov(grid.T, aweights=weights), atol=0.015)
    assert np.corrcoef(x.T)[0, 1] < -0.6


@pytest.mark.parametrize(
    "run",
    [
        lambda: neural.LangevinCircuit(1.0, 1.0, 0.9, 1.0, 0.5).run([1.0, 2.0], random_seed=3),
        lambda: neural.LinearCircuit(0.5, 1.0).sample(20, random_seed=3),
        lambda: neural.SparseCoding(np.eye(2), 1.0).sample([1, 2], 20, random_seed=3),
        lambda: neural.Hopfield([1, -1, 1], beta=1).recall([1, 0, 0], random_seed=3),
    ],
)
def test_results_repeat_and_survive_netcdf(run, tmp_path):
    run().to_netcdf(tmp_path / "draws.nc")
    saved = xr.load_datatree(tmp_path / "draws.nc")
    xr.testing.assert_equal(saved, run())
    assert saved.attrs["nsh_format_version"] >= 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: neural.LangevinCircuit(**WORLD, step_size=2).run(Y), "unstable"),
        (lambda: neural.LangevinCircuit(**WORLD, step_size=0.3).run([[1, 2]]), r"\(time, 3\)"),
        (lambda: neural.LangevinCircuit(np.ones((2, 3)), 1, np.eye(2), 1, 0.1), "3 x 3"),
        (lambda: neural.LinearCircuit.langevin(1.0, TARGET), "unstable"),
        (lambda: neural.LinearCircuit(1.0, 1.0).sample(), "no stationary law"),
        (lambda: neural.SparseCoding([[1, 0]], 1), "all zero"),
        (lambda: neural.SparseCoding(np.eye(2), 1).sample([1, 2, 3]), "observation"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
