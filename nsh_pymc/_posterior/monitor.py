"""Telling the progress line what some chains are doing."""

from collections.abc import Sequence

from nsh_pymc._kernels.state import Chain
from nsh_pymc._native.threads import Workers


class Monitor:
    """With no `workers`, it shows nothing. Each phase is shown after the `heading`, such as "Cure 1: "."""

    def __init__(self, workers: Workers | None = None) -> None:
        self._workers, self.heading, self._label = workers, "", ""

    def note(self, text: str) -> None:
        """Add a line that stays."""
        if self._workers:
            self._workers.progress.notes.append(text)

    def phase(self, label: str, chains: Sequence[Chain] = (), total: int = 0) -> None:
        """Begin a phase. If its `chains` are known, a bar shows how many of their `total` draws are made."""
        self._label = label
        self.follow(chains, total, with_bar=total > 0)

    def follow(self, chains: Sequence[Chain], total: int, with_bar: bool = False) -> None:
        """Show the counts of chains that are about to make `total` draws."""
        if not self._workers:
            return

        def done() -> int:
            return sum(int(chain.n_draws[0]) for chain in chains)

        before, earlier = sum(int(chain.n_evals[0]) for chain in chains), done()

        def detail() -> str:
            if (draws := done()) <= earlier:
                return ""
            evaluations = (sum(int(chain.n_evals[0]) for chain in chains) - before) / (draws - earlier)
            divergences = sum(int(chain.n_divergences[0]) for chain in chains)
            share = "" if with_bar else f"{draws / total:.0%}, "
            return f"{share}{evaluations:.3g} evals/draw, {divergences} divergences"

        self._workers.detail = detail
        self._workers.track(self.heading + self._label, *((total, done) if with_bar else ()))
