"""What a replay is told beforehand. A poor forecast loosens the bound, but can't make it false."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc, gammaln

from pbppl.arrays import Bools, Floats, Ints, sum_by
from pbppl.guarantees.sample import Sample
from pbppl.planning.linear import fixed_point

#: The weight on each stack's never running out.
ENDLESS = 0.8
#: A replay is expected to go on until this share of its runs would find a stack empty.
SPENT = 0.01
#: The most outcomes taken at one step.
BATCH = 32


@dataclass(frozen=True, eq=False)
class Forecast:
    """Fixed without the outcomes that are replayed.

    Attributes:
        values: (S,) guesses at the policy's values.
        batch: (G,) how many outcomes to take at each visit.
        heights: (G,) the expected height of each stack.
        dispersion: Their variance over their mean; 0 if they are known in advance.
    """

    values: Floats
    batch: Ints
    heights: Floats
    dispersion: float

    @classmethod
    def of(cls, earlier: Sample, policy: Floats, supply: Floats | float, values: Floats | None = None) -> "Forecast":
        """From an earlier log. `supply` is the stacks' known (G,) heights, or else their size relative to its."""
        layout = earlier.declared.layout
        if isinstance(supply, np.ndarray):
            heights = supply
            dispersion = 0.0
        else:
            heights = (earlier.heights + 0.5) * supply
            dispersion = 1 + supply
        moves, reward = _empirical_chain(earlier, policy)
        start = earlier.declared.start
        if start is None:
            start = np.bincount(earlier.firsts, minlength=len(reward)) / max(len(earlier.firsts), 1)
        visits = np.maximum(_solve(moves.T.tocsr(), start), 0)
        demand = sum_by(layout.group, visits[layout.state] * policy, layout.n_groups)
        runs = next((n for n in 2.0 ** np.arange(0, 40, 0.5) if np.maximum(demand - heights / n, 0).sum() > SPENT), 1)
        spare = heights - 2 * np.sqrt(dispersion * heights)
        batch = np.clip(spare // (2 * runs * demand + 8), 1, BATCH).astype(int)
        return cls(_solve(moves, reward) if values is None else values, batch, heights, dispersion)

    def log_chance(self, group: Ints, height: Ints, exact: Bools) -> Floats:
        """The log prior probability that each stack has at least this height, or where `exact`, just this height.

        The prior is the negative binomial that predicts one Poisson count from another, mixed with a
        stack that never runs out.
        """
        if not self.dispersion:
            return np.zeros(len(group))
        size = self.heights[group] / (self.dispersion - 1)
        p = 1 / self.dispersion
        at_least = ENDLESS + (1 - ENDLESS) * np.where(height > 0, betainc(np.maximum(height, 1), size, 1 - p), 1)
        just = gammaln(height + size) - gammaln(size) - gammaln(height + 1) + size * np.log(p) + height * np.log1p(-p)
        return np.where(exact, np.log(1 - ENDLESS) + just, np.log(at_least))


def empirical_values(sample: Sample, policy: Floats) -> Floats:
    """(S,) a policy's values in the observed frequencies."""
    return _solve(*_empirical_chain(sample, policy))


def _empirical_chain(sample: Sample, policy: Floats) -> tuple[csr_array, Floats]:
    """Discounted moves and rewards. A pair without data ends the run, with a middling value."""
    declared = sample.declared
    pairs = np.flatnonzero(policy)
    S = len(declared.layout.states)
    entries = sample.entries(pairs)
    state = declared.layout.state[pairs][entries.owner]
    p = policy[pairs][entries.owner] * entries.times / sum_by(entries.owner, entries.times, len(pairs))[entries.owner]
    middling = declared.low + declared.width / 2
    if declared.gamma < 1 and len(p):
        middling = float(np.average(entries.reward, weights=entries.times)) / (1 - declared.gamma)
    reward = sum_by(state, p * entries.reward, S) + (1 - sum_by(state, p, S)) * middling * ~declared.layout.terminal
    going_on = min(declared.gamma, 1 - 1e-6) * p * (entries.state >= 0)
    return csr_array((going_on, (state, np.maximum(entries.state, 0))), shape=(S, S)), reward


def _solve(moves: csr_array, reward: Floats) -> Floats:
    return fixed_point(moves, np.zeros(len(reward)), np.zeros(len(reward)), reward)
