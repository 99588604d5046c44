"""The choices that the filter makes beyond its textbook methods, each with its reason.

Constants that belong to one numerical method, such as a line search's, stay beside that method. None of this
is public. Compiled code reads the fields by position, so this file counts in the digest of `_native.jit`.
"""

from math import inf
from typing import NamedTuple


class Rules(NamedTuple):
    """They are data to the compiled loops, so a change compiles nothing."""

    # The Laplace fit.
    quasi_newton: bool = True
    """Climb on the last fit's curvature first, since measuring a new one costs two evaluations an axis."""
    remeasure_ratio: float = 2.0
    """Measure the curvature again if its span was wrong by this factor. At a kink it depends on the span."""
    wall_retreats: int = 4
    """The tries of a probe that meets a wall, each shorter than the last."""
    starts: int = 2000
    """The random starting points to try before an observation is called impossible."""
    few_starts: int = 8
    """Those for one hypothesis of many, which may well be impossible. All are tried if every one seems so."""
    largest_correction: float = 0.5
    """To Laplace's mean in sds, and to his log mass. The expansion is not to be trusted for more."""

    # The search for modes.
    negligible: float = 8.0
    """A mode or hypothesis whose log weight is this far below the best has under 0.1% of the mass."""
    least_lines: float = 0.01
    """Lines to follow for each draw while none finds a mode, and the first guess at their rate of success."""
    lines_per_success: float = 10.0
    """More lines for each unit of that rate, so that the effort goes to models that have several modes."""
    searches_on_surprise: bool = True
    """Follow the most lines after an unusually low peak, as heavy tails then give two explanations."""
    swaps_modes: bool = True
    """Let one Gaussian's chain jump between two modes, so that its moments cover both."""
    restarts: int = 4
    """Fits from other previous states, for each component, where lines may miss a mode."""
    most_restarts: int = 24
    """Those of one component if others are unused. They miss a mode with a tenth of the basin once in 12."""
    narrowed: float = 3.0
    """Restart if a fit is this much narrower than the last, since the belief then has room for more modes."""

    tiles: bool = True
    """Cover a vague belief with narrow components, once it meets a likelihood that is far from Gaussian."""
    alike: float = 0.05
    """While there are more components than places, two merge only if that loses under this many nats."""

    cubature: bool = True
    """In one or two dimensions, a cubature gives one Gaussian's evidence, moments and skew."""

    # When one Gaussian will not do.
    heavy_tail: float = 1.3
    """The nats by which the cubature's ring may lie above the fit. Beyond it the mixture starts."""
    gross: float = 1.0
    """The non-Gaussianity, in nats one sd from the mode, that starts the mixture and its restarts."""
    second_mode_starts_mixture: bool = True
    """So does a second mode, even if each is Gaussian."""
    hold: int = 50
    """The steps for which the mixture is kept after it was last needed, as the need tends to recur."""
    brief_hold: int = 3
    """Those after a single mode that is far from Gaussian, if the cubature can take over again."""
    distinct: float = 4.0
    """It is still needed while the state's variance is this many times that of the heaviest hypothesis."""

    # Splitting and merging.
    split_tolerance: float = 0.07
    """A hypothesis's error in the moments is about its non-Gaussianity times the root of its weight. It is
    split if that is above this, in sds."""
    splits_tails: bool = True
    """Split a few light hypotheses too. They keep the far tails right, from which a filter recovers."""
    discounts_overlaps: bool = True
    """Share out the mass that the fits of two modes both claim."""
    temper: float = 0.05
    """The power of the weights in the cost of a merge. By their true weights, unlikely and distant hypotheses
    would go first, and those later rescue the filter. One that is e⁻⁴⁶ as likely counts a tenth as much."""

    # Being lost.
    wider: float = 4.0
    """The variance of the belief with which the filter's is compared, over its own, one axis at a time."""
    tries_rivals: bool = True
    """Compare it with states elsewhere too, which a flat likelihood around the belief would hide."""
    rivals_follow: bool = True
    """Correct each rival by the observations, so that one that starts near the state finds it."""
    rivals_roam: bool = True
    """Start some as far away as the dynamics could have taken the state."""
    recruits: float = 2.0
    """The rivals to start at a step, for each nat by which the best one's lead is more than promising."""
    first_recruits: float = 1000.0
    """Those for a vague belief that narrows at once, and could not be tiled. It may have taken any mode."""
    admits_rivals: bool = True
    """Add a rival that has won to the belief."""
    fading: float = 0.95
    """What is left of the evidence of being lost after each step, so that a filter that recovers says so."""

    # Draws and their decoding.
    adaptation: float = 0.02
    """The rate, for each draw, at which the log step size follows the acceptance rate."""
    stranded: float = 3.0
    """A chain that is this far out in a tail, in sds or in nats from the fit, starts again at the mode."""
    fit_draws: float = 5.0
    """In a covariance the fit counts as this many draws, so that a few draws cannot collapse it."""
    least_share: float = 0.25
    """Control variates are dropped if they would leave less than this share of the fit's variance."""
    clips_means: bool = True
    """Keep a corrected mean among the points seen. Where the density is flat, it can be thrown far beyond."""

    # Online learning.
    score_memory: float = 0.95
    """What is left of the earlier steps' scores after each step. They were taken at older parameters."""
    bold_gain: float = 0.01
    """Above this gain the steps are plain EM's, as bolder ones can drive an sd to 0 for good."""
    lags_information: bool = True
    """Only a huge score may shorten its own step, or every sd would be pulled toward 0."""
    prior_precision: float = 10.0
    """Of a parameter before any data, in units of its size. It shortens the first steps."""
    informative_steps: float = 10.0
    """What an element borrows from the rest of its array falls by a factor of e with each so many."""
    ridge: float = 0.03
    """Added to the diagonal of the scores' correlation, by which a step is divided, to bound that step."""
    ridge_steps: float = 30.0
    """The correlations are halved while they rest on only this many steps for each parameter."""
    retreats: int = 6
    """A step that makes the model invalid is halved, and at this attempt undone."""


RULES = Rules()

OFF: dict[str, float] = {
    name: type(default)()
    for name, default in Rules._field_defaults.items()  # False or 0, but for these:
} | {
    **dict.fromkeys(("remeasure_ratio", "narrowed", "gross", "distinct", "split_tolerance"), inf),
    **dict.fromkeys(("stranded", "bold_gain", "alike", "heavy_tail"), inf),
    **dict.fromkeys(("wall_retreats", "starts", "hold"), 1),
    **dict.fromkeys(("temper", "wider", "fading"), 1.0),
    **dict.fromkeys(("fit_draws", "prior_precision"), 1e-6),
    "brief_hold": RULES.hold,
    "few_starts": RULES.starts,
    "most_restarts": RULES.restarts,
    "least_share": -inf,
    "ridge": 1e9,
}
"""The value that switches each rule off, for `benchmarks.filter_ablation` and the tests."""
