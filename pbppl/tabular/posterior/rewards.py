"""The posterior of a prior on mean rewards, beside the transitions'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.tabular.planning import Outcomes
from pbppl.tabular.posterior.dirichlet import members_drawn
from pbppl.tabular.posterior.transitions import Transitions
from pbppl.tabular.problem import Problem, Rewards


@dataclass(frozen=True, eq=False)
class WithRewards(Transitions):
    """An even mixture of H posteriors of the mean rewards, one for each draw of any latent sites.

    Attributes:
        moves: The transitions' posterior. If it has members, they go with these.
        on_moves: Whether the prior has a site `T` too.
        centre, variance: (H, P) each member's moments, over all λ.
        on_pool, on_prior: (P,) the shares of the posterior mean that come from the pooled reference and the prior.
        declared: (P,) the prior's own mean; NaN where it says nothing.
    """

    moves: Transitions
    on_moves: bool
    centre: Floats
    variance: Floats
    on_pool: Floats
    on_prior: Floats
    declared: Floats
    reward_trust: Floats

    def __post_init__(self) -> None:
        vars(self).update(cells=self.moves.cells)

    def _rewards(self, mean: Floats, variance: Floats) -> Rewards:
        logged = self.moves.problem.rewards
        assert logged.pool is not None
        return replace(Rewards.estimated(logged.pool, logged.bounds, mean, variance, self.on_pool), final=logged.final)

    @cached_property
    def problem(self) -> Problem:
        """The problem, with the posterior's rewards in place of the log's."""
        rewards = self._rewards(self.centre.mean(axis=0), self.variance.mean(axis=0) + self.centre.var(axis=0))
        return replace(self.moves.problem, rewards=rewards)

    @property
    def trusts(self) -> dict[str, Floats]:
        return (self.moves.trusts if self.on_moves else {}) | {"R": self.reward_trust}

    @property
    def trust(self) -> Floats:
        """Each pair's trust in the site that it trusts less."""
        return np.min(list(self.trusts.values()), axis=0)

    @property
    def informed(self) -> Bools:
        return self.moves.informed | (self.on_prior > 0)

    @property
    def prior_share(self) -> Floats:
        """The prior's share of each pair's mean transitions or of its mean reward, whichever is larger."""
        return np.maximum(self.moves.prior_share, self.on_prior)

    @property
    def size(self) -> int:
        return self.moves.size

    def parts(self, caution: float, *, with_reference: bool = True) -> tuple[Floats, Floats, Floats]:
        return self.moves.parts(caution, with_reference=with_reference)

    def prior_mean(self) -> Outcomes:
        return self.moves.prior_mean()

    def pseudo_counts(self) -> Floats:
        return self.moves.pseudo_counts()

    def left_out(self) -> tuple[Floats, Floats]:
        return self.moves.left_out()

    def sample(self, draws: Sequence[int], total: int, rng: np.random.Generator) -> Outcomes:
        return self.moves.sample(draws, total, rng)

    def _drawn(self, draws: range, total: int, rng: np.random.Generator) -> tuple[Outcomes, Floats]:
        H = len(self.centre)
        if H == 1:
            return super()._drawn(draws, total, rng)
        members = members_drawn(draws, total, H, rng)
        rewards = [self._rewards(self.centre[h], self.variance[h]).sample(1, rng) for h in members]
        return self.sample(members, H, rng), np.concatenate(rewards)

    def misfits(self) -> tuple[Ints, Floats, Callable[[int], str]]:
        """A pair is listed for the site that it trusts less."""
        logged = self.problem.rewards.unpooled
        assert logged.se is not None
        listed = (self.problem.visits > 0) & ~np.isnan(self.declared)
        others, surprise, other_miss = self.moves.misfits()
        kept = np.flatnonzero(~listed[others] | (self.moves.trust < self.reward_trust)[others])
        listed[others[kept]] = False
        pairs = np.flatnonzero(listed)

        def miss(i: int) -> str:
            if i >= len(pairs):
                return other_miss(kept[i - len(pairs)])
            return f"Mean reward: {self.declared[pairs[i]]:.4g} in the prior, {logged.values[pairs[i]]:.4g} in the log."

        gap = np.abs(logged.values - self.declared) / logged.se
        return np.append(pairs, others[kept]), np.append(gap[pairs], surprise[kept]), miss
