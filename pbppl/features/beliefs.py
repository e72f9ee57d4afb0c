"""What the posterior on features believes of its policy. Each part is computed when first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.features.learning import FittedQ
from pbppl.features.models.record import DRAWS, ModelRecord, left_out_scores
from pbppl.features.planner import FeaturePlanner
from pbppl.features.policies import choosing, probabilities
from pbppl.features.policy import Policy
from pbppl.features.priors import PriorValues
from pbppl.features.regression import Regression
from pbppl.features.steps import FeatureSteps
from pbppl.features.trust import Posterior, Trust
from pbppl.study.answers import Estimate, posterior_value
from pbppl.study.eligible import among_eligible
from pbppl.study.learned import Learned

#: Relevance and the model's draws are worked out on at most this many steps.
_SOME = 1000


@dataclass(frozen=True, eq=False)
class FeatureBeliefs(Learned):
    """The `plan` that was learned with a `prior`, or with none.

    Attributes:
        steps: The whole log's, with the prior's values.
        copies: How many times the learner took each fitted step, if not once.
    """

    steps: FeatureSteps
    copies: Ints | None
    prior: PriorValues | None
    plan: FittedQ
    of_learning = ("choices", "shares", "believed_value", "planner", "priced")

    @property
    def is_proposed(self) -> bool:
        """Whether the fit returns the learner's policy. A safe one may return the baseline."""
        return self.safe is None or bool(self.safe.passed)

    @cached_property
    def decisions(self) -> Ints:
        """(N,) what the learner's policy would most likely have done at each logged step."""
        return self.proposed[self.steps.stage, self.steps.state].argmax(axis=1)

    @property
    def fixed_trust(self) -> float | None:
        return self.options.lam if isinstance(self.options.lam, float) else None

    @cached_property
    def planner(self) -> FeaturePlanner:
        fitted = self.study.fitted_log
        rest = 0, len(self.steps) - len(fitted)
        copies = np.pad(np.ones(len(fitted), dtype=int) if self.copies is None else self.copies, rest)
        return FeaturePlanner(self.steps, copies, np.pad(fitted.relative_weight, rest), self.plan, self.fixed_trust)

    @cached_property
    def priced(self) -> list[Policy]:
        """The policy at the budget's higher price; and if it mixes, that at the lower."""
        if self.frontier is None:
            return [self.plan.policy]
        prices = [self.prices.high, self.prices.low] if self.prices.share else [self.prices.high]
        return [self.planner.charged(self.frontier.charge(price)) for price in prices]

    def chances_at(self, frame: pd.DataFrame, prior: Floats, stage: Ints) -> Floats:
        """(n, A) the learner's policy at any rows."""
        each = [choosing(policy.scores(frame, prior, stage).argmax(axis=1), prior.shape[1]) for policy in self.priced]
        return each[0] + np.float64(self.prices.share) * (each[-1] - each[0])

    def baseline_at(self, frame: pd.DataFrame, stage: Ints) -> Floats | None:
        """(n, A) the baseline at any rows; `None` if it is known only at the logged ones, or only by their actions."""
        if self.baseline is None or (known := self.baseline.policy) is None:
            return None
        if (known == known[:, :1]).all() and not self.steps.flags.added:
            return known[stage, 0].astype(float)
        given = self.options.baseline
        given = self.options.logger if isinstance(given, str) and given == "logged" else given
        if given is None:  # A loaded fit has no function, but may have taken one action wherever it could.
            first = known[0][self.steps.eligible.all(axis=1)]
            if not len(first) or np.abs(among_eligible(first[:1], self.steps.eligible) - known).max() > 1e-6:
                return None
            return among_eligible(first[:1].astype(float), self.steps.flags.eligible(frame, known.shape[2]))
        today = replace(self.steps, frame=frame.reset_index(drop=True))
        return probabilities(given, today, "baseline")[stage, np.arange(len(frame))].astype(float)

    @property
    def engine(self) -> str:
        return self.record.engine if self.record else "gaussian process"

    @property
    def prior_name(self) -> str | None:
        return self.prior.name if self.prior else None

    @property
    def lam(self) -> float:
        """The trust in the prior's advantages, averaged over the stages."""
        return float(np.mean([posterior.coefficients[1] for posterior in self.plan.policy.posteriors]))

    @property
    def uses_prior(self) -> bool:
        return any(policy.uses_prior for policy in (self.plan.policy, *self.priced))

    def prior_at(self, frame: pd.DataFrame) -> Floats:
        """What the policy needs of the prior to choose at these rows, which is nothing if it has no trust."""
        if self.prior is None or not self.uses_prior:
            return np.broadcast_to(0.0, (len(frame), *self.steps.prior.shape[1:]))
        return self.prior.at(frame)

    @cached_property
    def choices(self) -> Ints:
        """(T, O) the policy's actions at the log's observations."""
        return self.planner.choices(np.zeros(self.steps.n_actions))

    @property
    def record(self) -> ModelRecord | None:
        """Of the prior, if it is a NumPyro model."""
        return self.prior.record if self.prior else None

    @cached_property
    def fitted_steps(self) -> FeatureSteps:
        """As the learner took them."""
        return self.steps.fitted(len(self.study.fitted_log), self.copies)

    @cached_property
    def _posteriors(self) -> list[Posterior]:
        """Draws of the process and its constant, given the first stage's targets."""
        steps = self.fitted_steps
        policy = self.plan.policy
        features, columns, _ = policy.terms(steps.frame, steps.prior)
        usable = steps.usable(0)
        trust = Trust(Regression(policy.kernel, features, steps.state[usable], steps.action[usable]), columns, None)
        count = self.record.n_draws if self.record else self.options.draws or DRAWS
        return trust.draws(policy.posteriors[0], count, np.random.default_rng([self.options.seed, 9]))

    def _q_draws(self, steps: FeatureSteps, rows: Ints, actions: Ints) -> Floats:
        """(D, n) draws of Q at these observations of some steps."""
        policy = self.plan.policy
        features, columns, rest = policy.terms(steps.frame.iloc[rows], steps.prior[rows])
        own = np.arange(len(rows)), actions
        return np.array([draw.values(features, columns)[own] for draw in self._posteriors]) + rest[own]

    @cached_property
    def believed_value(self) -> Estimate:
        steps = self.fitted_steps
        starts = np.random.default_rng([self.options.seed, 9]).permutation(steps.state[steps.step == 0])[:_SOME]
        chosen = self.priced[0].scores(steps.frame.iloc[starts], steps.prior[starts], 0).argmax(axis=1)
        return posterior_value(self._q_draws(steps, starts, chosen).mean(axis=1), self.options.delta)

    @cached_property
    def predictions(self) -> tuple[Floats, Floats, Floats]:
        """The (n,) first stage's targets at the steps that are shown; their (D, n) log densities; and draws of them.

        Two rewards of one step are Bernoulli, so that their likelihood compares with a model's.
        """
        steps = self.steps.fitted(len(self.study.fitted_log), None)
        shown = steps.shown
        targets = steps.gross[shown]
        if steps.task.horizon != 1:  # They differ from the rewards, and are kept for each step as the learner took it.
            steps = self.fitted_steps
            shown = steps.shown
            targets = self.plan.targets[shown]
        means = self._q_draws(steps, steps.state[shown], steps.action[shown]) + steps.cost[steps.action[shown]]
        rng = np.random.default_rng([self.options.seed, 11])
        if steps.task.horizon == 1 and len(outcomes := np.unique(steps.gross)) == 2:
            chance = ((means - outcomes[0]) / np.ptp(outcomes)).clip(1 / (len(steps) + 2), 1 - 1 / (len(steps) + 2))
            log_likelihood = np.log(np.where(targets == outcomes[1], chance, 1 - chance))
            return targets, log_likelihood, outcomes[1 * (rng.random(chance.shape) < chance)]
        noise = self.plan.policy.posteriors[0].noise
        log_likelihood = -(((targets - means) / noise) ** 2 + np.log(2 * np.pi * noise**2)) / 2
        return targets, log_likelihood, rng.normal(means, noise)

    @property
    def left_out_scores(self) -> Floats:
        """(n,) the log density of each step that is shown, under the posterior without it."""
        if self.record and self.steps.task.horizon != 1:
            return self.record.left_out_scores
        return left_out_scores(self.predictions[1])

    @cached_property
    def shares(self) -> Floats:
        """(C,) each column's share of what the policy expects to lose by choosing with that column shuffled."""
        steps = self.steps
        policy = self.priced[0]
        rng = np.random.default_rng([self.options.seed, 10])
        some = rng.integers(len(self.study.fitted_log), size=_SOME)
        frame = steps.frame.iloc[steps.state[some]].reset_index(drop=True)
        stage = steps.stage[some]
        scores = policy.scores(frame, steps.prior[steps.state[some]], stage)
        own = scores.argmax(axis=1)
        scores += 0 if policy.posteriors[0].speaks_for_untried else policy.penalty(frame)
        losses = np.zeros(len(self.feature_names))
        for j, name in enumerate(self.feature_names):
            shuffled = frame.copy()
            shuffled[name] = frame[name].array[rng.permutation(_SOME)]
            chosen = policy.scores(shuffled, self.prior_at(shuffled), stage).argmax(axis=1)
            losses[j] = np.abs(scores[np.arange(_SOME), own] - scores[np.arange(_SOME), chosen]).mean()
        return losses / (losses.sum() or 1)

    @property
    def feature_names(self) -> list[str]:
        return [name for name in self.steps.frame if name not in self.steps.flags.added]

    @property
    def relevance(self) -> pd.Series:
        """Those shares by name, the largest first."""
        shares = pd.Series(self.shares, self.feature_names, name="relevance")
        return shares.sort_values(ascending=False, kind="stable")
