"""What every posterior offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pbppl.arrays import Bools, Floats, Ints
from pbppl.planning import MDP, Outcomes, optimal_plan
from pbppl.planning.endings import Endless
from pbppl.planning.linear import SMALL
from pbppl.posterior.cautious import cautious_model
from pbppl.posterior.cells import Cells
from pbppl.problem import Problem
from pbppl.progress import progress

#: At γ = 1 a drawn model may trap a policy for good. This discount ends such a run after about 1e9 steps.
LONGEST = 1 - 1e-9


class Belief(ABC):
    """A distribution over a problem's transitions, or over its optimal Q-values."""

    @property
    @abstractmethod
    def problem(self) -> Problem: ...

    @property
    @abstractmethod
    def trust(self) -> Floats:
        """(P,) the mean λ of each pair."""

    @property
    @abstractmethod
    def informed(self) -> Bools:
        """(P,) the pairs on which the prior has some weight."""

    @property
    @abstractmethod
    def transitions(self) -> "Transitions":
        """The distribution over transitions in which policies are evaluated."""

    @abstractmethod
    def plan(self, caution: float) -> Ints:
        """(S,) the pair chosen in each state, −1 in terminal states."""

    @abstractmethod
    def optimal_pairs(self, total: int, seed: int) -> Iterator[Bools]:
        """In batches of shape (n, P), the pairs that are optimal in each of `total` draws."""

    @abstractmethod
    def _pair_draws(self, total: int, seed: int) -> Floats:
        """(total, P, K) draws of `T`, or (total, P) of `Q`."""

    def site_draws(self, total: int, seed: int) -> Floats:
        """(total, S, A, K) draws of `T`, or (total, S, A) of `Q`, with NaN if forbidden or terminal."""
        return np.moveaxis(
            self.problem.layout.to_table(np.moveaxis(self._pair_draws(total, seed), 0, -1), np.nan), -1, 0
        )

    def default_draws(self) -> int:
        """1,000 for a small problem, falling to 40 for a very large one."""
        return default_draws(self.problem, self.transitions.size)


def default_draws(problem: Problem, size: int) -> int:
    """How many draws of `size` numbers each can be made and solved in a few seconds."""
    work = size + min(len(problem.layout.states), SMALL) ** 2
    return 4 * int(np.clip(1e7 / work, 10, 250))


class Transitions(Belief):
    """A distribution over a problem's transition probabilities."""

    cells: Cells

    @property
    def transitions(self) -> "Transitions":
        return self

    @property
    @abstractmethod
    def size(self) -> int:
        """How many numbers one draw takes."""

    @abstractmethod
    def parts(self, caution: float, *, reference: bool = True) -> tuple[Floats, Floats, Floats]:
        """The mean after the imaginary visits of `caution`: (E,) probabilities of the cells, the (G,) probability that
        is spread over all outcomes alike, and the (G,) probability of the imaginary outcome.
        """

    def mean(self, *, reference: bool = True) -> Outcomes:
        """Without the `reference`, a pair that has data or prior weight holds only the outcomes that those name."""
        return self.cells.outcomes(*self.parts(0, reference=reference)[:2])

    @abstractmethod
    def prior_mean(self) -> Outcomes:
        """The mean of the untempered prior, given the latent sites' posterior. It is 0 where the prior says nothing."""

    @abstractmethod
    def left_out(self) -> tuple[Floats, Floats]:
        """Each distinct observation's count, and its probability had one of them been left out: 1 / E[1/T]."""

    @abstractmethod
    def sample(self, draws: range, total: int, rng: np.random.Generator) -> Outcomes:
        """These draws out of a `total`."""

    def mean_model(self, *, reference: bool = True) -> MDP:
        """The MDP of the `mean`."""
        mdp = self.mean(reference=reference).mdp(self.problem.rewards)
        return replace(mdp, gamma=min(mdp.gamma, LONGEST))

    def plan(self, caution: float) -> Ints:
        try:
            return optimal_plan(*cautious_model(self.cells, *self.parts(caution), caution)).pairs
        except Endless as endless:
            raise endless.explained(self.problem.layout.states, "the best policy") from None

    def optimal_pairs(self, total: int, seed: int) -> Iterator[Bools]:
        for _, mdp in self.models(total, seed, "Solving draws"):
            yield optimal_plan(mdp).optimal.reshape(mdp.copies, -1)

    def _pair_draws(self, total: int, seed: int) -> Floats:
        layout = self.problem.layout
        return np.concatenate([T.dense(layout.width) for T, _ in self.models(total, seed, "Drawing")])[:, layout.group]

    def chunks(self, total: int) -> list[range]:
        """Runs of draws that are solved together and fit in memory."""
        S = len(self.problem.layout.states)
        step = 1 if S > SMALL else max(1, 2_000_000 // (self.size + S * S))
        return [range(first, min(first + step, total)) for first in range(0, total, step)]

    def models(self, total: int, seed: int, description: str) -> Iterator[tuple[Outcomes, MDP]]:
        """Draws of the transitions and rewards, in batches. One `total` and `seed` always give the same."""
        rng, rewards = np.random.default_rng(seed), self.problem.rewards
        with progress(description, total) as bar:
            for draws in self.chunks(total):
                outcomes = self.sample(draws, total, rng)
                mdp = outcomes.mdp(rewards, reward_draws=rewards.sample(len(draws), rng))
                yield outcomes, replace(mdp, gamma=min(mdp.gamma, LONGEST))
                bar.update(len(draws))


@dataclass(frozen=True, eq=False)
class Sampling:
    """What NUTS or SVI found out about a prior's latent sites. Draws run chain by chain.

    Attributes:
        latents: The (draws, ...) values of each site.
        stats: The sampler's (draws,) statistics, under ArviZ's names.
        warnings: Why the draws may be unreliable, each with its mend.
    """

    engine: str
    chains: int
    draws: int
    latents: dict[str, Floats]
    stats: dict[str, Floats]
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Posterior:
    """A posterior q, and the two terms that a bound weighs.

    Attributes:
        log_likelihood: E_q of the log likelihood.
        kl: KL(q ‖ p), where p is tempered under the uniform reference, and as declared under the paper's.
        kl_se: The Monte Carlo error of `kl`.
        sampling: `None` if the posterior is exact.
        notes: Warnings about it.
    """

    belief: Belief
    log_likelihood: float
    kl: float
    kl_se: float = 0.0
    sampling: Sampling | None = None
    notes: tuple[str, ...] = ()

    @property
    def problem(self) -> Problem:
        return self.belief.problem

    def draws(self, asked: int | None) -> int:
        """How many draws stand for this posterior: one for each draw of the latent sites, if there are any."""
        return self.sampling.draws if self.sampling else asked or self.belief.default_draws()
