"""What the posterior on features believes of its policy. Each part is computed when first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.features.bellman import Bellman
from pbppl.features.learning import FittedQ
from pbppl.features.policies import probabilities
from pbppl.features.priors import PriorValues
from pbppl.features.steps import FeatureSteps
from pbppl.features.trust import prior_columns
from pbppl.study.answers import Estimate, posterior_value
from pbppl.study.learned import Learned

#: Relevance and the model's draws are worked out on at most this many steps.
_SOME = 1000


class Draws(NamedTuple):
    """Given the first stage's targets: the value `J`, β at full trust, and some `targets`' means."""

    J: Floats
    beta: Floats
    means: Floats
    targets: Floats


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
    of_learning = ("choices", "shares", "draws")

    @property
    def is_proposed(self) -> bool:
        """Whether the fit returns the learner's policy. A safe one may return the baseline."""
        return self.safe is None or bool(self.safe.passed)

    @cached_property
    def decisions(self) -> Ints:
        """(N,) what the learner's policy would have done at each logged step."""
        return self.choices[self.steps.stage, self.steps.state]

    def baseline_at(self, frame: pd.DataFrame, stage: Ints) -> Floats | None:
        """(n, A) the baseline at any rows; `None` if it is known only at the logged ones, or only by their actions."""
        if self.baseline is None or (known := self.baseline.policy) is None:
            return None
        if (known == known[:, :1]).all():
            return known[stage, 0].astype(float)
        given = self.options.baseline
        given = self.options.logger if isinstance(given, str) and given == "logged" else given
        if given is None:
            return None
        today = replace(self.steps, frame=frame.reset_index(drop=True))
        return probabilities(given, today, "baseline")[stage, np.arange(len(frame))].astype(float)

    @property
    def prior_name(self) -> str | None:
        return self.prior.name if self.prior else None

    @property
    def lam(self) -> float:
        """The trust in the prior's advantages, averaged over the stages."""
        return float(np.mean([posterior.coefficients[1] for posterior in self.plan.policy.posteriors]))

    def prior_at(self, frame: pd.DataFrame) -> Floats:
        """What the policy needs of the prior to choose at these rows, which is nothing if it has no trust."""
        if self.prior is None or not self.plan.policy.uses_prior:
            return np.broadcast_to(0.0, (len(frame), *self.steps.prior.shape[1:]))
        return self.prior.at(frame)

    @cached_property
    def choices(self) -> Ints:
        """(T, O) the policy's actions at the log's observations."""
        return self.plan.policy.choices(self.steps.frame, self.steps.prior)

    @cached_property
    def draws(self) -> Draws:
        steps = self.steps.fitted(len(self.study.fitted_log), self.copies)
        policy = self.plan.policy
        rng = np.random.default_rng([self.options.seed, 9])
        inputs = policy.encoding.inputs(steps.frame)
        trust = Bellman(steps, policy.kernel, policy.kernel.features(inputs)).trusts[0]
        count = self.options.draws or 400
        draws = trust.draws(policy.posteriors[0], count, rng)[0]
        # At a lower trust the latent sites would grow to make up for it, and no longer mean what the model says.
        declared = replace(trust, lam=1.0)
        beta = declared.draws(declared.posterior(self.plan.targets[steps.usable(0)]), count, rng)[1]

        starts = rng.permutation(steps.state[steps.step == 0])[:_SOME]
        # Every prior gets the same steps, so that their likelihoods can be compared.
        some = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(steps.usable(0)))[:_SOME])
        rows = np.append(starts, steps.state[some])
        chosen = policy.scores(steps.frame.iloc[starts], steps.prior[starts], 0).argmax(axis=1)
        at = np.arange(len(rows)), np.append(chosen, steps.action[some])
        features = policy.kernel.features(inputs[rows])
        columns = prior_columns(steps.prior[rows])
        q = np.array([draw.values(features, columns)[at] for draw in draws])
        return Draws(q[:, : len(starts)].mean(axis=1), beta, q[:, len(starts) :], self.plan.targets[some])

    @cached_property
    def believed_value(self) -> Estimate:
        return posterior_value(self.draws.J, self.options.delta)

    @cached_property
    def shares(self) -> Floats:
        """(C,) each column's share of what the policy expects to lose by choosing with that column shuffled."""
        steps = self.steps
        policy = self.plan.policy
        rng = np.random.default_rng([self.options.seed, 10])
        some = rng.integers(len(self.study.fitted_log), size=_SOME)
        frame = steps.frame.iloc[steps.state[some]].reset_index(drop=True)
        stage = steps.stage[some]
        scores = policy.scores(frame, steps.prior[steps.state[some]], stage)
        losses = np.zeros(frame.shape[1])
        for j, name in enumerate(frame):
            shuffled = frame.copy()
            shuffled[name] = frame[name].array[rng.permutation(_SOME)]
            chosen = policy.scores(shuffled, self.prior_at(shuffled), stage).argmax(axis=1)
            losses[j] = (scores.max(axis=1) - scores[np.arange(_SOME), chosen]).mean()
        return losses / (losses.sum() or 1)

    @property
    def relevance(self) -> pd.Series:
        """Those shares by name, the largest first."""
        shares = pd.Series(self.shares, self.steps.frame.columns, name="relevance")
        return shares.sort_values(ascending=False, kind="stable")
