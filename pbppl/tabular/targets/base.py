"""What a target provides. Its file may import JAX only inside functions, since exact inference needs none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.data.task import Task
from pbppl.modelling.export import Variables
from pbppl.tabular.inference.family import Family
from pbppl.tabular.inference.trust import LocalTrust
from pbppl.tabular.posterior import Belief, Posterior, Tempering
from pbppl.tabular.problem import Layout, Problem


class Conditioned(ABC):
    """The target's exact posteriors given each of H draws of the latent sites.

    Attributes:
        evidence, expected: (H, G, J) log marginal likelihoods, and posterior mean log likelihoods.
        tested: (G,) the groups whose data bear on λ.
    """

    tempering: Tempering
    evidence: Floats
    expected: Floats
    tested: Bools

    def responsibilities(self, trust: LocalTrust | None) -> Floats:
        """The probability of each λ in each draw and group, with shape (H, G, J)."""
        return np.ones(self.evidence.shape) if trust is None else trust.responsibilities(self.evidence, self.tested)

    @abstractmethod
    def belief(self, responsibilities: Floats) -> Belief: ...

    @abstractmethod
    def kl_from_declared(self) -> Floats:
        """Each draw's KL divergence of its posterior from its untempered prior, for a grid of one λ."""

    @abstractmethod
    def take(self, draws: Ints) -> "Conditioned":
        """n posteriors, in which each group has the one of the draw that this (n, G) array names."""

    def passing(self) -> Floats:
        """How far each group passes the screen for confused actions, from 0 to 1."""
        return np.ones(len(self.tested))

    def contradiction(self) -> tuple[str, ...]:
        """Why the evidence is −∞, if it is."""
        return ()

    def mean_trust(self, responsibilities: Floats) -> Floats:
        """The mean of λ in each group, over all draws."""
        lam = self.tempering.lam
        return np.clip((responsibilities @ lam).mean(axis=0), lam.min(), lam.max())


class Likelihood(ABC):
    """What a log says about the target, given the prior's latent sites.

    `summary` and `log_evidence` run in JAX. They see the log only through `data`, so one
    compilation serves every part of a log.
    """

    @property
    def pilots(self) -> int:
        """How many trial runs the observations need to settle."""
        return 0

    @property
    @abstractmethod
    def data(self) -> Any:
        """The observations, as a tuple of arrays."""

    @abstractmethod
    def summary(self, parameters: tuple[Any, ...]) -> Any:
        """The little that the likelihood needs of the site's parameters."""

    @abstractmethod
    def log_evidence(self, summary: Any, tempering: Tempering, data: Any) -> tuple[Any, Any]:
        """The (G, J) log marginal likelihoods, and the (G,) mask of tested groups."""

    @abstractmethod
    def condition(self, priors: Sequence[Any], tempering: Tempering) -> Conditioned:
        """Bayes' rule for each of these conjugate priors."""

    def started(self, priors: Sequence[Any], grid: Sequence[float]) -> "Likelihood":
        """The likelihood with the observations to begin from, given some draws of the prior."""
        return self

    def updated(self, given: Any, trust: LocalTrust | None) -> "Likelihood":
        """The likelihood with the observations as they stand after a fit, which is its own `Conditioned`."""
        return self


class Explicit(NamedTuple):
    """A conjugate prior at its chosen trust, written out so that a sampler can draw the site itself.

    Attributes:
        distribution: Gives the NumPyro distribution of the groups.
        grid: The trust to fit it with.
        kl: What the choice of trust adds to the KL.
        kept: Fields that the sampled belief takes from the exact one.
    """

    distribution: Callable[[], Any]
    likelihood: Likelihood
    grid: Sequence[float] = (1.0,)
    kl: float = 0.0
    kept: Mapping[str, Any] = {}


class Target(ABC):
    """One site of a prior. A `kind` is the name of its conjugate distribution, or "" where only its value is used.

    Attributes:
        ndim: The axes of the site in full, of which the first two are the states and the actions.
        conjugates: For each kind, the names of the parameters that `read` takes.
        kappa: Spaces the grid of λ for a site that is relaxed.
        theorem: The `PaperBound` for it.
        start_draws: How many draws of a prior a sampler's start is chosen among.
        has_flat_reference: Whether the paper's reference, which is nothing, applies to it.
    """

    name: ClassVar[str]
    ndim: ClassVar[int]
    conjugates: ClassVar[Mapping[str, tuple[str, ...]]]
    kappa: ClassVar[float]
    theorem: ClassVar[Any]
    start_draws: ClassVar[int]
    has_flat_reference: ClassVar[bool] = True

    def tempering(self, grid: Sequence[float], kind: str, reference_weight: float) -> Tempering:
        """The weights of a site of this kind at each λ."""
        reference_weight = reference_weight if self.has_flat_reference else 1.0
        if kind:
            return Tempering.tempered(grid, reference_weight)
        return Tempering.relaxed(grid, self.kappa, reference_weight)

    @abstractmethod
    def read(self, parameters: Sequence[Floats], kind: str, layout: Layout) -> Any:
        """The conjugate prior with these parameters, checked. A value stands as a prior of weight 1."""

    @abstractmethod
    def by_group(self, parameters: Sequence[Floats], layout: Layout) -> Floats:
        """The parameters as one row of numbers for each group."""

    @abstractmethod
    def tempered(self, fn: Any, shape: tuple[int, ...], task: Task | None, lam: float, reference_weight: float) -> Any:
        """A conjugate NumPyro distribution, for a site of this shape, at trust λ."""

    @abstractmethod
    def relaxed(self, value: Any, weight: float, task: Task | None) -> Any:
        """The NumPyro distribution in which a value has `weight` times the reference's."""

    @abstractmethod
    def family(self, prior: Any, problem: Problem, reference_weight: float) -> Family:
        """The exact posteriors of a conjugate prior."""

    @abstractmethod
    def likelihood(self, problem: Problem, whole: Problem, kind: str, reference_weight: float) -> Likelihood:
        """The site's likelihood in a problem that is all or part of a `whole` one."""

    @abstractmethod
    def explicit(self, family: Any, exact: Posterior, grid: Sequence[float]) -> Explicit | str:
        """The prior behind a posterior of its `family`; or else what about it can't be sampled."""

    @abstractmethod
    def log_prior(self, prior: Any, belief: Belief, draws: Variables, reference_weight: float) -> dict[str, Floats]:
        """A conjugate prior's log density at each draw of its sites, with each pair tempered by its mean trust."""

    @abstractmethod
    def entries(self, layout: Layout) -> int:
        """How many numbers the site holds."""

    def stored(self, prior: Any) -> int:
        """How many numbers a conjugate prior adds to a drawn model."""
        return 0

    def pairs(self, groups: Any, layout: Layout) -> Any:
        """Spread an array that has one row a group into one that has a row a pair."""
        return groups

    def joined(self, posterior: Posterior, earlier: Belief | None) -> Posterior:
        """The whole posterior, from one with this site's belief and all sites' terms, and any other site's belief."""
        return posterior


def mixture(weights: Floats, distribution: Any, *parameters: Floats) -> Any:
    """In each group, the mixture over λ of a NumPyro distribution whose parameters have shape (G, J, ...)."""
    import numpyro.distributions as dist

    if weights.shape[1] == 1:
        return distribution(*(parameter[:, 0] for parameter in parameters))
    choice = dist.Categorical(logits=np.log(np.maximum(weights, 1e-300)))
    return dist.MixtureSameFamily(choice, distribution(*parameters))
