"""A run can be watched, and stopped without loss."""

import _thread
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import rich

import nsh_pymc as nsh
from nsh_pymc._adaptation import cure
from nsh_pymc._native import progress
from nsh_pymc._native.jit import COMPILING
from nsh_pymc._native.threads import Workers

QUIET = {"random_seed": 1, "progressbar": False}


def text(renderable):
    with (console := rich.console.Console(width=200, force_jupyter=False)).capture() as captured:
        console.print(renderable)
    return captured.get()


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_each_phase_is_shown_with_its_counts(target, monkeypatch, capsys):
    lines, run = [], Workers.run

    def watched(self, jobs):
        results = run(self, jobs)
        lines.append(text(self.progress.render()))
        return results

    monkeypatch.setattr(Workers, "run", watched)
    monkeypatch.setattr("nsh_pymc._posterior.posterior._WORTH_A_THREAD", -1)
    target("funnel, 10 dimensions")[0].sample(reparametrize=None, random_seed=1)
    for phase in (
        "Finding the mass",
        "Warming up, window 1",
        "Sampling",
        "Cure 1: Warming up",
        "Cure 1: Sampling",
    ):
        assert any(phase in line and "evals/draw" in line and "divergences" in line for line in lines), phase
    shown = " ".join(capsys.readouterr().out.split())
    assert "The run was made again" in shown and "Looking for modes" not in shown


def test_a_first_call_says_that_it_compiles_kernels():
    COMPILING.set()
    try:
        assert "Compiling kernels" in text(progress.Progress("Sampling").render())
    finally:
        COMPILING.clear()


def test_a_notebook_needs_no_widgets(gaussian, monkeypatch):
    frames = []
    module = SimpleNamespace(display=lambda *_, **__: SimpleNamespace(update=frames.append))
    monkeypatch.setitem(sys.modules, "IPython.display", module)
    monkeypatch.setattr(rich.get_console(), "is_jupyter", True)
    monkeypatch.setattr(rich.get_console(), "print", lambda *_, **__: None)
    gaussian.sampler.sample(random_seed=1)
    assert "Sampling" in frames[-1]._repr_mimebundle_([], [])["text/html"]


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_returns_draws_of_every_chain(gaussian, ctrl_c, cores):
    with pytest.warns(nsh.SamplingWarning, match="interrupted: this result has 4 chains"):
        tree = gaussian.sampler.sample(10**6, step_size=0.002, leapfrog_steps=1000, cores=cores, **QUIET)
    x = tree["posterior"]["x"].values
    assert len(x) == 4 and 0 < x.shape[1] < 10**6 and tree["posterior"].attrs["interrupted"]
    assert (np.abs(x - gaussian.mean) < 7 * gaussian.sd).all()
    with pytest.warns(nsh.SamplingWarning, match="interrupted"):
        nsh.summary(tree)


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_ctrl_c_during_a_cure_returns_the_run_that_failed(target, monkeypatch):
    prolong = cure.prolong
    monkeypatch.setattr(cure, "prolong", lambda *given: (_thread.interrupt_main(), prolong(*given))[1])
    with pytest.warns(nsh.SamplingWarning, match="interrupted"):
        draws = target("funnel, 10 dimensions")[0].sample(reparametrize=None, **QUIET)["posterior"]
    assert draws["v"].shape == (4, 1000) and "not mixed" in draws.attrs["warnings"]
