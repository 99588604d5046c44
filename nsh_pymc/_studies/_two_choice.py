"""Three decoders read the same draws of a skewed posterior, and a subject acts on each one's mean.

A stimulus x has a standard normal prior. A neuron fires at a rate that grows as exp(x), and the subject sees
how many of a few time bins hold a spike. The choice is the sign of the estimated mean, as in the thesis's
Figure 6. There is one posterior for each count, so each is sampled at length and weighted by its probability.
"""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats

import nsh_pymc as nsh
from nsh_pymc._studies._drawing import GREY, legend
from nsh_pymc._studies._text import table

_BINS, _RATE = 8, 0.3  # The rate is in spikes a bin, at x = 0.
_COUNTS = np.arange(_BINS + 1)
_GRID = np.linspace(-6, 6, 600)  # It straddles 0, so that no point is a tie.
_DECODERS = {"mean": "plain average", "weighted": "thesis's weights", "gradient": "gradient decoder"}


def _spike_probability(x: Any) -> Any:
    return 1 - np.exp(-_RATE * np.exp(x))


def _estimates(budgets: np.ndarray, step_size: float, draws: int, rng: np.random.Generator) -> Any:
    """For each count, the means that each decoder reads from the poster's Langevin chain at each budget; and
    the mean that warm-up had found before any of those draws, with the evaluations that it took.
    """
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Binomial("spikes", _BINS, _spike_probability(x), observed=pm.Data("count", 0))
    sampler = nsh.compile(model)
    chain: Any = {"precondition": None, "step_size": step_size, "leapfrog_steps": 1, "decoder": "gradient"}
    for count in _COUNTS:
        pm.set_data({"count": count}, model=model)
        tree = sampler.sample(draws, n=int(budgets[-1]), cores=1, random_seed=rng, quiet=True, **chain)
        means = [[nsh.estimate(tree, n=int(n), decoder=k)["x_mean"].data for n in budgets] for k in _DECODERS]
        kept: Any = sampler._last
        decoder = kept.tuning.decoding.decoder
        yield means, decoder.centre[0] if decoder else np.nan, tree["posterior"].attrs["warmup_evals"]


def run(budgets: np.ndarray, step_size: float, draws: int, rng: np.random.Generator) -> xr.Dataset:
    joint = stats.binom.pmf(_COUNTS[:, None], _BINS, _spike_probability(_GRID)) * stats.norm.pdf(_GRID)
    joint /= joint.sum()
    share, positive, negative = joint.sum(1), joint @ (_GRID > 0), joint @ (_GRID < 0)
    means = joint @ _GRID / share
    variances = joint @ _GRID**2 / share - means**2
    errors, says_positive = [], []
    estimates, warmup_means, warmup_evals = zip(*_estimates(budgets, step_size, draws, rng), strict=True)
    for mean, found in zip(means, estimates, strict=True):
        errors.append([[np.mean((windows - mean) ** 2) for windows in row] for row in found])
        says_positive.append([[np.mean(windows > 0) for windows in row] for row in found])
    dims = ("decoder", "budget")
    variables = {
        "squared_error": (dims, np.tensordot(share / variances, errors, 1)),
        "wrong_choices": (dims, positive.sum() + np.tensordot(negative - positive, says_positive, 1)),
        "ideal_wrong_choices": np.where(means > 0, negative, positive).sum(),
        "warmup_squared_error": share / variances @ (warmup_means - means) ** 2,
        "warmup_wrong_choices": np.where(np.array(warmup_means) > 0, negative, positive).sum(),
        "warmup_evals": share @ warmup_evals,
        "task_posterior": (("count", "stimulus"), joint / share[:, None] / np.diff(_GRID)[0]),
    }
    coords = {"decoder": list(_DECODERS), "budget": budgets, "count": _COUNTS, "stimulus": _GRID}
    return xr.Dataset(variables, coords)


def draw(dataset: xr.Dataset, posteriors: Any, errors: Any, choices: Any) -> None:
    for count, line in (0, "-"), (_BINS // 2, "--"), (_BINS, ":"):
        label = f"spikes in {count} of {_BINS} bins"
        posteriors.plot(dataset["stimulus"], dataset["task_posterior"].loc[count], "k" + line, label=label)
    posteriors.set(xlabel="stimulus", ylabel="posterior density", title="The two-choice task", xlim=(-4, 4))
    legend(posteriors, 0.3)
    n = dataset["budget"].values
    for (decoder, label), marker in zip(_DECODERS.items(), "ox^", strict=True):
        label += ", after warm-up" * (decoder == "gradient")
        errors.loglog(n, dataset["squared_error"].loc[decoder], marker=marker, label=label)
        choices.semilogx(n, 100 * dataset["wrong_choices"].loc[decoder], marker=marker, label=label)
    errors.plot(n, 1 / n, "--", color=GREY, label="independent draws")
    choices.axhline(100 * dataset["ideal_wrong_choices"].item(), ls="--", color=GREY, label="exact posterior")
    if "warmup_evals" in dataset:  # Earlier releases did not record it.
        style = {"ls": ":", "lw": 2, "color": "black"}
        label = f"warm-up alone, {dataset['warmup_evals']:,.0f} evaluations"
        errors.axhline(dataset["warmup_squared_error"], label=label, **style)
        choices.axhline(100 * dataset["warmup_wrong_choices"], label="warm-up alone", **style)
    errors.set(ylabel="squared error over posterior variance", title="Error of the mean")
    choices.set(ylabel="wrong choices, %", title="Is the stimulus positive?")
    for ax in errors, choices:
        ax.set_xlabel("budget n (draws)")
        ax.set_xticks(n, map(str, n))
        ax.minorticks_off()
    legend(errors, 0.55, loc="upper right")
    legend(choices)


def tables(dataset: xr.Dataset) -> str:
    cells = (dataset[name].values.T for name in ("squared_error", "wrong_choices"))
    rows = [
        [n, *map("{:.2g} ({:.2%})".format, errors, wrong)]
        for n, errors, wrong in zip(dataset["budget"].values, *cells, strict=True)
    ]
    if "warmup_evals" in dataset:
        alone = f"{dataset['warmup_squared_error']:.2g} ({dataset['warmup_wrong_choices']:.2%})"
        rows.insert(0, [f"0: warm-up alone, {dataset['warmup_evals']:,.0f} evaluations", "", "", alone])
    return (
        "The two-choice task: the mean's squared error over the posterior variance (wrong choices). With the "
        f"exact posterior mean, {dataset['ideal_wrong_choices'].item():.2%} are wrong.\n\n"
        + table(["n", *_DECODERS.values()], rows)
    )
