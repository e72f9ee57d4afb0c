"""Draws from several posteriors with common random numbers."""

from collections.abc import Iterator, Sequence

import numpy as np

from pbppl.arrays import Floats
from pbppl.planning import Outcomes
from pbppl.posterior.base import Transitions
from pbppl.posterior.cells import Cells
from pbppl.posterior.dirichlet import DirichletMixture
from pbppl.posterior.sampling import log_gamma_variates, normalised


def coupled_samples(
    family: Sequence[Transitions], draws: range, total: int, rng: np.random.Generator
) -> Iterator[Outcomes]:
    """Draws from each of several posteriors, with common random numbers where that is possible.

    Gamma variates add, so where each posterior has the concentration of the one before and more,
    its draws reuse those variates. Differences between the posteriors are then far less noisy.
    """
    steps = _increments(family)
    if steps is None:
        yield from (member.sample(draws, total, rng) for member in family)
        return
    cells, increments = steps
    logs = np.full((len(draws), len(cells.slot)), -np.inf)
    for increment in increments:
        logs = np.logaddexp(logs, log_gamma_variates(np.broadcast_to(increment, logs.shape), rng))
        yield normalised(Outcomes(cells.bounds, np.broadcast_to(cells.slot, logs.shape), logs))


def _increments(family: Sequence[Transitions]) -> tuple[Cells, Floats] | None:
    levels = [member for member in family if isinstance(member, DirichletMixture) and len(member.ladder.lam) == 1]
    if len(levels) < len(family):
        return None
    cells = levels[0].cells
    if any(level.cells is not cells or (level.even[:, 0] * cells.spread).any() for level in levels):
        return None
    added = [level.ladder.prior * level.alpha + level.even[cells.group, 0] * cells.even for level in levels]
    increments = np.diff(added, axis=0, prepend=-cells.counts[None])
    return (cells, increments) if (increments >= 0).all() else None
