"""Merging hypotheses into the components of the next belief.

The pair to merge is the one with the least bound on the Kullback-Leibler divergence (Runnalls 2007). For
Gaussians of weights a and b and covariances A and B, whose union has the covariance C, that is

    (a log(|C| / |A|) + b log(|C| / |B|)) / 2.

The weights in it are tempered: see `Rules.temper`.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses
from nsh_pymc._filtering.belief.mixture import GaussianSum
from nsh_pymc._filtering.matrices import add_gram, clear, copy_rows, fill, gather, wrap
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import cholesky, copy

_JITTER = 1e-9  # Of the largest variance, so that singular covariances can be compared.


class Merging(NamedTuple):
    """Scratch: each hypothesis's growing moments, and its cheapest `partner`. `circular` marks angles."""

    rules: Rules
    circular: np.ndarray
    members: np.ndarray
    partner: np.ndarray
    cost: np.ndarray
    log_weight: np.ndarray
    tempered: np.ndarray
    log_determinant: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    jitter: np.ndarray
    gap: np.ndarray
    work: np.ndarray


def new_merging(room: int, circular: np.ndarray, rules: Rules) -> Merging:
    c = circular.size
    return Merging(
        rules=rules,
        circular=circular,
        members=np.zeros(room, np.int64),
        partner=np.zeros(room, np.int64),
        cost=np.zeros(room),
        log_weight=np.zeros(room),
        tempered=np.zeros(room),
        log_determinant=np.zeros(room),
        mean=np.zeros((room, c)),
        covariance=np.zeros((room, c, c)),
        jitter=np.zeros(c),
        gap=np.zeros(c),
        work=np.zeros((c, c)),
    )


@kernel
def _pool(m: Merging, a: int, b: int, share: float) -> None:
    """Put in `work` the covariance of two Gaussians together, of which `b` has this `share`."""
    for i in range(m.gap.size):
        gap = m.mean[b, i] - m.mean[a, i]
        m.gap[i] = wrap(gap) if m.circular[i] else gap
        for j in range(i + 1):
            within = (1 - share) * m.covariance[a, i, j] + share * m.covariance[b, i, j]
            m.work[i, j] = within + share * (1 - share) * m.gap[i] * m.gap[j]


@kernel
def _log_determinant(m: Merging, a: int, b: int, share: float) -> float:
    _pool(m, a, b, share)
    for i in range(m.gap.size):
        m.work[i, i] += m.jitter[i]
    cholesky(m.work, m.work)
    total = 0.0
    for i in range(m.gap.size):
        total += 2 * np.log(m.work[i, i]) if m.work[i, i] else 0.0
    return total


@kernel
def _offer(m: Merging, a: int, size: int) -> None:
    """Price the merger of `a` with each other member, and note it wherever it is the cheapest."""
    m.cost[a] = np.inf
    for k in range(size):
        b = m.members[k]
        if b != a:
            first, second = m.tempered[a], m.tempered[b]
            pooled = _log_determinant(m, a, b, second / (first + second))
            cost = (first * (pooled - m.log_determinant[a]) + second * (pooled - m.log_determinant[b])) / 2
            if not cost >= m.cost[a]:
                m.cost[a], m.partner[a] = cost, b
            if cost < m.cost[b]:
                m.cost[b], m.partner[b] = cost, a


@kernel
def _absorb(m: Merging, a: int, b: int) -> None:
    total = np.logaddexp(m.log_weight[a], m.log_weight[b])
    share = np.exp(m.log_weight[b] - total)
    _pool(m, a, b, share)
    copy_rows(m.work, m.covariance[a])
    for i in range(m.gap.size):
        m.mean[a, i] += share * m.gap[i]
    m.log_weight[a] = total


@kernel
def _weigh(m: Merging, a: int, top: float) -> None:
    m.tempered[a] = max(np.exp(m.rules.temper * (m.log_weight[a] - top)), np.finfo(np.float64).tiny)
    m.log_determinant[a] = _log_determinant(m, a, a, 0.0)


@kernel
def _reduce(m: Merging, owner: np.ndarray, size: int, limit: int, most: int) -> int:
    """Merge the first `size` members to at most `limit`, and return how many are left.

    Up to `most` are left if no two are alike, and then the heaviest come first. The heavier of a pair
    survives, and becomes the `component` of the other.
    """
    members, top = m.members, -np.inf
    for k in range(size):
        top = max(top, m.log_weight[members[k]])
    choosing = size > limit > 1 and m.gap.size > 0
    for k in range(size * choosing):
        _weigh(m, members[k], top)
        _offer(m, members[k], k)
    while size > (limit if m.gap.size else 1):
        a, b = members[0], members[size - 1]
        if choosing:
            for k in range(size):
                a = members[k] if m.cost[members[k]] < m.cost[a] else a
            b = m.partner[a]
            if size <= most and m.cost[a] > m.rules.alike * (m.tempered[a] + m.tempered[b]):
                break
        if m.log_weight[b] > m.log_weight[a]:
            a, b = b, a
        _absorb(m, a, b)
        owner[b], size = a, size - 1
        for k in range(size):
            members[k] = members[size] if members[k] == b else members[k]
        if choosing:
            _weigh(m, a, top)
            for k in range(size):
                if members[k] == a or m.partner[members[k]] == a or m.partner[members[k]] == b:
                    _offer(m, members[k], size)
    for k in range(size if size > limit else 0):
        for j in range(k + 1, size):
            if m.log_weight[members[j]] > m.log_weight[members[k]]:
                members[j], members[k] = members[k], members[j]
    return size


@kernel
def merge(
    hypotheses: Hypotheses,
    carried: np.ndarray,
    regime: np.ndarray,
    limit: int,
    most: int,
    m: Merging,
    belief: GaussianSum,
) -> None:
    """Make the belief, with at most `limit` components in each regime, and fill `hypotheses.component`.

    If `most` is larger, there may be that many that are not alike.
    """
    count, owner, regimes = hypotheses.used[0], hypotheses.component, 0
    fill(0.0, m.jitter)
    for h in range(count):
        owner[h], m.log_weight[h] = h, hypotheses.log_weight[h]
        regimes = max(regimes, regime[hypotheses.case[h]] + 1)
        gather(hypotheses.mean[h], carried, m.mean[h])
        clear(m.covariance[h])
        add_gram(1.0, hypotheses.jacobian[h], carried, m.gap, m.covariance[h])
        for i in range(carried.size):
            m.jitter[i] = max(m.jitter[i], _JITTER * m.covariance[h, i, i])
    k = 0
    for r in range(regimes):
        size = 0
        for h in range(count):
            if regime[hypotheses.case[h]] == r:
                m.members[size], size = h, size + 1
        for i in range(_reduce(m, owner, size, limit, most)):
            h = m.members[i]
            belief.log_weight[k], belief.regime[k] = m.log_weight[h], r
            copy(m.mean[h], belief.mean[k])
            cholesky(m.covariance[h], belief.factor[k])
            copy_rows(hypotheses.axes[h], belief.axes[k])
            m.partner[h], k = k, k + 1
    belief.used[0] = k
    for h in range(count):
        survivor = h
        while owner[survivor] != survivor:
            survivor = owner[survivor]
        m.members[h] = m.partner[survivor]
    copy(m.members[:count], owner)
