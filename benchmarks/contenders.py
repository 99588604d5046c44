"""Samplers to compare. Each compiles a model, and returns a function of (draws, seed) that is then timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import pymc as pm
import xarray as xr

import nsh_pymc as nsh

CHAINS, CORES = 4, 2
Run = Callable[[int, int], xr.DataTree]


def compiled(model: pm.Model, cores: int = CORES, rewrites: bool = True, **settings: Any) -> Run:
    sampler = nsh.compile(model, rewrites=rewrites)
    sample = partial(sampler.sample, chains=CHAINS, cores=cores, progressbar=False, **settings)
    return lambda draws, seed: sample(draws, random_seed=seed)


def in_pymc(step_class: type, model: pm.Model) -> Run:
    options = {"chains": CHAINS, "cores": CORES, "progressbar": False, "compute_convergence_checks": False}
    sample = partial(pm.sample, model=model, **options)
    if step_class is not pm.NUTS:
        step = step_class(model=model)
        return lambda draws, seed: sample(draws, step=step, random_seed=seed)
    # PyMC's default initialisation, made here so that its compilation is not timed.
    starts, step = pm.init_nuts(model=model, chains=CHAINS, random_seed=0, progressbar=False)
    return lambda draws, seed: sample(draws, step=step, initvals=starts, random_seed=seed)


def nutpie(adaptation: str, model: pm.Model, cores: int = CORES) -> Run:
    import nutpie

    options = {"chains": CHAINS, "cores": cores, "progress_bar": False, "save_warmup": False}
    sample = partial(nutpie.sample, nutpie.compile_pymc_model(model), adaptation=adaptation, **options)
    return lambda draws, seed: sample(draws=draws, seed=seed)


@numba.njit
def _expand(function: Any, x: np.ndarray, out: np.ndarray, data: np.ndarray) -> None:
    for row in range(len(x)):
        function(x.shape[1], out.shape[1], x[row].ctypes, out[row].ctypes, data.ctypes)


def walnutpie(model: pm.Model) -> Run:
    """It has no PyMC front end, so it gets nutpie's compiled density and starts. It runs a thread a chain."""
    import nutpie
    from walnutpie import logp_cfunc_type, walnuts_pyfunc

    built = nutpie.compile_pymc_model(model)
    data = built.user_data.reshape(1).view(np.uint8)
    density = logp_cfunc_type(built.compiled_logp_func.address), data.ctypes.data

    def run(draws: int, seed: int) -> xr.DataTree:
        starts = np.array([built.initial_point_func(seed * CHAINS + chain) for chain in range(CHAINS)])
        lengths = {"min_sampling_iter": draws, "max_sampling_iter": draws}
        x = np.vstack(walnuts_pyfunc(density, inits=starts, num_chains=CHAINS, seed=seed, **lengths))
        _expand(built.compiled_expand_func.ctypes, x, out := np.empty((len(x), built.n_expanded)), data)
        posterior = {
            name: (("chain", "draw", f"{name}_element"), out[:, part].reshape(CHAINS, draws, -1))
            for name, part, _ in zip(*built.shape_info, strict=True)
        }
        return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})

    return run


def mala(model: pm.Model) -> Run:
    """BlackJAX has no warm-up for MALA, so it gets one free: the mean and covariance of one of our runs."""
    import blackjax
    import jax
    from pymc.sampling.jax import get_jaxified_graph

    jax.config.update("jax_enable_x64", True)
    names = [variable.name for variable in model.value_vars]
    given = nsh.sample(model=model, var_names=names, random_seed=0, progressbar=False)["posterior"]
    columns = [given[name].values.reshape(4000, -1) for name in names]
    x, ends = np.hstack(columns), np.cumsum([column.shape[1] for column in columns])
    mean, root = x.mean(0), np.linalg.cholesky(np.cov(x.T))
    shown = [variable for variable in model.unobserved_value_vars if not variable.name.endswith("__")]
    logp, expand = (get_jaxified_graph(model.value_vars, outputs) for outputs in ([model.logp()], shown))

    def values(z: Any) -> list[Any]:
        parts = jax.numpy.split(mean + root @ z, ends[:-1])
        return [part.reshape(given[name].shape[2:]) for part, name in zip(parts, names, strict=True)]

    # Roberts and Rosenthal's optimal scale for a Gaussian.
    kernel = blackjax.mala(lambda z: logp(*values(z))[0], 1.65**2 / 2 / len(mean) ** (1 / 3))

    def chain(key: Any, start: Any, draws: int) -> Any:
        def step(state: Any, key: Any) -> tuple[Any, Any]:
            state = kernel.step(key, state)[0]
            return state, expand(*values(state.position))

        return jax.lax.scan(step, kernel.init(start), jax.random.split(key, draws))[1]

    chains = jax.jit(jax.vmap(chain, (0, 0, None)), static_argnums=2)
    starts = np.linalg.solve(root, (x[::1000] - mean).T).T

    def run(draws: int, seed: int) -> xr.DataTree:
        arrays = chains(jax.random.split(jax.random.key(seed), CHAINS), starts, draws)
        posterior = {
            v.name: (("chain", "draw", f"{v.name}_element"), np.asarray(a).reshape(CHAINS, draws, -1))
            for v, a in zip(shown, arrays, strict=True)
        }
        return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})

    return run


CONTENDERS: dict[str, Callable[[pm.Model], Run]] = {
    "compiled": compiled,
    "compiled, no rewrites": partial(compiled, rewrites=False),
    "nutpie diag": partial(nutpie, "diag"),
    "nutpie low_rank": partial(nutpie, "low_rank"),
    "walnutpie": walnutpie,
    "BlackJAX MALA": mala,
    "LinearGaussian step": partial(in_pymc, nsh.LinearGaussian),
    "Langevin step": partial(in_pymc, nsh.Langevin),
    "PyMC NUTS": partial(in_pymc, pm.NUTS),
}
