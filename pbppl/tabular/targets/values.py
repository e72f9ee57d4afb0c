"""The target `Q`: Normals on the optimal Q-values, tempered towards one as wide as the range of values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.data.task import Task, net_reward_range
from pbppl.modelling.export import Variables
from pbppl.tabular.bounds import Theorem3
from pbppl.tabular.inference.bellman import Bellman, reference_normal
from pbppl.tabular.inference.data import GaussianPrior, NormalPrior, finite_by_pair
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.gaussian import GaussianFamily
from pbppl.tabular.inference.normal import NormalFamily, bootstrapped, normal_kl, pair_responsibilities, update
from pbppl.tabular.inference.trust import LocalTrust
from pbppl.tabular.posterior import Belief, Posterior, QValues, Tempering
from pbppl.tabular.posterior.values import Targets
from pbppl.tabular.problem import Layout, Problem
from pbppl.tabular.problem.rewards import declared_rewards, value_range
from pbppl.tabular.targets.base import Conditioned, Explicit, Likelihood, Target, mixture


class ValueTarget(Target):
    """Optimal Q-values. Their groups are the pairs, since tied pairs share transitions and not values."""

    name = "Q"
    ndim = 2
    conjugates: ClassVar[Mapping[str, tuple[str, ...]]] = {"Normal": ("loc", "scale"), "MultivariateNormal": ()}
    kappa = 100.0
    theorem = Theorem3
    start_draws = 48

    def read(self, parameters: Sequence[Floats], kind: str, layout: Layout) -> NormalPrior:
        if kind:
            return NormalPrior.from_arrays(parameters[0], parameters[1], layout)
        return NormalPrior(finite_by_pair(parameters[0], layout, "The prior's Q"), np.ones(layout.n_pairs))

    def by_group(self, parameters: Sequence[Floats], layout: Layout) -> Floats:
        return np.stack(_by_pair(parameters, layout), axis=1)

    def tempered(self, fn: Any, shape: tuple[int, ...], task: Task | None, lam: float, reference_weight: float) -> Any:
        import jax.numpy as jnp
        import numpyro.distributions as dist

        centre = float(_reference(task).mean) if reference_weight else 0.0
        pull = (1 - lam) * float(_reference(task).precision) if reference_weight else 0.0
        if type(fn) is dist.Normal:
            own = lam * jnp.broadcast_to(fn.scale, shape) ** -2.0
            return dist.Normal((own * fn.loc + pull * centre) / (own + pull), (own + pull) ** -0.5)
        # The precision λΣ⁻¹ + pull·I, inverted without inverting Σ, which may be nearly singular.
        shrink = jnp.linalg.inv(lam * np.eye(shape[-1]) + pull * fn.covariance_matrix)
        loc = centre + lam * jnp.einsum("...ij,...j->...i", shrink, jnp.broadcast_to(fn.loc, shape) - centre)
        return dist.MultivariateNormal(loc, shrink @ fn.covariance_matrix)

    def relaxed(self, value: Any, weight: float, task: Task | None) -> Any:
        import numpyro.distributions as dist

        reference = _reference(task)
        precision = reference.precision * (1 + weight)
        return dist.Normal((reference.mean + weight * value) / (1 + weight), precision**-0.5)

    def family(self, prior: NormalPrior | GaussianPrior, problem: Problem, reference_weight: float) -> Family:
        if isinstance(prior, GaussianPrior):
            return GaussianFamily(Bellman(problem), prior, reference_weight, self.kappa)
        return NormalFamily(Bellman(problem), prior, reference_weight)

    def likelihood(self, problem: Problem, whole: Problem, kind: str, reference_weight: float) -> Likelihood:
        bellman = Bellman(problem)
        return _Gaussian(bellman, bellman.empirical(), not kind, moving=bool(reference_weight and bellman.n.any()))

    def explicit(self, family: NormalFamily | GaussianFamily, exact: Posterior, grid: Sequence[float]) -> Explicit:
        import numpyro.distributions as dist

        bellman = family.bellman
        assert isinstance(exact.belief, QValues)
        targets = exact.belief.targets
        likelihood = _Gaussian(bellman, targets, relaxed=True, moving=False)
        kept = {"moving": True, "known_gain": exact.belief.gain()} if exact.belief.moving else {}
        if isinstance(family, GaussianFamily):
            local = len(grid) > 1
            mean, root = family.tempered(1 if local else grid[0])
            normal = partial(dist.MultivariateNormal, mean, root @ root.T)
            return Explicit(normal, likelihood, grid if local else [1], kept=kept)
        tempering = Tempering.tempered(grid, family.reference_weight)
        trust = family.settled(tempering)[0].trust
        visited = bellman.n > 0
        before = update(family.prior, bellman.reference, tempering, targets._replace(precision=np.zeros(len(visited))))
        weights = pair_responsibilities(trust, before.evidence, visited)
        # Those weights are exp(E ln w), normalised.
        kl = 0.0 if trust is None else trust.kl - visited.sum() * logsumexp(trust.log_weights)
        distribution = partial(mixture, weights, dist.Normal, before.centre, before.precision**-0.5)
        return Explicit(distribution, likelihood, kl=kl, kept=kept)

    def log_prior(self, prior: Any, belief: Belief, draws: Variables, reference_weight: float) -> dict[str, Floats]:
        layout = belief.problem.layout
        Q = draws["Q"][1][:, layout.state, layout.action]
        family = self.family(prior, belief.problem, reference_weight)
        if isinstance(family, GaussianFamily):
            mean, root = family.tempered(max(float(belief.trust.mean()), 1e-300))
            white = np.linalg.solve(root, (Q - mean).T)
            return {"Q": -0.5 * (white**2 + np.log(2 * np.pi)).sum(axis=0) - np.linalg.slogdet(root)[1]}
        reference = reference_normal(belief.problem.value_range)
        own = belief.trust * prior.precision
        pull = (1 - belief.trust) * reference_weight * reference.precision
        precision = np.maximum(own + pull, 1e-300)
        mean = (own * prior.mean + pull * reference.mean) / precision
        return {"Q": 0.5 * (np.log(precision / (2 * np.pi)) - precision * (Q - mean) ** 2).sum(axis=1)}

    def entries(self, layout: Layout) -> int:
        return layout.pair_of.size


def _reference(task: Task | None) -> NormalPrior:
    if task is None:
        raise PriorError("Tempering the site 'Q' needs the range of values. Pass the task, as temper(..., task=task).")
    rewards = net_reward_range(task) if task.reward is None else declared_rewards(Layout.of(task)).bounds
    return reference_normal(value_range(task, rewards, bool(task.terminal)))


def _by_pair(parameters: Sequence[Any], layout: Layout) -> list[Any]:
    return [layout.at_pairs(array) for array in parameters]


@dataclass(frozen=True, eq=False)
class _Gaussian(Likelihood):
    """The working likelihood of `Bellman`.

    Attributes:
        relaxed: Whether the parameter is Q itself, which then has the reference's precision.
        moving: Whether the targets follow the posterior mean.
    """

    bellman: Bellman
    targets: Targets
    relaxed: bool
    moving: bool

    @property
    def pilots(self) -> int:
        return 2 if self.moving else 0

    @property
    def data(self) -> tuple[Targets, Floats, Floats]:
        return self.targets, self.bellman.reference.mean, self.bellman.reference.precision

    def summary(self, parameters: tuple[Any, ...]) -> Any:
        return _by_pair(parameters, self.bellman.problem.layout)

    def log_evidence(self, summary: Any, tempering: Tempering, data: Any) -> tuple[Any, Any]:
        import jax.numpy as jnp

        targets = data[0]
        reference = NormalPrior(*data[1:])
        prior = NormalPrior(summary[0], reference.precision if self.relaxed else summary[1] ** -2)
        return update(prior, reference, tempering, targets, jnp).evidence, targets.precision > 0

    def _stacked(self, priors: Sequence[NormalPrior]) -> NormalPrior:
        mean, precision = np.stack([(prior.mean, prior.precision) for prior in priors], axis=1)
        return NormalPrior(mean, precision * (self.bellman.reference.precision if self.relaxed else 1))

    def condition(self, priors: Sequence[NormalPrior], tempering: Tempering) -> Conditioned:
        return _Normals(self.bellman, self._stacked(priors), tempering, self.targets, self.moving)

    def started(self, priors: Sequence[NormalPrior], grid: Sequence[float]) -> Likelihood:
        """The targets that independent Normals of about the prior's width would settle on."""
        if not self.moving:
            return self
        draws = self._stacked(priors)
        centre = np.median(draws.mean, axis=0)
        variance = (1.5 * np.median(np.abs(draws.mean - centre), axis=0)) ** 2
        variance += 1e-8 / self.bellman.reference.precision if self.relaxed else np.median(1 / draws.precision, axis=0)
        family = NormalFamily(self.bellman, NormalPrior(centre, 1 / variance), 1.0)
        return replace(self, targets=family.settled(Tempering.tempered(grid, 1.0))[0].targets)

    def updated(self, given: "_Normals", trust: LocalTrust | None) -> Likelihood:
        if not self.moving:
            return self
        V = bootstrapped(self.bellman, given.result, given.tempering, given.responsibilities(trust), given.targets)
        return replace(self, targets=self.bellman.targets(V))


@dataclass(eq=False)
class _Normals(Conditioned):
    bellman: Bellman
    priors: NormalPrior
    tempering: Tempering
    targets: Targets
    moving: bool

    def __post_init__(self) -> None:
        self.result = update(self.priors, self.bellman.reference, self.tempering, self.targets)
        self.evidence = self.result.evidence
        self.expected = self.result.expected
        self.tested = self.bellman.n > 0

    def responsibilities(self, trust: LocalTrust | None) -> Floats:
        return pair_responsibilities(trust, self.evidence, self.tested)

    def belief(self, responsibilities: Floats) -> Belief:
        trust = self.mean_trust(responsibilities)
        spread = self.result.precision**-0.5
        tables = responsibilities, self.result.centre, spread
        return QValues(self.bellman.problem, self.targets, trust, *tables, moving=self.moving)

    def kl_from_declared(self) -> Floats:
        return normal_kl(self.result.centre[..., 0], self.result.precision[..., 0], self.priors)

    def take(self, draws: Ints) -> Conditioned:
        index = draws, np.arange(len(self.tested))
        return replace(self, priors=NormalPrior(self.priors.mean[index], self.priors.precision[index]))
