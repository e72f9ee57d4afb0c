"""What a table's posterior believes of the policy that a fit returns. Each part is computed when first asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.bounds.evidence import Score
from pbppl.core.arrays import Floats, Ints
from pbppl.modelling.base import Prior
from pbppl.modelling.export import Variables
from pbppl.study.answers import Estimate, posterior_value
from pbppl.study.learned import Learned
from pbppl.tabular.inference.data import ConjugatePrior
from pbppl.tabular.learning import Plan, declared_prior, planner_of, trust_curve
from pbppl.tabular.options import bound_for, lam_for
from pbppl.tabular.planner import TablePlanner
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import advantages, occupancy, policy_values, step_values
from pbppl.tabular.posterior import Belief, Posterior, QValues
from pbppl.tabular.problem import Problem
from pbppl.tabular.targets import TARGETS

#: The most draws from the prior that are exported, without latent sites and with them.
_PRIOR_DRAWS = 200
_LATENT_PRIOR_DRAWS = 500
#: How many of the pairs that the prior fits worst are kept.
_MISFITS = 5


@dataclass(frozen=True, eq=False)
class TableBeliefs(Learned):
    """The `plan` that was learned with a `model`, or with none. Policies are (P,) or (H, P) chances of the pairs."""

    model: Prior | None
    plan: Plan
    of_learning = (
        *("draws", "prior_name", "bound_name", "lam_option", "p_best", "curve", "_reweighted_curve"),
        *("prior_draws", "prior_replicates", "log_prior", "misfits", "planner"),
    )

    @cached_property
    def planner(self) -> TablePlanner:
        return planner_of(self.plan, self.options)

    @cached_property
    def adopted(self) -> Floats:
        """The policy that the fit returns, which with `safe` may keep parts of the baseline."""
        if self.safe is None or self.safe.policy is None:
            return self.proposed
        return np.broadcast_to(self.safe.policy, self.proposed.shape)

    @property
    def baseline_policy(self) -> Floats:
        assert self.baseline is not None
        assert self.baseline.policy is not None
        return self.baseline.policy

    @property
    def posterior(self) -> Posterior:
        return self.plan.posterior

    @property
    def belief(self) -> Belief:
        return self.posterior.belief

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    @cached_property
    def chosen(self) -> Ints:
        """The pairs that the policy may take, step by step and state by state."""
        return np.nonzero(self.adopted)[-1]

    @cached_property
    def likeliest(self) -> Ints:
        """(S,) or (H, S) the pair that the policy most often takes, −1 in terminal states."""
        layout = self.problem.layout
        return layout.first_pairs(self.adopted == layout.best(self.adopted)[..., layout.state])

    @cached_property
    def draws(self) -> int:
        return self.posterior.draws(self.options.draws)

    @cached_property
    def prior_name(self) -> str | None:
        return self.model.describe() if self.model else None

    @cached_property
    def bound_name(self) -> str:
        return bound_for(self.options, self.belief.site).name

    @cached_property
    def lam_option(self) -> str | float:
        """How λ was set: "local", "global" or the number given."""
        return lam_for(self.options, bound_for(self.options, self.belief.site)) if self.model else 0.0

    @cached_property
    def curve(self) -> dict[float, Score]:
        """In full, which may take runs of the sampler."""
        return trust_curve(self.plan, self.options, sample=True) if self._has_gaps else self.known_curve

    @cached_property
    def _reweighted_curve(self) -> dict[float, Score]:
        return trust_curve(self.plan, self.options, sample=False)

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
        prior = declared_prior(self.plan, most)
        return prior, prior.draws(most)

    @cached_property
    def prior_draws(self) -> Variables:
        prior, draws = self._declared
        return prior.latent_variables() | prior.belief.prior_variables(self.adopted, draws, self.options.seed)

    @cached_property
    def prior_replicates(self) -> Floats | None:
        """(draws, N) what each of the prior's draws would have had observed. A fit saved in format 1 has none."""
        prior, draws = self._declared
        return self.belief.observations(draws, self.options.seed, prior.belief).replicates

    @cached_property
    def log_prior(self) -> dict[str, Floats]:
        """At each posterior draw, the log prior density of each latent site; or with none, of small targets."""
        prior = self.plan.prior
        if not isinstance(prior, ConjugatePrior):
            return self.posterior.sampling.log_prior if self.posterior.sampling else {}
        draws = self.belief.site_variable(self.draws, self.options.seed)
        if not draws.keys() >= self.belief.trusts.keys():
            return {}
        weight = bound_for(self.options, self.belief.site).reference_weight
        return TARGETS[prior.target].log_prior(prior, self.belief, draws, weight)

    @cached_property
    def misfits(self) -> list[tuple[int, str]]:
        """The visited pairs that the prior fits worst, each with its largest miss in words.

        The least trusted come first, and among equals the most surprising. Latent sites are at their prior, since
        fitted to the log they would hide the miss. A prior on `Q` states no more than the log's value.
        """
        belief = self.belief
        if self._has_latent_sites and belief is belief.transitions:
            belief = declared_prior(self.plan, _LATENT_PRIOR_DRAWS, observed=True).belief
        return worst_pairs(belief, self.belief.trust)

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
        return self.values(self.adopted, *([self.baseline_policy] if self.baseline else []))

    @property
    def V(self) -> Floats:
        return self.value_draws[0]

    @cached_property
    def mean_values(self) -> Floats:
        """(H, S) the posterior mean of the policy's values at each step; with no horizon, H is 1."""
        if self.problem.layout.horizon is None:
            return self.V.mean(axis=0)[None]
        models = self.belief.transitions.models(self.draws, self.options.seed, "Evaluating")
        return (
            np.asarray(sum(mdp.by_copy(step_values(mdp, self.adopted)).sum(axis=0) for _, mdp in models)) / self.draws
        )

    @cached_property
    def believed_value(self) -> Estimate:
        return self.believed(self.V)

    @cached_property
    def _mean_model(self) -> MDP:
        return self.belief.transitions.mean_model()

    @cached_property
    def _taken(self) -> Floats:
        """(H, P) the policy's occupancy in the mean model."""
        return occupancy(self._mean_model, self.adopted, self.problem.task.start)

    @property
    def expected_value(self) -> float:
        """The policy's value in the mean model. That is its posterior mean to first order, and takes no draws."""
        return float(self._taken.sum(axis=0) @ self._mean_model.reward)

    @cached_property
    def q_values(self) -> Floats:
        """(H, P) a prior on `Q`'s posterior mean; or else what each pair is worth if the policy follows it."""
        if isinstance(self.belief, QValues):
            return self.belief.mean[None]
        V = step_values(self._mean_model, self.adopted)
        return advantages(self._mean_model, V) + V[:, self.problem.layout.state]

    @cached_property
    def impact(self) -> Floats:
        return self.impact_of(self.adopted)

    def impact_of(self, policy: Floats) -> Floats:
        """(P,) each pair's part of a policy's gain in the mean model: how often it is taken, times its advantage."""
        advantage = advantages(self._mean_model, step_values(self._mean_model, self.baseline_policy))
        taken = self._taken if policy is self.adopted else occupancy(self._mean_model, policy, self.problem.task.start)
        return (taken * advantage).sum(axis=0)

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
    """The pairs that a prior fits worst, each with its largest miss in words."""
    pairs, gap, miss = belief.misfits()
    return [(int(pairs[i]), miss(i)) for i in np.lexsort((-gap, trust[pairs].round(2)))[:_MISFITS]]
