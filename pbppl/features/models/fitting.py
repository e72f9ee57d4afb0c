"""`FittedModel`: a NumPyro model's posterior on the fitted steps, and the Q-values that follow from it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbppl.core.arrays import Bools, Floats
from pbppl.core.errors import OptionError
from pbppl.core.labels import plural
from pbppl.data import Log
from pbppl.features.learning import learn
from pbppl.features.models.density import Density
from pbppl.features.models.forwards import Forwards
from pbppl.features.models.posterior import Posterior, Sample
from pbppl.features.models.record import ModelRecord
from pbppl.features.models.recording import recorded
from pbppl.features.models.rows import Evidence
from pbppl.features.models.sites import Sites, complete_rows
from pbppl.features.models.values import observing
from pbppl.features.steps import FeatureSteps
from pbppl.features.surface import Surface
from pbppl.modelling.precision import own_settings
from pbppl.study.options import Options

#: How many draws from the prior show the range of its mean rewards, or give its mean Q-values.
_PRIOR_DRAWS = 100


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The `posterior` on these `steps`.

    Attributes:
        guess: (O, A, 1) for a model of `Q` over many steps, its prior mean. The Bellman targets start from it.
    """

    steps: FeatureSteps
    posterior: Posterior
    guess: Floats | None

    @classmethod
    @own_settings()
    def of(
        cls, function: Callable[..., Any], name: str, steps: FeatureSteps, log: Log, options: Options
    ) -> "FittedModel":
        """The `steps` are the log's first."""
        evidence = Evidence.of(function, name, steps, log)
        if "action" in inspect.signature(function).parameters:
            density = _density(evidence, steps)
            guess = None
        else:
            density, guess = _with_likelihood(evidence, steps, options.seed)
        if options.engine == "exact" and density.dim:
            raise OptionError(f"The prior {name} has latent sites, which must be sampled. Leave `engine` out.")
        return cls(steps, Posterior.of(density, options.settings, options.draws, options.seed), guess)

    @property
    def warnings(self) -> tuple[str, ...]:
        lost = len(self.steps) - len(self.posterior.sample.density.evidence)
        gaps = (
            f"The model can't run where a feature that it uses is missing, so its posterior leaves out "
            f"{plural(lost, 'step')}. The learner and the verdict use all. To keep them, fill the gaps in the model."
        )
        return (*self.posterior.run.warnings, *[gaps] * bool(lost))

    def solved(self, kept: Bools | None = None) -> tuple[Surface, Floats]:
        """The Q-values of the posterior on all steps, or on those that are `kept`.

        The second result has, for each step, the (A,) change in its own Q-values if it too were left out.
        """
        sample = self.posterior.sample if kept is None else self._given(kept)
        forwards = Forwards(sample, self.steps, self.posterior.seed)
        changes = np.zeros((len(self.steps), self.steps.n_actions))
        changes[sample.density.evidence.record] = forwards.left_out_changes()
        return forwards.surface, changes

    def _given(self, kept: Bools) -> Sample:
        density = self.posterior.sample.density
        record = density.evidence.record
        if self.guess is not None:  # The targets come from a plan, which must not have seen the other steps either.
            targets = _targets(replace(self.steps, prior=self.guess), kept, self.posterior.seed)
            density = replace(density, evidence=replace(density.evidence, columns={"target": targets[record]}))
        return self.posterior.given(density, kept[record])

    @cached_property
    def record(self) -> ModelRecord:
        return recorded(self.posterior, self.steps)


def _density(evidence: Evidence, steps: FeatureSteps) -> Density:
    evidence = evidence.only(complete_rows(evidence, steps.task))
    return Density.of(evidence, steps.task, Sites.of(evidence, steps.task))


def _with_likelihood(evidence: Evidence, steps: FeatureSteps, seed: int) -> tuple[Density, Floats | None]:
    """For a model of `R` or `Q`: its density, and over many steps its mean Q-values under the prior.

    Two rewards are Bernoulli, if the model's means stay between them. Any others, and Bellman targets, are Normal.
    """
    density = _density(observing(evidence, "reward", steps.as_logged), steps)
    outcomes = np.unique(steps.as_logged)
    if steps.task.horizon == 1 and len(outcomes) != 2:
        return density, None
    prior = Sample.forwards(density, _PRIOR_DRAWS, np.random.default_rng([seed, 21]))
    if steps.task.horizon == 1:
        means = np.array([each.means["reward"] for each in prior.evaluations()])
        if outcomes[0] <= means.min() and means.max() <= outcomes[1]:
            density = _density(observing(evidence, "reward", steps.as_logged, (outcomes[0], outcomes[1])), steps)
        return density, None
    everywhere = replace(prior, seen=~prior.seen)
    guess = Forwards(everywhere, steps, seed).surface.values(steps.frame)[..., None] + steps.cost[:, None]
    targets = _targets(replace(steps, prior=guess), np.ones(len(steps), dtype=bool), seed)
    return _density(observing(evidence, "target", targets), steps), guess


def _targets(steps: FeatureSteps, kept: Bools, seed: int) -> Floats:
    """(N,) the Bellman targets of a plan on the steps that are `kept`, with NaN for the others."""
    targets = np.full(len(steps), np.nan)
    targets[kept] = learn(steps.take(kept).pruned(), Options(seed=seed)).targets - steps.cost[steps.action[kept]]
    return np.where(steps.usable(0), targets, np.nan)
