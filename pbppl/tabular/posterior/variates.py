"""Drawing sparse Dirichlets, in log space since small concentrations underflow."""

import numpy as np

from pbppl.core.arrays import Floats, run_bounds
from pbppl.tabular.planning import Outcomes
from pbppl.tabular.posterior.cells import Cells

#: Sticks broken off the evenly spread mass. With one pseudo-count, the last holds about 1e-7 of it.
ATOMS = 24


def draw_size(cells: Cells) -> int:
    """How many numbers one drawn model holds."""
    return int((np.diff(cells.bounds) + ATOMS * (cells.spread > 0))[cells.problem.layout.group].sum())


def log_gamma_variates(shape: Floats, rng: np.random.Generator) -> Floats:
    """ln Gamma(shape) = ln Gamma(shape + 1) − Exponential / shape, which is −∞ where shape is 0."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def unnormalised(cells: Cells, stored: Floats, even: Floats, rng: np.random.Generator) -> Outcomes:
    """Logs of gamma variates for (n, E) `stored` pseudo-counts and (n, G) `even` ones, at most 1 a group.

    A Dirichlet spread evenly over many states is a Dirichlet process with a uniform base, so that
    part is drawn by stick-breaking, without touching every state.
    """
    logs = log_gamma_variates(stored + even[:, cells.group] * cells.even, rng)
    slots = np.broadcast_to(cells.slot, logs.shape)
    mass = even * cells.spread
    if not cells.spread.any():
        return Outcomes(cells.bounds, slots, logs)
    n, G = mass.shape
    with np.errstate(divide="ignore", over="ignore"):
        kept = -rng.standard_exponential((n, G, ATOMS)) / mass[..., None]  # ln(1 − Beta(1, mass))
    kept[..., -1] = -np.inf
    sticks = np.log(-np.expm1(kept)) + log_gamma_variates(mass, rng)[..., None]
    sticks[..., 1:] += np.cumsum(kept[..., :-1], axis=-1)
    atoms = rng.integers(cells.problem.layout.width, size=(n, G * ATOMS))
    group = np.concatenate([cells.group, np.repeat(np.arange(G), ATOMS)])
    order = np.argsort(group, kind="stable")
    return Outcomes(
        run_bounds(group, G),
        np.concatenate([slots, atoms], axis=1)[:, order],
        np.concatenate([logs, sticks.reshape(n, -1)], axis=1)[:, order],
    )


def normalised(logs: Outcomes) -> Outcomes:
    """Probabilities, from the logs of gamma variates."""
    starts = logs.bounds[:-1]
    lengths = np.diff(logs.bounds)
    largest = np.maximum.reduceat(logs.probability, starts, axis=1)
    weights = np.exp(logs.probability - np.repeat(largest, lengths, axis=1))
    weights /= np.repeat(np.add.reduceat(weights, starts, axis=1), lengths, axis=1)
    return Outcomes(logs.bounds, logs.slot, weights)
