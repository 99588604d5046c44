"""The samplers that `method` can name. The pipeline reads this too, so it imports neither PyMC nor Numba."""

from typing import NamedTuple


class Method(NamedTuple):
    """The `keywords` of `nsh.sample` that belong to it alone, and whether it takes ``exact=False``."""

    name: str
    keywords: tuple[str, ...]
    needs_gradient: bool
    may_be_unadjusted: bool = False


METHODS = {
    method.name: method
    for method in (
        Method("linear_gaussian", ("coupling", "noise", "objective"), False, may_be_unadjusted=True),
        Method("langevin", ("step_size", "leapfrog_steps"), True, may_be_unadjusted=True),
        Method("walnuts", ("target_accept",), True),
    )
}
"""From the cheapest to the most robust. Each has a family in `_adaptation.families`, which tunes it."""
