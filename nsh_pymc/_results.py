"""What every stored result carries."""

from enum import IntEnum, IntFlag, auto
from importlib.metadata import version

FORMAT_VERSION = 1
"""Raise this when a stored name changes its meaning, and add a migration from the version before."""

STAMP = {"nsh_format_version": FORMAT_VERSION, "nsh_pymc_version": version("nsh-pymc")}
"""Attributes for each result."""

DECODERS = ("mean", "weighted", "gradient")
"""The statistic `decoder` is the place of one of these."""

DECODED = ("decoded_mean", "decoded_variance")
"""The groups that the gradient decoder adds. A step method's statistics put the variable's name first."""

SHAPE = "decoded_shape"
"""The group in which the compiled path adds each decoded element's quantiles, in sds from its mean."""


class Fallback(IntEnum):
    """The statistic `decoder_fallback`: why any element that the gradient decoder leaves out is left out."""

    NO_HELP = 0
    WALL = 1
    UNADJUSTED = 2
    NO_GRADIENT = 3
    NEW_DATA = 4


class Finding(IntFlag):
    """What a cure can answer. The statistic `cured` is the sum of those for which a run was made again."""

    NONE = 0
    FAR_FROM_ITS_FIT = auto()
    DIVERGENCES = auto()
    STUCK_CHAINS = auto()
    REFUSED_STEPS = auto()
    SLOW_MIXING = auto()
    LOST_MASS = auto()
