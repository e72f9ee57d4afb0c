"""`assess`: what follows from a learned policy. Each part is computed when first asked for, and then kept."""

import platform
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pbppl.assessment.estimates import Estimate, Improvement, StudentT, posterior_gain, posterior_value
from pbppl.assessment.held_out import (
    FoldFits,
    HeldOut,
    cross_fitted,
    cross_fitted_differences,
    fitted_folds,
    for_fixed_policy,
    holdout_differences,
)
from pbppl.core.arrays import Floats, Ints
from pbppl.data import Log
from pbppl.modelling.base import Prior
from pbppl.study.options import Options
from pbppl.tabular.bounds import Score
from pbppl.tabular.guarantees import Guarantee
from pbppl.tabular.guarantees.certifier import Certifier
from pbppl.tabular.guarantees.checks import Check, check_log
from pbppl.tabular.guarantees.ladder import Climb, climb
from pbppl.tabular.guarantees.weighting import weighting_warnings
from pbppl.tabular.inference.data import ConjugatePrior
from pbppl.tabular.learning import Learned, declared_prior, trust_curve
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import advantages, occupancy, policy_values, step_values
from pbppl.tabular.posterior import Belief, Posterior
from pbppl.tabular.posterior.base import Variables
from pbppl.tabular.problem import Problem
from pbppl.tabular.problem.policies import Baseline, choosing
from pbppl.tabular.problem.study import Study
from pbppl.tabular.targets import TARGETS

#: The most draws from the prior that are exported, without latent sites and with them.
_PRIOR_DRAWS = 200
_LATENT_PRIOR_DRAWS = 500
#: How many of the pairs that the prior fits worst are kept.
_MISFITS = 5
#: The costly results that owe nothing to the baseline or to rivals.
_OF_LEARNING = (
    *("draws", "prior_name", "bound_name", "lam_option", "fitting_warnings", "provenance", "fold_fits", "p_best"),
    *("curve", "_reweighted_curve", "prior_draws", "prior_replicates", "log_prior", "misfits"),
)


@dataclass(frozen=True, eq=False)
class Assessment:
    """A learned policy, and all that is needed to judge it. A loaded one has its costly parts filled in.

    Attributes:
        rivals: How many policies it is picked from. The verdict and each guarantee get that share of δ.
    """

    study: Study
    model: Prior | None
    options: Options
    learned: Learned
    baseline: Baseline | None
    rivals: int = 1

    @property
    def posterior(self) -> Posterior:
        return self.learned.posterior

    @property
    def belief(self) -> Belief:
        return self.posterior.belief

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    @cached_property
    def bold(self) -> Floats:
        """(P,) or (H, P) the probability of each pair under the learned policy."""
        return choosing(self.learned.pairs, self.problem.layout.n_pairs)

    @cached_property
    def climb(self) -> Climb | None:
        """With `safe`, how far towards the learned policy a gain is guaranteed."""
        if not (self.options.safe and self.baseline):
            return None
        baseline = np.broadcast_to(self.baseline.policy, self.bold.shape).copy()
        result = climb(self._certifier(), self.bold, baseline, self.options.delta / self.rivals)
        if failed := [check.name for check in self.checks if check.warning]:
            # The rungs still count, so that the shares of δ do not depend on the holdout.
            reason = f"The log fails a check of what a guarantee assumes: {failed[0].lower()}."
            return Climb(baseline, rungs=result.rungs, reason=reason)
        return result

    @property
    def tries(self) -> int:
        """How many policies the holdout picked this one from."""
        return 1 if self.climb is None else self.climb.rungs + 1

    @property
    def policy(self) -> Floats:
        """(P,) or (H, P) the probability of each pair."""
        return self.bold if self.climb is None else self.climb.policy

    @cached_property
    def chosen(self) -> Ints:
        """The pairs that the policy may take, step by step and state by state."""
        return np.nonzero(self.policy)[-1]

    @cached_property
    def likeliest(self) -> Ints:
        """(S,) or (H, S) the pair that the policy most often takes, −1 in terminal states."""
        layout = self.problem.layout
        return layout.first_pairs(self.policy == layout.best(self.policy)[..., layout.state])

    @cached_property
    def deciding_log(self) -> Log:
        """All of the log that had a say in the policy."""
        return self.study.fitted_log if self.climb is None else self.study.ordering.log

    @cached_property
    def draws(self) -> int:
        return self.posterior.draws(self.options.draws)

    @cached_property
    def prior_name(self) -> str | None:
        return self.model.describe() if self.model else None

    @cached_property
    def bound_name(self) -> str:
        return self.options.bound_for(self.belief.site).name

    @cached_property
    def lam_option(self) -> str | float:
        """How λ was set: "local", "global" or the number given."""
        return self.options.lam_for(self.options.bound_for(self.belief.site)) if self.model else 0.0

    @cached_property
    def log_summary(self) -> str:
        return self.study.describe()

    @cached_property
    def transitions(self) -> int:
        """How many were read."""
        return len(self.study.ordering.log)

    @cached_property
    def fitting_warnings(self) -> tuple[str, ...]:
        return *self.study.warnings, *weighting_warnings(self.study, learned=True), *self.learned.warnings

    @cached_property
    def provenance(self) -> dict[str, str]:
        """Where the fit came from, by title."""
        used = vars(self.options) | {
            "lam": self.lam_option,
            "caution": self.options.caution_for(self.options.bound_for(self.belief.site)),
            "draws": self.draws,
            "baseline": self.baseline and self.baseline.source,
            "safe": self.options.safe or None,
            "logger": self.study.logger and "given",
        }
        return {
            "Log": ", ".join(dict.fromkeys(Path(origin.name).name for origin in self.study.source.origins)),
            "SHA-256 of its transitions": self.study.source.digest(),
            "Options": ", ".join(f"{name}={value!r}" for name, value in used.items() if value is not None),
            "Versions": versions(),
        }

    @cached_property
    def curve(self) -> dict[float, Score]:
        """In full, which may take runs of the sampler."""
        return trust_curve(self.learned, self.options, sample=True) if self._has_gaps else self.known_curve

    @cached_property
    def _reweighted_curve(self) -> dict[float, Score]:
        return trust_curve(self.learned, self.options, sample=False)

    @property
    def _has_gaps(self) -> bool:
        return any(np.isnan(score.objective) for score in self._reweighted_curve.values())

    @property
    def known_curve(self) -> dict[float, Score]:
        """As far as it can be had without the sampler, or has been asked for."""
        return vars(self).get("curve") or self._reweighted_curve

    @property
    def _has_latent_sites(self) -> bool:
        return bool(self.posterior.sampling and self.posterior.sampling.latents)

    @cached_property
    def _declared(self) -> tuple[Posterior, int]:
        """The prior, and how many draws stand for it."""
        most = min(self.draws, _LATENT_PRIOR_DRAWS if self._has_latent_sites else _PRIOR_DRAWS)
        prior = declared_prior(self.learned, most)
        return prior, prior.draws(most)

    @cached_property
    def prior_draws(self) -> Variables:
        prior, draws = self._declared
        return prior.latent_variables() | prior.belief.prior_variables(self.policy, draws, self.options.seed)

    @cached_property
    def prior_replicates(self) -> Floats | None:
        """(draws, N) what each of the prior's draws would have had observed. A fit saved in format 1 has none."""
        prior, draws = self._declared
        return self.belief.observations(draws, self.options.seed, prior.belief).replicates

    @cached_property
    def log_prior(self) -> dict[str, Floats]:
        """At each posterior draw, the log prior density of each latent site; or with none, of small targets."""
        prior = self.learned.prior
        if not isinstance(prior, ConjugatePrior):
            return self.posterior.sampling.log_prior if self.posterior.sampling else {}
        draws = self.belief.site_variable(self.draws, self.options.seed)
        if not draws.keys() >= self.belief.trusts.keys():
            return {}
        weight = self.options.bound_for(self.belief.site).reference_weight
        return TARGETS[prior.target].log_prior(prior, self.belief, draws, weight)

    @cached_property
    def misfits(self) -> list[tuple[int, str]]:
        """The visited pairs that the prior fits worst, each with its largest miss in words.

        The least trusted come first, and among equals the most surprising. Latent sites are at their prior, since
        fitted to the log they would hide the miss. A prior on `Q` states no more than the log's value.
        """
        belief = self.belief
        if self._has_latent_sites and belief is belief.transitions:
            belief = declared_prior(self.learned, _LATENT_PRIOR_DRAWS, observed=True).belief
        return worst_pairs(belief, self.belief.trust)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return check_log(self.study.ordering.log, self.study.whole.layout)

    @cached_property
    def guarantee(self) -> Guarantee:
        delta = self.options.delta / self.rivals
        certifier = self._certifier()
        guarantee = replace(certifier.learned(self.policy, delta / self.tries), delta=delta)
        return certifier.explained(guarantee, self.policy, learned=True)

    @cached_property
    def guaranteed_gain(self) -> float | None:
        if self.baseline is None:
            return None
        if self.climb is not None:
            return self.climb.lower
        return self._certifier().gain(self.policy, self.baseline, self.options.delta / self.rivals)

    @cached_property
    def needed_for_gain(self) -> int | None:
        """Roughly how many transitions would guarantee the estimated gain, if this log does not."""
        if self.baseline is None or self.held_out is None or self.guaranteed_gain is None or self.guaranteed_gain > 0:
            return None
        policy = self.policy
        gain = self.held_out.gain
        if self.climb is not None:
            if self.climb.reason is not None:
                return None
            policy = self.bold if self.climb.failed is None else self.climb.failed
            gain = for_fixed_policy(self.study, policy, self.baseline).gain
        if gain is None or gain.reason is not None:
            return None
        return self._certifier().needed(policy, self.baseline.policy, gain.mean, learned=True)

    def _certifier(self) -> Certifier:
        model = self.belief.transitions.mean_model(with_reference=False) if self.study.cut else None
        return Certifier(self.study, self.learned.prior, model)

    def values(self, *policies: Floats) -> Floats:
        """(policies, draws, S) the values of (P,) policies. Every policy meets the same draws of the model."""
        models = self.belief.transitions.models(self.draws, self.options.seed, "Evaluating")
        return np.concatenate([[policy_values(mdp, policy) for policy in policies] for _, mdp in models], axis=1)

    def believed(self, V: Floats) -> Estimate:
        """The posterior of a value from the start, from its (draws, S) values."""
        return posterior_value(V @ self.problem.task.start, self.options.delta)

    @cached_property
    def value_draws(self) -> Floats:
        """(1 or 2, draws, S) the values of the policy, and of the baseline if there is one."""
        return self.values(self.policy, *([self.baseline.policy] if self.baseline else []))

    @property
    def V(self) -> Floats:
        return self.value_draws[0]

    @cached_property
    def mean_values(self) -> Floats:
        """(H, S) the posterior mean of the policy's values at each step; with no horizon, H is 1."""
        if self.problem.layout.horizon is None:
            return self.V.mean(axis=0)[None]
        models = self.belief.transitions.models(self.draws, self.options.seed, "Evaluating")
        return np.asarray(sum(mdp.by_copy(step_values(mdp, self.policy)).sum(axis=0) for _, mdp in models)) / self.draws

    @cached_property
    def believed_value(self) -> Estimate:
        return self.believed(self.V)

    @cached_property
    def believed_gain(self) -> Improvement | None:
        if self.baseline is None:
            return None
        ours, theirs = self.value_draws @ self.problem.task.start
        return posterior_gain(ours, theirs, self.options.delta, self.guaranteed_gain)

    @cached_property
    def _mean_model(self) -> MDP:
        return self.belief.transitions.mean_model()

    @cached_property
    def _taken(self) -> Floats:
        """(H, P) the policy's occupancy in the mean model."""
        return occupancy(self._mean_model, self.policy, self.problem.task.start)

    @property
    def expected_value(self) -> float:
        """The policy's value in the mean model. That is its posterior mean to first order, and takes no draws."""
        return float(self._taken.sum(axis=0) @ self._mean_model.reward)

    @cached_property
    def impact(self) -> Floats:
        return self.impact_of(self.policy)

    def impact_of(self, policy: Floats) -> Floats:
        """(P,) each pair's part of a policy's gain in the mean model: how often it is taken, times its advantage."""
        assert self.baseline is not None
        advantage = advantages(self._mean_model, step_values(self._mean_model, self.baseline.policy))
        taken = self._taken if policy is self.policy else occupancy(self._mean_model, policy, self.problem.task.start)
        return (taken * advantage).sum(axis=0)

    @cached_property
    def held_out(self) -> HeldOut | None:
        """The estimates from steps that did not choose the policy. A fit saved in format 1 has none."""
        if self.climb is not None and self.baseline is not None:
            # The policy keeps parts of this very baseline, so the log's later frequencies must not stand in for it.
            return for_fixed_policy(self.study, self.policy, replace(self.baseline, source="given"))
        if self.study.cut is not None:
            return for_fixed_policy(self.study, self.policy, self.baseline)
        return cross_fitted(self.study, self.options.seed, self.fold_fits, self.baseline)

    @cached_property
    def fold_fits(self) -> FoldFits:
        """Only a fit with no holdout needs them."""
        return fitted_folds(self.study, self.model, self.options, self.learned)

    def value_differences(self, others: Sequence["Assessment"]) -> list[StudentT]:
        """Its held-out value less that of each other fit to the same study."""
        if self.study.cut is not None:
            return holdout_differences(self.study, [each.policy for each in (self, *others)])[1:]
        rivals = [each.fold_fits for each in (self, *others)]
        return cross_fitted_differences(self.study, self.options.seed, rivals)[1:]

    def among(self, study: Study, shared: Options, rivals: int) -> "Assessment":
        """As one of several on a study like its own, with their baseline. Nothing is learned again."""
        options = replace(self.options, bound=shared.bound, baseline=shared.baseline, logger=shared.logger)
        entry = Assessment(study, self.model, options, self.learned, study.baseline(shared.baseline), rivals)
        vars(entry).update({name: value for name, value in vars(self).items() if name in _OF_LEARNING})
        return entry

    @cached_property
    def value(self) -> Estimate:
        if self.held_out is None:
            return self.believed_value
        return self.held_out.value.as_value(self.options.delta / self.tries, self.problem.declared_value_range)

    @cached_property
    def baseline_value(self) -> Estimate:
        if self.held_out is None or self.held_out.baseline is None:
            return self.believed(self.value_draws[-1])
        return self.held_out.baseline.as_value(self.options.delta, self.problem.declared_value_range)

    @cached_property
    def improvement(self) -> Improvement | None:
        if self.held_out is None or self.held_out.gain is None:
            return self.believed_gain
        gain = self.held_out.gain.as_gain(
            self.options.delta, self.guaranteed_gain, self.checks, self.rivals * self.tries
        )
        return replace(gain, needed=self.needed_for_gain)

    @cached_property
    def p_best(self) -> Floats:
        """(P,) or (H, P) the share of draws in which each pair is optimal, alone or tied."""
        wins = sum(batch.sum(axis=0) for batch in self.belief.optimal_pairs(self.draws, self.options.seed))
        return np.asarray(wins) / self.draws

    @cached_property
    def usage(self) -> Floats:
        """(P,) the share of the policy's discounted steps that it takes in each pair, in the mean model."""
        visits = self._taken.sum(axis=0)
        return visits / (visits.sum() or 1)

    @cached_property
    def basis(self) -> np.ndarray:
        """(P,) what each pair's transitions rest on: "data", "prior" or "none"."""
        return np.where(self.problem.pooled_visits > 0, "data", np.where(self.belief.informed, "prior", "none"))

    @cached_property
    def lam(self) -> float:
        """The mean trust over visited pairs."""
        visited = self.problem.pooled_visits > 0
        trust = self.belief.trust[visited if visited.any() else slice(None)]
        return float(np.clip(trust.mean(), trust.min(), trust.max()))


def worst_pairs(belief: Belief, trust: Floats) -> list[tuple[int, str]]:
    pairs, gap, miss = belief.misfits()
    return [(int(pairs[i]), miss(i)) for i in np.lexsort((-gap, trust[pairs].round(2)))[:_MISFITS]]


def versions() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("pbppl", "numpy", "scipy", "jax", "numpyro"))
    return f"{packages}, Python {platform.python_version()}"


def assess(
    study: Study,
    model: Prior | None,
    options: Options,
    learned: Learned,
    rivals: int = 1,
    executor: Executor | None = None,
) -> Assessment:
    """With an `executor` the folds are fitted at once, since it may be gone by the time that they are asked for."""
    assessment = Assessment(study, model, options, learned, study.baseline(options.baseline), rivals)
    if executor is not None and study.cut is None:
        vars(assessment).update(fold_fits=fitted_folds(study, model, options, learned, executor))
    return assessment
