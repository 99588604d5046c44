"""From spike times to a decoder."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest

from nsh_pymc.neural import bin_spikes, fit_tuning_curves


def test_binning_matches_a_histogram():
    rng, edges = np.random.default_rng(0), np.arange(0, 10.1, 0.5)
    times, units = rng.uniform(-1, 11, 500), rng.choice(["b", "a", "c"], 500)
    wanted = np.column_stack([np.histogram(times[units == unit], edges)[0] for unit in "abc"])
    np.testing.assert_array_equal(bin_spikes(times, units, edges), wanted)
    chosen = bin_spikes(times, units, edges, labels=["c", "silent"])
    np.testing.assert_array_equal(chosen, np.column_stack([wanted[:, 2], np.zeros(20)]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bin_spikes([1, 2], [0], [0, 3]), "one entry for each spike"),
        (lambda: bin_spikes([1, np.nan], [0, 0], [0, 3]), "Spike 1 has no time"),
        (lambda: bin_spikes([1], [0], [3, 0]), "increasing"),
        (lambda: bin_spikes([1500], [0], [0, 3]), "units of time"),
        (lambda: fit_tuning_curves(np.arange(4), np.ones((3, 2))), "must have shape"),
        (lambda: fit_tuning_curves(np.ones(3), np.ones((3, 2))), "must vary"),
        (lambda: fit_tuning_curves(np.arange(3), np.ones((3, 2)), width=1e-9), "too many knots"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_curve_is_recovered_despite_gaps_and_stays_positive():
    rng, grid = np.random.default_rng(0), np.linspace(1, 9, 50)
    x = rng.uniform(0, 10, 20_000)
    counts = rng.poisson(np.column_stack([2 + np.sin(x), 0 * x])).astype(float)
    x[::7], counts[::5, 0] = np.nan, np.nan
    curves = fit_tuning_curves(x, counts, width=0.2)
    np.testing.assert_allclose(curves.rates(grid)[:, 0], 2 + np.sin(grid), atol=0.15)
    assert (curves.rates([-1e6, 5, 1e6]) > 0).all()


def test_a_simulated_recording_is_decoded_in_two_dimensions(track):
    rng, t = np.random.default_rng(0), np.arange(6000)
    x, centres = 20 * np.column_stack([np.sin(t / 23), np.sin(t / 37)]), rng.uniform(-22, 22, (40, 2))
    counts = rng.poisson(1.5 * np.exp(-((x[:, None] - centres) ** 2).sum(axis=-1) / 72))
    curves = fit_tuning_curves(x[:5000], counts[:5000])
    with pm.Model() as model:
        position = pm.Normal("x", pm.Data("x_prev", x[4999]), 1.5)
        pm.Potential("walls", -(pm.math.maximum(abs(position) - 20, 0) ** 2))
        pm.Poisson("spikes", curves.rates(position), observed=pm.Data("y", counts[0]))
    mean, _ = track(model, counts[5000:])
    assert np.median(np.linalg.norm(mean - x[5000:], axis=1)) < 2.5


def test_spike_trains_are_binned_in_their_order_with_silent_units():
    trains, edges = [[0.1, 0.2, 1.5], [], np.array([1.9])], [0, 1, 2]
    wanted = np.array([[2, 0, 0], [1, 0, 1]])
    group = {k: SimpleNamespace(t=np.array(train)) for k, train in zip((7, 3, 5), trains, strict=True)}
    np.testing.assert_array_equal(bin_spikes(trains, edges), wanted)
    np.testing.assert_array_equal(bin_spikes(group, edges=edges), wanted)
    np.testing.assert_array_equal(bin_spikes(group, edges, labels=[5, 7]), wanted[:, [2, 0]])
    with pytest.raises(ValueError, match="for each unit"):
        bin_spikes([0.1, 0.2], edges)


def test_masked_positions_and_counts_are_left_out():
    x, counts = np.arange(20.0), np.arange(40.0).reshape(20, 2)
    masked = fit_tuning_curves(np.ma.masked_equal(x, 19), [np.ma.masked_equal(row, 7) for row in counts])
    x[19], counts[3, 1] = np.nan, np.nan
    np.testing.assert_array_equal(masked.table, fit_tuning_curves(x, counts).table)
