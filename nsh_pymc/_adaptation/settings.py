"""What the user asked of the sampler."""

from dataclasses import dataclass
from math import inf
from numbers import Real

from nsh_pymc._arguments import one_of, whole


@dataclass(frozen=True)
class Settings:
    """A checked request. Parameters left at None are tuned."""

    n: int | None = None
    method: str = "auto"
    exact: bool = True
    coupling: float | None = None
    noise: float | None = None
    step_size: float | None = None
    leapfrog_steps: int | None = None
    precondition: str | None = "auto"
    order: int = 2
    objective: str = "moments"

    def __post_init__(self) -> None:
        one_of("method", self.method, ("auto", "langevin", "linear_gaussian"))
        one_of("exact", self.exact, (True, False))
        one_of("precondition", self.precondition, ("auto", "dense", "low_rank", "diagonal", None))
        one_of("objective", self.objective, ("moments", "kl"))
        whole("order", self.order)
        for name in ("n", "leapfrog_steps"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name))
        for name, low, high in (("coupling", -1, 1), ("noise", 0, inf), ("step_size", 0, inf)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and low < float(value) < high):
                raise ValueError(
                    f"{name} must lie strictly between {low} and {high}, or be None to tune it, "
                    f"but is {value!r}."
                )
        if self.needs_langevin and self.needs_linear_gaussian:
            raise ValueError(
                "These settings mix the two samplers. coupling, noise and objective belong to "
                "method='linear_gaussian'; step_size and leapfrog_steps belong to method='langevin'."
            )
        if self.objective == "kl" and self.exact:
            raise ValueError("objective='kl' is defined for the unadjusted chain only: pass exact=False.")

    @property
    def needs_langevin(self) -> bool:
        return self.method == "langevin" or (self.step_size, self.leapfrog_steps) != (None, None)

    @property
    def needs_linear_gaussian(self) -> bool:
        given = (self.coupling, self.noise, self.objective) != (None, None, "moments")
        return self.method == "linear_gaussian" or given

    @property
    def is_papers_chain(self) -> bool:
        """Raw coordinates and fixed parameters: there is nothing to learn."""
        fixed = self.step_size is not None or None not in (self.coupling, self.noise)
        return self.precondition is None and fixed

    def check_gradient(self, has_gradient: bool) -> None:
        if self.needs_langevin and not has_gradient:
            raise ValueError(
                "Langevin needs the gradient of the log density, and part of this model has none. "
                "Use LinearGaussian (method='linear_gaussian'), or give the model's Op a gradient."
            )
