"""The choices that warm-up, tuning and cures make, each with its reason.

A field that is a bool is a rule, which `benchmarks.ablation` switches off to see what misses it. Constants
that belong to one numerical method, such as a line search's, stay beside that method. None of this is public.
"""

from dataclasses import dataclass, fields, replace
from typing import Self


@dataclass(frozen=True)
class ModeOptions:
    """How modes are sought, and what counts as one."""

    evaluations: int = 1000
    """That one round of L-BFGS runs may spend. The rest of an easy warm-up costs about as much."""
    valley: float = 1.0
    """Two points are in separate modes if the log density between them falls this far below its chord. Two
    equal Gaussians do that when they are nearly 4 sds apart, beyond which one fit serves them badly."""
    negligible: float = 8.0
    """In nats. A mode or a chain whose log mass is this far below the largest holds under a thousandth, and
    is ignored. Nor does a chain cross a valley that is this far below its own draws."""
    most: int = 12
    """That chains jump between. Each costs every evaluation an affine map, and dilutes the jumps."""
    prior_starts: bool = True
    """Start runs at draws of the prior, which land in a prior's own narrow modes."""
    screening: bool = True
    """Start runs at the best of many cheap points around the known modes, to find narrow ones between."""
    slabs: bool = True
    """Look for a wide component under a mode, from the curvature at points that the mode does not explain."""
    rounding_spikes: bool = True
    """Take no point for a mode, and start no chain there, if its density is an artefact of rounding."""
    separation: bool = True
    """Give a component to each group of chains that settle apart, where no optimiser finds the modes."""


@dataclass(frozen=True)
class WarmupOptions:
    """How long the warm-up's chains run, and what is made of their draws."""

    windows: tuple[float, ...] = (0.025, 0.05, 0.1, 0.2, 0.4)
    """The draws of each chain between refits, as shares of `tune`. They double, as in Stan."""
    depths: tuple[int, ...] = (6, 6, 7, 8, 8)
    """The most doublings in each. Until the fit is good, a long trajectory teaches less than a refit."""
    near_gaussian: float = 0.3
    """The misfit below which neither more layers nor a third window repay their time."""
    no_progress: float = 1.15
    """Nor do more windows, once the misfit on new draws is within this factor of that on the fit's own."""
    no_dear_progress: float = 2.0
    """The same where steps are dear. Their number goes as the misfit's root, and a window makes about half
    as many as the kept draws do."""
    rounds: int = 6
    """The most in which each chain first adapts alone. Each can widen a fit tenfold and more."""
    settled: float = 5.0
    """They end once no width changes by this factor. Chance alone can treble one of thousands."""
    unvisited: float = 3e-3
    """The share of the mass beyond the pilot that is worth a wider component. Any pilot leaves a little."""
    runaway: float = 1e8
    """Chains that go this many times as far as their starts may be on an improper posterior."""
    cheap_work: float = 5e4
    """Of an evaluation: about 20 µs. Up to this, a thousand take less time than the rest of a warm-up."""
    least_share: float = 0.2
    """Of their usual evaluations that searches and checks keep, however dear those are."""
    frugality: bool = True
    """Spend fewer evaluations where they are dear, and run no chain where a Gaussian nearly fits."""
    tail_search: bool = True
    """Look for mass beyond the pilot by importance sampling."""
    gated_effects: bool = True
    """Fit an effect that an indicator can switch off as if the indicator were on."""


@dataclass(frozen=True)
class LayerOptions:
    """Which nonlinear layers a transport may have."""

    least_gain: float = 0.003
    """In nats of divergence from a Gaussian. Less would not repay a layer's arithmetic."""
    sparse: bool = True
    """Standardise coupled effects by a sparse factor of their Hessian, where that costs less."""
    ridge: bool = True
    """Trace a ridge from the density, beyond where any draw has been."""
    scans: bool = True
    """Warp a coordinate that has a cliff by its density along a line, and not by its draws."""


@dataclass(frozen=True)
class KernelOptions:
    """What protects a cheap kernel's tails."""

    redraw: bool = True
    """Let the linear-Gaussian chain redraw single outlying coordinates where the fit is rough."""
    misfit_limits: bool = True
    """Distrust a kernel beyond the misfit at which it has been seen to get tails wrong with no other sign."""


@dataclass(frozen=True)
class CureOptions:
    """What is done when a run fails its checks."""

    acceptances: tuple[float, ...] = (0.9, 0.97)
    """The goals after a divergence, one for each time that warm-up may be prolonged."""
    most_repeats: int = 8
    """Transitions a draw. A run that needs more is better lengthened by its user."""
    hopeless: int = 24
    """A run that needs this many transitions a draw gets no more, as they would only delay its warning."""
    apart: float = 2.0
    """An R-hat at which each chain of a warm-up is worth less than one draw. If such a run's warm-up has it
    again after a cure, another run would fail too."""
    restarts: int = 3
    """How often warm-up may begin again because a failed run has found a new mode."""
    return_time: int = 100
    """Draws within which a chain must come back from where only a failed run went. By detailed balance, a
    region that is left sooner, and that thousands of draws never entered, holds under a few percent."""
    cures: bool = True
    """Make a failed run again."""
    learning: bool = True
    """Seek modes among a failed run's draws, refit to them, and start chains where they stuck."""


@dataclass(frozen=True)
class ReuseOptions:
    """How far new data may change a posterior before its tuning is made again."""

    most_rescaling: float = 2.0
    """The factor in any width that a refit may follow. After more, there may be modes that it cannot see."""
    most_change: float = 0.5
    """What may remain in any coordinate's gradient, over its usual size. This is a shift of half an sd, or a
    width off by a quarter, which an exact chain makes up within two or three draws."""
    settling: int = 100
    """Draws that chains with a sweep make on new data, and that must pass the checks, before any is kept."""


@dataclass(frozen=True)
class Options:
    """All the records."""

    modes: ModeOptions = ModeOptions()
    warmup: WarmupOptions = WarmupOptions()
    layers: LayerOptions = LayerOptions()
    kernels: KernelOptions = KernelOptions()
    cures: CureOptions = CureOptions()
    reuse: ReuseOptions = ReuseOptions()

    def rules(self) -> dict[str, str]:
        """The name of each rule's record."""
        return {
            own.name: name
            for name, record in vars(self).items()
            for own in fields(record)
            if own.type is bool
        }

    def without(self, rule: str) -> Self:
        record = self.rules()[rule]
        return replace(self, **{record: replace(getattr(self, record), **{rule: False})})
