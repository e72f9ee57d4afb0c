"""The target `R`: Betas or Normals on the pairs' mean rewards, tempered towards what the other pairs say of each.

A prior of any kind is restated as a mean and the number of visits that it is worth, so that one tempering serves all.
Evidence and likelihood are relative to the reference's evidence, which makes them 0 with no prior.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, logsumexp

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.errors import PriorError
from pbppl.data.task import Task
from pbppl.modelling.export import Variables
from pbppl.tabular.bounds import Theorem2
from pbppl.tabular.inference.data import DirichletPrior, RewardPrior, finite_by_pair
from pbppl.tabular.inference.dirichlet import DirichletFamily
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.marginal import log_rising
from pbppl.tabular.inference.screen import screened, sound_states
from pbppl.tabular.inference.trust import weighted_sum
from pbppl.tabular.posterior import Belief, DirichletMixture, Posterior, Tempering, WithRewards
from pbppl.tabular.problem import Layout, Problem
from pbppl.tabular.targets.base import Conditioned, Likelihood, Target
from pbppl.tabular.targets.transitions import TransitionTarget, traced_log_rising

#: No Beta counts for more visits than this, beyond which rounding would swamp its KL.
_MOST_VISITS = 1e10
#: The screen races a prior at every trust from this one up.
_RACED = 0.1


class RewardTarget(Target):
    """Mean rewards, by pair. They have their reference under every bound, and the paper has no theorem for them."""

    name = "R"
    ndim = 2
    conjugates: ClassVar[Mapping[str, tuple[str, ...]]] = {"Normal": ("mean", "variance"), "Beta": ("mean", "variance")}
    kappa = 10.0
    theorem = Theorem2  # It refuses logged rewards.
    start_draws = 24
    has_flat_reference = False

    def read(self, parameters: Sequence[Floats], kind: str, layout: Layout) -> RewardPrior:
        mean = finite_by_pair(parameters[0], layout, "The mean of the prior's R" if kind else "The prior's R")
        if not kind:
            return RewardPrior(mean, np.ones(layout.n_pairs), kind)
        variance = finite_by_pair(parameters[1], layout, "The variance of the prior's R")
        if (bad := variance < 0).any():
            raise PriorError(
                f"The prior's R has a negative parameter at {layout.name(bad.argmax())}. Make it positive."
            )
        return RewardPrior(mean, 1 / np.maximum(variance, 1e-200), kind)

    def by_group(self, parameters: Sequence[Floats], layout: Layout) -> Floats:
        return np.stack([layout.at_pairs(array) for array in parameters], axis=1)

    def tempered(self, fn: Any, shape: tuple[int, ...], task: Task | None, lam: float, reference_weight: float) -> Any:
        """With no log to pool, the reference has the mean and variance of the site over all pairs."""
        import jax.numpy as jnp
        import numpyro.distributions as dist

        centre = jnp.nanmean(fn.mean)
        spread = jnp.nanvar(fn.mean) + jnp.nanmean(fn.variance)
        if type(fn) is dist.Beta:
            pull = (1 - lam) * (centre * (1 - centre) / spread - 1)
            tempered = dist.Beta(lam * fn.concentration1 + pull * centre, lam * fn.concentration0 + pull * (1 - centre))
            return tempered.expand(shape)
        precision = lam / fn.variance + (1 - lam) / spread
        return dist.Normal(centre + lam / fn.variance / precision * (fn.mean - centre), precision**-0.5).expand(shape)

    def relaxed(self, value: Any, weight: float, task: Task | None) -> Any:
        import jax.numpy as jnp
        import numpyro.distributions as dist

        mean = (jnp.nanmean(value) + weight * value) / (1 + weight)
        return dist.Normal(mean, jnp.sqrt((jnp.nanvar(value) + 1e-30) / (1 + weight)))

    def family(self, prior: RewardPrior, problem: Problem, reference_weight: float) -> Family:
        return _RewardFamily(problem, prior, reference_weight)

    def likelihood(self, problem: Problem, whole: Problem, kind: str, reference_weight: float) -> Likelihood:
        return _Logged(problem, whole.visits, kind)

    def explicit(self, family: Family, exact: Posterior, grid: Sequence[float]) -> str:
        return "a prior on R that has no latent site"

    def log_prior(self, prior: Any, belief: Belief, draws: Variables, reference_weight: float) -> dict[str, Floats]:
        problem = belief.problem
        data = _Logged(problem, problem.visits, prior.kind).data
        lam = belief.trusts["R"][:, None]
        mean, visits, _ = _tempered(prior, data, Tempering(lam, lam, 1 - lam), np)
        R = draws["R"][1][:, problem.layout.state, problem.layout.action, None] + problem.layout.cost[:, None]
        if data.ends is None:
            each = 0.5 * (np.log(visits / data.variance / (2 * np.pi)) - visits / data.variance * (R - mean) ** 2)
        else:
            a, b = data.beta(mean, visits, np)
            span = data.ends[1] - data.ends[0]
            rate = np.clip((R - data.ends[0]) / span, 1e-300, 1 - 1e-16)
            each = (a - 1) * np.log(rate) + (b - 1) * np.log1p(-rate) - betaln(a, b) - np.log(span)
        moves = TransitionTarget().log_prior(prior.beside, belief, draws, reference_weight) if prior.beside else {}
        return moves | {"R": each.sum(axis=(1, 2))}

    def entries(self, layout: Layout) -> int:
        return layout.pair_of.size

    def joined(self, posterior: Posterior, earlier: Belief | None) -> Posterior:
        """Without a prior on `T`, the terms gain those that the transitions have with no prior."""
        if earlier is not None:
            return replace(posterior, belief=replace(posterior.belief, moves=earlier, on_moves=True))  # type: ignore[type-var]
        problem = posterior.problem
        plain = DirichletFamily(problem, DirichletPrior.none(problem.layout), 1.0).at(0)
        return replace(
            posterior, log_likelihood=posterior.log_likelihood + plain.log_likelihood, kl=posterior.kl + plain.kl
        )


class _Data(NamedTuple):
    """The log's `Observed` rewards, and the reference's mean and visits. Arrays are (P, 1), to meet a grid of λ."""

    n: Any
    mean: Any
    variance: Any
    centre: Any
    weight: Any
    ends: tuple[Any, Any] | None
    sign: Any

    def successes(self, xp: Any) -> Any:
        """How often a reward of two values was the higher."""
        assert self.ends is not None
        return xp.round(self.n * (self.mean - self.ends[0]) / (self.ends[1] - self.ends[0]))

    def beta(self, mean: Any, visits: Any, xp: Any) -> tuple[Any, Any]:
        """The pseudo-counts of the higher value and of the lower."""
        assert self.ends is not None
        rate = (mean - self.ends[0]) / (self.ends[1] - self.ends[0])
        visits = xp.minimum(visits, _MOST_VISITS)
        return visits * xp.maximum(rate, 1e-12), visits * xp.maximum(1 - rate, 1e-12)

    def log_marginal(self, mean: Any, visits: Any, xp: Any, rising: Callable[[Any, Any], Any]) -> Any:
        """Each pair's log marginal likelihood, up to a constant. `rising` gives ln Γ(a + n) − ln Γ(a)."""
        if self.ends is None:
            precision = self.n * visits / (self.n + visits) / self.variance
            return 0.5 * (xp.log(visits / (self.n + visits)) - precision * (self.mean - mean) ** 2)
        a, b = self.beta(mean, visits, xp)
        successes = self.successes(xp)
        return rising(a, successes) + rising(b, self.n - successes) - rising(a + b, self.n)

    def log_likelihood(self, mean: Floats, visits: Floats) -> Floats:
        """Each pair's posterior mean log likelihood under this prior, up to the same constant."""
        after = self.n + visits
        if self.ends is None:
            return -0.5 * self.n * ((visits / after * (self.mean - mean)) ** 2 / self.variance + 1 / after)
        a, b = self.beta(mean, visits, np)
        successes = self.successes(np)
        failures = self.n - successes
        return successes * digamma(a + successes) + failures * digamma(b + failures) - self.n * digamma(a + b + self.n)


def _rising(a: Floats, n: Floats) -> Floats:
    return np.where(n > 0, log_rising(a, np.maximum(n, 1)), 0)


def _tempered(prior: RewardPrior, data: _Data, tempering: Tempering, xp: Any) -> tuple[Any, Any, Any]:
    """The prior's mean at each λ, the visits it is worth, and how many of those are its own. All are (..., P, J)."""
    mean = data.sign * prior.mean[..., None]
    weight = prior.weight[..., None]
    visits = weight if prior.kind == "visits" else weight * (data.variance if prior.kind else data.weight)
    if data.ends is not None:
        low, high = data.ends
        # A Normal becomes the Beta with its moments. It may reach past an end, and is then moved inside.
        normal = prior.kind == "Normal"
        margin = xp.minimum(weight**-0.5, high - low) / 2 if normal else 1e-9 * (high - low)
        mean = xp.clip(mean, low + margin, high - margin)
        if prior.kind in RewardTarget.conjugates:
            visits = xp.maximum((mean - low) * (high - mean) * weight - 1, 2 if normal else 1e-6)
    lam = xp.where(weight > 0, prior.lam, 0)
    own = lam * visits * tempering.prior_weight
    total = own + data.weight * ((1 - lam) * tempering.prior_weight + tempering.reference_weight)
    return data.centre + own / total * (mean - data.centre), total, own


@dataclass(frozen=True, eq=False)
class _Logged(Likelihood):
    """Bernoulli for rewards of two values, and otherwise Normal.

    Attributes:
        most: (P,) the visits in the whole log.
    """

    problem: Problem
    most: Floats
    kind: str

    @cached_property
    def data(self) -> _Data:
        pool = self.problem.rewards.pool
        assert pool is not None
        arrays = self.problem.visits, pool.observed.mean, pool.observed.variance, *pool.reference
        return _Data(*(array[:, None] for array in arrays), pool.observed.ends, self.problem.layout.sign)  # type: ignore[call-arg,arg-type]

    def summary(self, parameters: tuple[Any, ...]) -> Any:
        return [self.problem.layout.at_pairs(array) for array in parameters]

    def log_evidence(self, summary: Any, tempering: Tempering, data: Any) -> tuple[Any, Any]:
        import jax.numpy as jnp

        def rising(a: Any, n: Any) -> Any:
            return traced_log_rising(a, n[:, 0], self.most)

        prior = RewardPrior(summary[0], 1 / summary[1] if self.kind else jnp.ones(len(self.most)), self.kind)
        mean, visits, _ = _tempered(prior, data, tempering, jnp)
        reference = data.log_marginal(data.centre, data.weight, jnp, rising)
        return data.log_marginal(mean, visits, jnp, rising) - reference, data.n[:, 0] > 0

    def condition(self, priors: Sequence[RewardPrior], tempering: Tempering) -> "_Means":
        mean, weight = np.stack([(prior.mean, prior.weight) for prior in priors], axis=1)
        stacked = replace(priors[0], mean=mean, weight=weight)
        data = self.data
        reference = data.log_marginal(data.centre, data.weight, np, _rising)
        centre, visits, _ = _tempered(stacked, data, tempering, np)
        evidence = data.log_marginal(centre, visits, np, _rising) - reference
        return _Means(self, stacked, tempering, evidence, data.log_likelihood(centre, visits) - reference)


@dataclass(eq=False)
class _Means(Conditioned):
    """The posteriors of the mean rewards, with each draw's prior in (H, P) arrays."""

    logged: _Logged
    priors: RewardPrior
    tempering: Tempering
    evidence: Floats
    expected: Floats

    def __post_init__(self) -> None:
        self.tested = (self.logged.problem.visits > 0) & (self.priors.weight[0] > 0)

    def belief(self, responsibilities: Floats) -> Belief:
        problem = self.logged.problem
        layout = problem.layout
        pool = problem.rewards.pool
        assert pool is not None
        tables = _tempered(self.priors, self.logged.data, self.tempering, np)
        mean, visits, own = np.moveaxis(np.stack(tables), -1, 1)
        chance = np.moveaxis(responsibilities, 2, 0)
        mean, variance = pool.updated(mean, visits, problem.visits)
        centre = mean[0] + (chance * (mean - mean[0])).sum(axis=0)
        per_visit = chance / (visits + problem.visits)
        return WithRewards(
            moves=DirichletMixture.of_log(problem.judged_by_log()),
            on_moves=False,
            centre=centre,
            variance=(chance * (variance + (mean - centre) ** 2)).sum(axis=0),
            on_pool=(per_visit * (visits - own)).sum(axis=0).mean(axis=0),
            on_prior=(per_visit * own).sum(axis=0).mean(axis=0),
            declared=np.where(self.priors.weight[0] > 0, layout.sign * self.priors.mean.mean(axis=0), np.nan)
            - layout.cost,
            reward_trust=self.mean_trust(responsibilities),
        )

    def passing(self) -> Floats:
        """A prior is raced against itself without the differences between a state's actions, and against none."""
        state = self.logged.problem.layout.state
        prior = replace(self.priors, mean=self.priors.mean.mean(axis=0), weight=self.priors.weight.mean(axis=0))
        spoken = prior.weight > 0
        level = sum_by(state, spoken * prior.mean, 0) / np.maximum(sum_by(state, spoken, 0), 1)
        tables = self.logged.condition([prior, replace(prior, mean=level[state])], self.tempering).evidence
        by_state = np.add.reduceat(tables[..., self.tempering.lam >= _RACED], np.unique(state, return_index=True)[1], 1)
        own, levelled = logsumexp(by_state, axis=2) - np.log(by_state.shape[2])
        return sound_states(own - np.logaddexp(levelled, 0) + np.log(2))[np.unique(state, return_inverse=True)[1]]

    def kl_from_declared(self) -> Floats:
        """Rewards have no flat reference, so this KL is from the tempered prior, as under the evidence bound."""
        return (self.expected - self.evidence).sum(axis=(1, 2))

    def take(self, draws: Ints) -> Conditioned:
        index = draws, np.arange(len(self.tested))
        priors = replace(self.priors, mean=self.priors.mean[index], weight=self.priors.weight[index])
        return replace(self, priors=priors, evidence=self.evidence[index], expected=self.expected[index])


class _RewardFamily(Family):
    """The exact posteriors of a prior on `R`, and of any on `T` beside it."""

    def __init__(self, problem: Problem, prior: RewardPrior, reference_weight: float) -> None:
        self.prior = prior
        self.reference_weight = reference_weight
        self.logged = _Logged(problem, problem.visits, prior.kind)
        self.moves = DirichletFamily(problem, prior.beside, reference_weight) if prior.beside else None

    def local(self, grid: Sequence[float]) -> Posterior:
        given = self.logged.condition([self.prior], Tempering.tempered(grid, 1.0))
        responsibilities = given.responsibilities(None)
        trust = None
        if len(grid) > 1:
            responsibilities, trust = screened(given.evidence, given.tested, given.passing())
        fit = float(weighted_sum(responsibilities, given.expected)[0])
        kl = max(fit - float(weighted_sum(responsibilities, given.evidence)[0]), 0)
        kl += float(trust.choice_kl(responsibilities, given.tested)[0]) if trust else 0
        belief = given.belief(responsibilities)
        if self.moves is None:
            return RewardTarget().joined(Posterior(belief, fit, kl), None)
        moves = self.moves.local(grid) if trust else self.moves.at(grid[0])
        both = Posterior(belief, fit + moves.log_likelihood, kl + moves.kl, warnings=moves.warnings)
        return RewardTarget().joined(both, moves.belief)
