"""What a replay is told beforehand. A poor forecast loosens the bound, but can't make it false."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import nbdtrik

from pbppl.arrays import Floats, Ints, sum_by
from pbppl.guarantees.sample import Sample
from pbppl.planning.linear import fixed_point

#: The chance that a stack falls short of its quota, and how many visits count as one, since they come in bursts.
SHORTFALL, BURST = 0.02, 1.5
#: A replay is expected to go on until this share of its runs meets a spent quota.
SPENT = 0.05
#: The most outcomes taken at one step.
BATCH = 32


@dataclass(frozen=True, eq=False)
class Forecast:
    """Fixed without the outcomes that are replayed.

    Attributes:
        values: (S,) guesses at the policy's values.
        quota: (G,) how many outcomes each stack may be asked for.
        batch: (G,) how many to take at each visit.
    """

    values: Floats
    quota: Ints
    batch: Ints

    @classmethod
    def of(cls, earlier: Sample, policy: Floats, supply: Floats | float, values: Floats | None = None) -> "Forecast":
        """From an earlier log. `supply` is the stacks' known (G,) heights, or else their size relative to its."""
        layout = earlier.world.layout
        if isinstance(supply, np.ndarray):
            quota = supply
        else:  # A low quantile of the negative binomial that predicts a Poisson count from another.
            quota = np.ceil(BURST * nbdtrik(SHORTFALL, earlier.heights / BURST + 0.5, 1 / (1 + supply)))
        moves, reward = _empirical_chain(earlier, policy)
        start = earlier.world.start
        if start is None:
            start = np.bincount(earlier.firsts, minlength=len(reward)) / max(len(earlier.firsts), 1)
        visits = np.maximum(_solve(moves.T.tocsr(), start), 0)
        demand = sum_by(layout.group, visits[layout.state] * policy, layout.n_groups)
        runs = next(
            (n for n in 2.0 ** np.arange(0, 40, 0.5) if np.maximum(demand - quota / n, 0)[quota > 0].sum() > SPENT), 1
        )
        batch = np.clip(quota // (2 * runs * demand + 2), 1, BATCH)
        return cls(_solve(moves, reward) if values is None else values, quota.astype(int), batch.astype(int))


def empirical_values(sample: Sample, policy: Floats) -> Floats:
    """(S,) a policy's values in the observed frequencies."""
    return _solve(*_empirical_chain(sample, policy))


def _empirical_chain(sample: Sample, policy: Floats) -> tuple[csr_array, Floats]:
    """Discounted moves and rewards. A row without data ends the run, with a middling value."""
    world, rows = sample.world, np.flatnonzero(policy)
    S, entries = len(world.layout.states), sample.entries(rows)
    state = world.layout.state[rows][entries.owner]
    p = policy[rows][entries.owner] * entries.times / sum_by(entries.owner, entries.times, len(rows))[entries.owner]
    middling = world.low + world.width / 2
    if world.gamma < 1 and len(p):
        middling = float(np.average(entries.reward, weights=entries.times)) / (1 - world.gamma)
    reward = sum_by(state, p * entries.reward, S) + (1 - sum_by(state, p, S)) * middling * ~world.layout.terminal
    going_on = min(world.gamma, 1 - 1e-6) * p * (entries.state >= 0)
    return csr_array((going_on, (state, np.maximum(entries.state, 0))), shape=(S, S)), reward


def _solve(moves: csr_array, reward: Floats) -> Floats:
    return fixed_point(moves, np.zeros(len(reward)), np.zeros(len(reward)), reward)
