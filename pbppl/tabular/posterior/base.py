"""What every posterior offers, and the grid of λ that it is a mixture over."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.modelling.base import site_variables
from pbppl.modelling.export import Variables
from pbppl.tabular.planning import Plan
from pbppl.tabular.planning.linear import SMALL
from pbppl.tabular.posterior.unvisited import unlike_logger
from pbppl.tabular.problem import Problem

#: The most observations that get a log likelihood and a prediction.
MOST_OBSERVATIONS = 2000
#: The target site is exported unasked if all its draws together have at most this many entries.
MOST_ENTRIES = 2_000_000
#: The weight of a relaxed site at λ = 1, where it is certain. No log can move it.
CERTAIN = 1e12
#: A prior that a pair trusts less than this does not speak for it.
LEAST_TRUST = 0.1


class Observations(NamedTuple):
    """N things that were observed: their (N,) pairs and values, and their (n, N) log likelihoods and replicates."""

    name: str
    pairs: Ints
    observed: Any
    log_likelihood: Floats
    replicates: Any


def exported(total: int) -> Ints:
    """Which of so many observations are exported. The subset is the same for every prior."""
    return np.sort(np.random.default_rng(0).choice(total, min(total, MOST_OBSERVATIONS), replace=False))


class Belief(ABC):
    """A distribution over a problem's transitions, or over its optimal Q-values.

    Attributes:
        site: The name of the prior's site that it is about.
    """

    site: ClassVar[str]

    @property
    @abstractmethod
    def problem(self) -> Problem: ...

    @property
    @abstractmethod
    def trust(self) -> Floats:
        """The posterior mean of λ in each pair."""

    @property
    def trusts(self) -> dict[str, Floats]:
        """The `trust` in each site that the prior is about, by the site's name."""
        return {self.site: self.trust}

    @property
    @abstractmethod
    def informed(self) -> Bools:
        """A mask of the pairs on which the prior has some weight."""

    @property
    @abstractmethod
    def prior_share(self) -> Floats:
        """How much of each pair's posterior mean comes from the prior, and not from its own visits."""

    @property
    @abstractmethod
    def transitions(self) -> Any:
        """The `Transitions` in which policies are evaluated."""

    @abstractmethod
    def plan(self, caution: float, charge: Floats) -> Plan:
        """The best pairs, and the scores that they maximise, if this (P,) charge is taken off each reward."""

    def barred(self, caution: float) -> Bools:
        """A mask of the pairs that a cautious plan leaves alone: never tried, in a state where another was.

        Where none was, they are those that the logger passed over in like states.
        A pair needs no trying if a trusted prior speaks for it, or if the task declares all that it does.
        """
        problem = self.problem
        layout = problem.layout
        rewards = problem.rewards
        certain = (layout.n_outcomes[layout.group] == 1) | (rewards.by == "pair" and not layout.gamma)
        known = (problem.pooled_visits > 0) | (problem.visits > 0) | (certain & (not rewards.logged))
        spoken_for = self.informed & (np.max(list(self.trusts.values()), axis=0) >= LEAST_TRUST)
        passed_over = ~known & ~spoken_for & (layout.best(1.0 * known)[layout.state] > 0)
        unknown = ~layout.terminal & (layout.best(1.0 * (known | spoken_for)) <= 0)
        return (passed_over | unlike_logger(problem, unknown)) & bool(caution)

    @abstractmethod
    def optimal_pairs(self, total: int, seed: int) -> Iterator[Bools]:
        """Masks of the pairs that are optimal in each of `total` draws, in batches of shape (n, P)."""

    @abstractmethod
    def _pair_draws(self, total: int, seed: int) -> Floats:
        """Draws of the site by pair, with shape (total, P, K) for `T`, and (total, P) for `Q`."""

    @abstractmethod
    def q_draws(self, total: int, seed: int) -> Iterator[Floats]:
        """Draws of the optimal Q-values, in batches of shape (n, P)."""

    @abstractmethod
    def observations(self, n: int, seed: int, source: Any = None) -> Observations:
        """What the site's likelihood is about, under n draws of its own, or of a `source` such as the prior."""

    @abstractmethod
    def misfits(self) -> tuple[Ints, Floats, Callable[[int], str]]:
        """N visited pairs, how far each is from the prior in standard errors, and the words for the i-th miss."""

    def as_bounded(self) -> "Belief":
        """The q that a bound's terms are about."""
        return self

    def predictive(self, held_out: csr_array | None) -> float:
        """The mean log probability of (G, K + 1) held-out counts, or else of one left out; NaN if it has none."""
        return np.nan

    @property
    def site_dims(self) -> dict[str, int]:
        """The name and length of each axis of the site."""
        layout = self.problem.layout
        return {"state": len(layout.states), "action": len(layout.actions)}

    def site_variable(self, n: int, seed: int, most: float = MOST_ENTRIES) -> Variables:
        """The site's draws, unless they have more than `most` entries."""
        if n * math.prod(self.site_dims.values()) > most:
            return {}
        return {self.site: (list(self.site_dims), self.site_draws(n, seed))}

    def prior_variables(self, policy: Floats, n: int, seed: int) -> Variables:
        """What to export of it when it stands for a prior, given the (P,) policy that was learned."""
        variables = self.site_variable(n, seed, max(MOST_ENTRIES // 10, 1000 * n))
        return {name: variable for name, variable in variables.items() if name in self.trusts}

    def site_draws(self, total: int, seed: int) -> Floats:
        """Draws of the site, (total, S, A, K) for `T` and (total, S, A) for `Q`, with NaN if forbidden or terminal."""
        return np.moveaxis(
            self.problem.layout.to_table(np.moveaxis(self._pair_draws(total, seed), 0, -1), np.nan), -1, 0
        )

    def default_draws(self) -> int:
        """How many draws to make unasked: 1,000 for a small problem, falling to 40 for a very large one."""
        return default_draws(self.problem, self.transitions.size)


def default_draws(problem: Problem, size: int) -> int:
    """How many draws of `size` numbers each can be made and solved in a few seconds."""
    work = size + min(len(problem.layout.states), SMALL) ** 2
    return 4 * int(np.clip(1e7 / work, 10, 250))


@dataclass(frozen=True, eq=False)
class Sampling:
    """What NUTS or SVI found out about a prior's latent sites. Draws run chain by chain.

    Attributes:
        latents: The (draws, ...) values of each site.
        stats: The sampler's (draws,) statistics, under ArviZ's names.
        warnings: Why the draws may be unreliable, each with its mend.
        plates: For each site, the name of the plate that each axis belongs to, if any.
        log_prior: The (draws,) log prior density of each site that is sampled.
        prior_latents: The (n, ...) values of each site under the prior.
        prior_points: The (n, dim) continuous sites of those draws, unconstrained. They are not saved.
    """

    engine: str
    chains: int
    draws: int
    latents: dict[str, Floats]
    stats: dict[str, Floats]
    warnings: tuple[str, ...]
    plates: dict[str, list[str | None]] = field(default_factory=dict)
    log_prior: dict[str, Floats] = field(default_factory=dict)
    prior_latents: dict[str, Floats] = field(default_factory=dict)
    prior_points: Floats = field(default_factory=lambda: np.zeros((0, 0)))


@dataclass(frozen=True, eq=False)
class Posterior:
    """A posterior q, and the two terms that a bound weighs.

    Attributes:
        log_likelihood: E_q of the log likelihood.
        kl: KL(q ‖ p), where p is tempered under the uniform reference, and as declared under the paper's.
        kl_se: The Monte Carlo error of `kl`.
        sampling: `None` if the posterior is exact.
        warnings: Why its terms may be infinite or unreliable, each with its mend.
    """

    belief: Belief
    log_likelihood: float
    kl: float
    kl_se: float = 0.0
    sampling: Sampling | None = None
    warnings: tuple[str, ...] = ()

    @property
    def problem(self) -> Problem:
        return self.belief.problem

    @property
    def engine(self) -> str:
        return self.sampling.engine if self.sampling else "exact"

    def latent_variables(self) -> Variables:
        """The prior's own sites, with their plates as dimensions. One named for the task's axis must have its size."""
        if self.sampling is None:
            return {}
        S, A = self.problem.layout.pair_of.shape
        return site_variables(self.sampling.latents, self.sampling.plates, {"state": S, "action": A, "next_state": S})

    def draws(self, asked: int | None) -> int:
        """How many draws stand for this posterior: one for each draw of the latent sites, if there are any."""
        return self.sampling.draws if self.sampling else asked or self.belief.default_draws()


class Tempering(NamedTuple):
    """For each of J values of λ, the multiples of the prior's and the reference's pseudo-counts or precision."""

    lam: Floats
    prior_weight: Floats
    reference_weight: Floats

    @classmethod
    def tempered(cls, grid: Sequence[float], reference_weight: float) -> "Tempering":
        """λ of the prior and 1 − λ of a reference whose weight is 1, or 0 for the paper's bounds."""
        lam = np.array(grid, dtype=float)
        return cls(lam, lam, (1 - lam) * reference_weight)

    @classmethod
    def relaxed(cls, grid: Sequence[float], kappa: float, reference_weight: float = 1.0) -> "Tempering":
        """The weights for a site that is a value, not a distribution. It has κλ/(1 − λ) times the reference's.

        Under the paper's bounds it stays certain at every λ.
        """
        lam = np.array(grid, dtype=float)
        uncertain = (lam < 1) & bool(reference_weight)
        weight = np.where(uncertain, kappa * lam / np.maximum(1 - lam, 1e-300), CERTAIN)
        return cls(lam, weight, uncertain.astype(float))
