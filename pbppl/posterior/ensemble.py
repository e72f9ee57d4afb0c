"""The posterior over transitions when the prior has latent sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbppl.arrays import Bools, Floats
from pbppl.planning import Outcomes
from pbppl.posterior.dirichlet import DirichletMixture
from pbppl.posterior.transitions import Transitions
from pbppl.problem import Problem


def members_drawn(draws: range, total: int, members: int, rng: np.random.Generator) -> Sequence[int]:
    """Which draws of the latent sites to use. If all are asked for they come in order, and line up with those sites."""
    return draws if total == members else rng.integers(members, size=len(draws)).tolist()


@dataclass(frozen=True, eq=False)
class Ensemble(Transitions):
    """An even mixture of conjugate posteriors on the same cells, one for each draw of the latent sites."""

    members: Sequence[DirichletMixture]
    pair_trust: Floats

    def __post_init__(self) -> None:
        vars(self).update(cells=self.members[0].cells)

    @property
    def problem(self) -> Problem:
        return self.members[0].problem

    @property
    def trust(self) -> Floats:
        return self.pair_trust

    @property
    def informed(self) -> Bools:
        weighted = np.any([member.strength > 0 for member in self.members], axis=0)
        return weighted[self.problem.layout.group] & (self.trust > 0)

    @property
    def size(self) -> int:
        return self.members[0].size

    def parts(self, caution: float, *, with_reference: bool = True) -> tuple[Floats, Floats, Floats]:
        totals = [np.zeros(1)] * 3
        for member in self.members:
            totals = [a + b for a, b in zip(totals, member.parts(caution, with_reference=with_reference), strict=True)]
        named, evenly, placed = (total / len(self.members) for total in totals)
        return named, evenly, placed

    def prior_mean(self) -> Outcomes:
        total = sum(member.prior_mean().probability for member in self.members)
        return replace(self.members[0].prior_mean(), probability=np.divide(total, len(self.members)))

    def left_out(self) -> tuple[Floats, Floats]:
        inverse = sum(1 / member.left_out()[1] for member in self.members)
        return self.members[0].left_out()[0], np.divide(len(self.members), inverse)

    def sample(self, draws: range, total: int, rng: np.random.Generator) -> Outcomes:
        each = [self.members[i].sample(range(1), 1, rng) for i in members_drawn(draws, total, len(self.members), rng)]
        slot = np.concatenate([o.slot for o in each])
        probability = np.concatenate([o.probability for o in each])
        return Outcomes(each[0].bounds, slot, probability)
