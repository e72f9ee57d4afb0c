"""The log density of a prior's latent sites given the log, with everything else summed or integrated out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError, PriorError
from pbppl.core.labels import listing
from pbppl.core.parallel import progress
from pbppl.modelling.precision import own_settings
from pbppl.modelling.programs import Traced
from pbppl.modelling.samplers import Nuts, Sampler, Starts, Svi, log_densities
from pbppl.modelling.settings import Settings
from pbppl.tabular.posterior import Tempering
from pbppl.tabular.posterior.base import default_draws
from pbppl.tabular.priors.latent import Evaluation, LatentPrior
from pbppl.tabular.targets import TARGETS
from pbppl.tabular.targets.base import Likelihood

#: A density counts as large above this many nonzero counts, or entries of the target.
_LARGE_COUNTS = 5000
_LARGE_ENTRIES = 1_000_000
_MOST_STARTS = 2000


class Arguments(NamedTuple):
    """What changes between runs of one compiled density.

    Attributes:
        temperings, data: For each target, its tempering and its likelihood's data.
        log_weights: (targets, J) the log weight of each λ.
        free: If true, the weights are latent instead, with a Dirichlet(1) prior.
        power: The prior's density is raised to it.
        observed: 1, or 0 to ignore the log.
    """

    temperings: list[Tempering]
    log_weights: Any
    data: list[Any]
    free: Any = False
    power: Any = 1.0
    observed: Any = 1.0


def by_target(evaluations: Iterable[Evaluation]) -> list[list[Any]]:
    """For each target, its conjugate prior in each evaluation."""
    return [list(priors) for priors in zip(*(each.parameters for each in evaluations), strict=True)]


class Density:
    """The density, and all that is compiled of it.

    Its vector holds the prior's continuous sites, and then one logit for each target and λ. Unless the weights are
    free, those logits are standard Normals that nothing depends on. They integrate to 1, and let one
    compiled sampler serve both cases. They may also be left off.

    Attributes:
        traced: The density itself, for a sampler.
        large: Whether a gradient is costly.
        short: Whether its samplers make short runs.
    """

    def __init__(
        self,
        prior: LatentPrior,
        likelihoods: Sequence[Likelihood],
        settings: Settings,
        draws: int | None,
        seed: int,
        short: bool,
    ) -> None:
        self.prior = prior
        self.likelihoods = likelihoods
        self.settings = settings
        self.seed = seed
        self.targets = [TARGETS[name] for name in prior.kinds]
        entries = sum(target.entries(prior.problem.layout) for target in self.targets)
        self.large = prior.problem.counts.nnz > _LARGE_COUNTS or entries > _LARGE_ENTRIES
        self.short = short or self.large
        self._asked_draws = draws
        self._forwards = prior.dim <= 6 and entries > 100_000
        self._samplers: dict[str, Sampler] = {}
        self.traced = Traced(self, small=not self.large)
        self._evaluate = Traced(prior.evaluate, small=not self.large)
        self._terms = Traced(self.terms, small=not self.large)

    def __call__(self, u: Any, arguments: Arguments) -> Any:
        logits = u[self.prior.dim :]
        # The softmax of logs of unit exponentials is Dirichlet(1).
        weights = jnp.where(arguments.free, logits - jnp.exp(logits), jax.scipy.stats.norm.logpdf(logits))
        return logsumexp(self.terms(u, arguments), axis=0).sum() + weights.sum()

    def terms(self, u: Any, arguments: Arguments) -> Any:
        """(C, N) the log joint density of each assignment of the discrete sites, unit by unit."""
        dim = self.prior.dim
        enumeration = self.prior.enumeration
        log_weights = arguments.log_weights
        if len(u) > dim:
            log_weights = jnp.where(arguments.free, jax.nn.log_softmax(u[dim:].reshape(log_weights.shape)), log_weights)

        def given(z: dict[str, Any]) -> Any:
            log_prior, summaries = (self._summary_forwards if self._forwards else self._summary)(u[:dim], z)
            each = []
            for i, likelihood in enumerate(self.likelihoods):
                evidence, tested = likelihood.log_evidence(summaries[i], arguments.temperings[i], arguments.data[i])
                each.append(jnp.where(tested, logsumexp(evidence + log_weights[i], axis=1), evidence[:, 0]))
            groups = arguments.observed * jnp.concatenate(each)
            if enumeration.owner is None:
                return arguments.power * log_prior + groups.sum()
            return arguments.power * log_prior + jax.ops.segment_sum(groups, enumeration.owner, len(log_prior))

        return jax.vmap(given)(enumeration.assignments) if enumeration.assignments else given({})[None]

    def _summary(self, u: Any, z: dict[str, Any]) -> tuple[Any, Any]:
        log_prior, parameters, *_ = self.prior.evaluate(u, z)
        return log_prior, [
            likelihood.summary(each) for likelihood, each in zip(self.likelihoods, parameters, strict=True)
        ]

    def _summary_forwards(self, u: Any, z: dict[str, Any]) -> tuple[Any, Any]:
        """`_summary` with derivatives taken forwards. Backwards they would fill an S × A × S array."""
        fixed = jax.lax.stop_gradient(u)
        result = self._summary(fixed, z)
        for i, direction in enumerate(np.eye(len(u))):
            _, slope = jax.jvp(lambda u: self._summary(u, z), (fixed,), (direction,))
            result = jax.tree.map(lambda value, slope, i=i: value + slope * (u[i] - fixed[i]), result, slope)
        return result

    def sampler(self, engine: str) -> Sampler:
        """An engine other than the one that was asked for keeps its own settings."""
        if engine not in self._samplers:
            settings = self.settings if engine == self.settings.engine else Settings(engine)
            least = self._asked_draws or settings.num_samples or self.affordable_draws
            self._samplers[engine] = (Nuts if engine == "nuts" else Svi)(settings, self.prior.shapes, least, self.short)
        return self._samplers[engine]

    def starts(self, arguments: Arguments, rng: np.random.Generator) -> Starts:
        """Draws from the prior and points near 0, the most probable first."""
        J = arguments.log_weights.size
        points = np.concatenate([self._prior_points, rng.uniform(-2, 2, (4, self.prior.dim))])
        points = np.pad(points, ((0, 0), (0, J)))
        values = log_densities(self.traced, arguments, points)
        if not np.isfinite(values).any():  # Side data may leave only a small part of the prior possible.
            points = np.pad(self.prior.forward_draws(_MOST_STARTS, self.seed).points, ((0, 0), (0, J)))
            values = log_densities(self.traced, arguments, points)
        if not np.isfinite(values).any():
            sites = listing(map(repr, self.prior.side_data)) or "its sites"
            raise PriorError(
                f"The prior {self.prior.prior.describe()} has no finite density at its own draws. "
                f"Check {sites} for impossible values."
            )
        width = np.subtract(*np.quantile(self._prior_points, [0.84, 0.16], axis=0)) / 2
        scale = np.pad(np.where(width > 0, width, 1), (0, J), constant_values=1)
        return Starts(points[np.argsort(-values)[: np.isfinite(values).sum()]], scale)

    def assignments(self, points: Floats, arguments: Arguments, rng: np.random.Generator) -> list[dict[str, Any]]:
        """A draw of the discrete sites at each point."""
        enumeration = self.prior.enumeration
        if not enumeration.assignments:
            return [{} for _ in points]
        chosen = enumeration.draw(np.stack([self._terms(u, arguments) for u in points]), rng)
        return [enumeration.values(units) for units in chosen]

    def values(self, points: Floats, assignments: list[dict[str, Any]]) -> dict[str, Any]:
        """The reported sites at each point."""
        each = [self._evaluate(u[: self.prior.dim], z).values for u, z in zip(points, assignments, strict=True)]
        return {name: np.stack([values[name] for values in each]) for name in self.prior.reported}

    def evaluation(self, u: Floats, z: dict[str, Any]) -> Evaluation:
        """The model at a point, with each target's conjugate prior, which is checked, in place of its parameters."""
        prior = self.prior
        result = self._evaluate(u[: prior.dim], z)
        sites = zip(prior.kinds.items(), result.parameters, strict=True)
        return result._replace(
            parameters=[TARGETS[name].read(arrays, kind, prior.problem.layout) for (name, kind), arrays in sites]
        )

    def valid_evaluation(self, u: Floats, z: dict[str, Any]) -> Evaluation | None:
        """`None` far out in the tails, where the model overflows or its target is no distribution."""
        with suppress(PriorError):
            result = self.evaluation(u, z)
            return result if np.all(result.log_prior < np.inf) else None
        return None

    def evaluations(self, points: Floats, assignments: list[dict[str, Any]]) -> Iterator[Evaluation]:
        with progress("Conditioning", len(points)) as bar:
            for u, z in zip(points, assignments, strict=True):
                yield self.evaluation(u, z)
                bar.update(1)

    @cached_property
    def _prior_points(self) -> Floats:
        return self.prior.forward_draws(self.targets[0].start_draws, self.seed).points

    @cached_property
    def prior_targets(self) -> list[list[Any]]:
        """For each target, its conjugate prior at some draws of the latent sites from their own prior."""
        enumeration = self.prior.enumeration
        assignments = [enumeration.nth(i % enumeration.size) for i in range(len(self._prior_points))]
        return by_target(self.evaluations(self._prior_points, assignments))

    @cached_property
    def affordable_draws(self) -> int:
        problem = self.prior.problem
        size = problem.counts.nnz + self.targets[0].stored(self.prior_targets[0][0]) + 24 * problem.layout.n_pairs
        return default_draws(problem, size)

    @property
    def draws(self) -> int:
        """How many draws of the latent sites a posterior keeps: by default all that `num_samples` gives."""
        if not self.settings.num_samples:
            return self._asked_draws or self.affordable_draws
        sampler = self.sampler(self.settings.engine)
        made = sampler.chains * sampler.length
        if (self._asked_draws or 0) > made:
            raise OptionError(f"draws is {self._asked_draws:,}, but `sampler` makes only {made:,}. Leave `draws` out.")
        return self._asked_draws or (made if isinstance(sampler, Nuts) else self.settings.num_samples)

    @cached_property
    def heaviest_tail(self) -> tuple[str, float]:
        """The site whose density falls most slowly, like |u|^−ν, and the 1/ν above which its power integrates."""
        z = self.prior.enumeration.nth(0)
        heaviest = ("", -1.0)
        first = 0
        with own_settings():
            for name, shape in self.prior.shapes.items():
                size = int(np.prod(shape))
                for coordinate, sign in {(i, s) for i in np.linspace(0, size - 1, 20).astype(int) for s in (-1, 1)}:
                    points = np.tile(self._prior_points[0], (2, 1))
                    points[:, first + coordinate] = sign * np.array([1e8, 1e9])
                    near, far = (float(self._evaluate(u, z).log_prior.sum()) for u in points)
                    least = np.log(10) / (near - far) if near > far else 0.0  # An overflow means a light tail.
                    heaviest = max(heaviest, (name, round(least, 4)), key=lambda tail: tail[1])
                first += size
        return heaviest
