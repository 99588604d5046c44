"""What the user asked of the sampler."""

from dataclasses import dataclass
from math import inf
from numbers import Real

from nsh_pymc._arguments import one_of, whole
from nsh_pymc._results import DECODERS

_HIGHEST_ORDER = 20  # The cost needs the moments of twice this order, which no run can measure.


@dataclass(frozen=True)
class Settings:
    """A checked request. Parameters left at None are tuned, in any family that `methods` names."""

    n: int | None = None
    methods: tuple[str, ...] = ("auto",)
    exact: bool = True
    coupling: float | None = None
    noise: float | None = None
    step_size: float | None = None
    leapfrog_steps: int | None = None
    target_accept: float | None = None
    precondition: str | None = "auto"
    reparametrize: str | None = "auto"
    order: int = 2
    objective: str = "moments"
    decoder: str = "weighted"
    tune_for: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        one_of("exact", self.exact, (True, False))
        one_of("precondition", self.precondition, ("auto", "dense", "low_rank", "diagonal", None))
        one_of("reparametrize", self.reparametrize, ("auto", None))
        one_of("objective", self.objective, ("moments", "kl"))
        one_of("decoder", self.decoder, DECODERS)
        if self.tune_for == ():
            raise ValueError("tune_for is empty: name some variables, or leave it out.")
        if whole("order", self.order) > _HIGHEST_ORDER:
            raise ValueError(
                f"order must be at most {_HIGHEST_ORDER}, but is {self.order}. The default is 2."
            )
        for name in ("n", "leapfrog_steps"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name))
        ranges = ("coupling", -1, 1), ("noise", 0, inf), ("step_size", 0, inf), ("target_accept", 0, 1)
        for name, low, high in ranges:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and low < float(value) < high):
                raise ValueError(
                    f"{name} must lie strictly between {low} and {high}, or be None to tune it, "
                    f"but is {value!r}."
                )
        if self.objective == "kl" and self.exact:
            raise ValueError("objective='kl' is defined for the unadjusted chain only: pass exact=False.")

    def given(self, name: str) -> bool:
        return bool(getattr(self, name) != getattr(Settings, name))

    @property
    def decodes(self) -> bool:
        return self.decoder == "gradient"

    @property
    def is_raw(self) -> bool:
        """Whether the kernel works in the model's own coordinates."""
        return self.precondition is None

    @property
    def reparametrizes(self) -> bool:
        return not self.is_raw and self.reparametrize is not None

    @property
    def may_jump(self) -> bool:
        """A jump between modes needs the density, and an accept step."""
        return self.reparametrizes and self.exact

    @property
    def is_papers_chain(self) -> bool:
        """Raw coordinates and fixed parameters: there is nothing to learn."""
        return self.is_raw and (self.step_size is not None or None not in (self.coupling, self.noise))
