"""A trial on measurements."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.bellman import Bellman
from pbppl.features.policies import choosing
from pbppl.features.rules import Tree
from pbppl.features.steps import FeatureSteps
from pbppl.features.trust import prior_columns
from pbppl.study.acting import Rows, drawn_actions
from pbppl.study.design import DRAWS, Cost, Design, Pairs, Shares
from pbppl.study.eligible import among_eligible

#: The baseline is evaluated on at most this many logged steps, and the cost and the length are summed over this many.
_SAMPLE = 10_000
_SOME = 1000
#: This many draws of Q-values are held at a time, to bound the memory.
_CHUNK = 1 << 22
#: A tree that mimics a baseline has at most this many leaves. Logged actions are noisy, so a leaf needs many of those.
_LEAVES = 64
_LOGGED_LEAF = 50
#: The cost's bound lets every row be this many posterior standard deviations worse than expected. With 2, the
#: benchmark's worlds broke the cap in a tenth of the logs.
_PESSIMISM = 3


@dataclass(frozen=True, eq=False)
class MeasuredDesign(Design):
    """The design of a trial on measurements. Its policies are (n, A) for n rows, each with its stage."""

    beliefs: FeatureBeliefs

    @cached_property
    def _errors(self) -> list[Floats]:
        """For each covariance of the policy, (draws, A, k) errors in the actions' own weights, in units of noise.

        The shared weights move all actions alike, so they decide nothing.
        """
        policy = self.beliefs.plan.policy
        shared = len(policy.kernel.shared)
        rng = np.random.default_rng([self.beliefs.options.seed, 13])
        errors: list[Floats] = []
        for covariance in policy.covariances:
            own = covariance[shared:, shared:].astype(float)
            half = rng.multivariate_normal(np.zeros(len(own)), own, DRAWS // 2, check_valid="ignore", method="eigh")
            errors.append(np.vstack([half, -half]).reshape(DRAWS, policy.kernel.n_actions, -1))
        return errors

    def _q_draws(self, rows: pd.DataFrame, prior: Floats, stage: Ints) -> Floats:
        """Posterior draws of Q at some rows, (draws, n, A), given the fit's Bellman targets.

        They are net of a budget's price. An action that is not eligible is below all others.
        """
        policy = self.beliefs.priced[0]
        noise = np.array([posterior.noise for posterior in policy.posteriors])[stage]
        features = policy.kernel.own.features(policy.encoding.inputs(rows)) * noise[:, None]
        last = stage == len(policy.posteriors) - 1
        q = np.tile(policy.scores(rows, prior, stage, cautious=False), (DRAWS, 1, 1))
        for which, errors in ((~last, self._errors[0]), (last, self._errors[-1])):
            q[:, which] += np.einsum("nk,dak->dna", features[which], errors, optimize=True)
        return np.where(self._eligible(rows), q, q.min() - 1)

    def _eligible(self, rows: pd.DataFrame) -> Bools:
        return self.beliefs.steps.flags.eligible(rows, self.beliefs.steps.n_actions)

    def _inputs(self, rows: pd.DataFrame, stage: Ints) -> Floats:
        return np.column_stack([self.beliefs.plan.policy.encoding.inputs(rows), stage])

    @cached_property
    def _baseline_tree(self) -> Any:
        """A regression tree that mimics the baseline at the logged rows, for where it can't be asked."""
        from sklearn.tree import DecisionTreeRegressor

        assert self.beliefs.baseline is not None
        steps = self.beliefs.steps
        some = slice(None, None, 1 + len(steps) // (2 * _SAMPLE))
        known = self.beliefs.baseline.policy
        chances = choosing(steps.action, steps.n_actions) if known is None else known[steps.stage, steps.state]
        leaf = _LOGGED_LEAF if known is None else 1
        tree = DecisionTreeRegressor(max_leaf_nodes=_LEAVES, min_samples_leaf=leaf, random_state=0)
        return tree.fit(self._inputs(steps.frame.iloc[steps.state[some]], steps.stage[some]), chances[some])

    def _baseline(self, rows: pd.DataFrame, prior: Floats, stage: Ints) -> Floats:
        if self.beliefs.baseline is None:
            return self.beliefs.chances_at(rows, prior, stage)
        if (exact := self.beliefs.baseline_at(rows, stage)) is not None:
            return exact
        mimicked = self._baseline_tree.predict(self._inputs(rows, stage)).reshape(len(rows), -1)
        return among_eligible(mimicked, self._eligible(rows))

    def _sparing(self, rows: pd.DataFrame, prior: Floats, stage: Ints) -> Floats:
        """The best of the eligible actions that use least."""
        used = np.where(self._eligible(rows), self.beliefs.uses, np.inf)
        scores = self.beliefs.plan.policy.scores(rows, prior, stage)
        return np.eye(prior.shape[1])[np.where(used == used.min(axis=1, keepdims=True), scores, -np.inf).argmax(axis=1)]

    def use(self, shares: Shares) -> float:
        """At the logged rows."""
        log = self.beliefs.study.log
        weight = np.zeros(log.episode.max() + 1)  # type: ignore[union-attr]
        weight[log.episode] = log.relative_weight
        used = shares.mix(*self._some_parts) @ self.beliefs.uses
        return float(np.average(used, weights=weight[self._sample.episode[self._picked]]))

    @property
    def warnings(self) -> tuple[str, ...]:
        baseline = self.beliefs.baseline
        rows, _, stage = self._some
        if not baseline or self.beliefs.baseline_at(rows, stage) is not None or self._baseline_tree.get_n_leaves() == 1:
            return ()
        if baseline.policy is None:
            cause = "The baseline is known only by its logged actions"
            mend = "Give `select` the baseline or the logger"
        else:
            cause = "The baseline's function is not saved with a fit"
            mend = "Explore from the fit that `select` returns"
        return (
            f"{cause}, so the trial follows a decision tree that mimics it, and the cost is against that tree. The "
            f"propensities are exact all the same. {mend} to follow it exactly.",
        )

    def _parts(self, rows: pd.DataFrame, prior: Floats, stage: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """The share of the draws in which each action is best, and the other policies that `Shares` mixes."""
        n_actions = prior.shape[1]
        size = max(_CHUNK // (DRAWS * n_actions), 1)
        best = np.empty((len(rows), n_actions))
        for first in range(0, len(rows), size):
            part = slice(first, first + size)
            winners = self._q_draws(rows.iloc[part], prior[part], stage[part]).argmax(axis=2)
            best[part] = choosing(winners, n_actions).sum(axis=0, dtype=float) / DRAWS
        learned = self.beliefs.chances_at(rows, prior, stage)
        sparing = self._sparing(rows, prior, stage) if self.beliefs.options.budget else learned
        return best, learned, self._baseline(rows, prior, stage), sparing

    def chances(self, shares: Shares, rows: pd.DataFrame, stage: Ints) -> Floats:
        """The trial at any rows."""
        if not len(rows):
            return np.zeros((0, self.beliefs.steps.n_actions))
        chances = shares.mix(*self._parts(rows, self.beliefs.prior_at(rows), stage))
        return chances / chances.sum(axis=1, keepdims=True)

    def assign(self, shares: Shares, rng: np.random.Generator, rows: Rows) -> pd.DataFrame:
        chances = self.chances(shares, rows.state, rows.step)
        action = drawn_actions(chances, rng)
        return rows.answer(self.beliefs.actions, action, propensity=chances[np.arange(len(action)), action])

    @cached_property
    def _sample(self) -> FeatureSteps:
        return self.beliefs.steps.sample(_SAMPLE, np.random.default_rng([self.beliefs.options.seed, 14]))

    @cached_property
    def _picked(self) -> Ints:
        """Some of the sample's steps. They stand for where any policy goes."""
        return np.random.default_rng([self.beliefs.options.seed, 15]).permutation(len(self._sample))[:_SOME]

    @cached_property
    def _some(self) -> tuple[pd.DataFrame, Floats, Ints]:
        """Their rows, the prior there, and their stages."""
        sample = self._sample
        state = sample.state[self._picked]
        return sample.frame.iloc[state], sample.prior[state], sample.stage[self._picked]

    @cached_property
    def _some_parts(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self._parts(*self._some)

    @cached_property
    def _weight(self) -> float:
        """The discounted visits that each of those rows stands for."""
        steps = self.beliefs.steps
        going = steps.onward.mean()
        horizon = steps.task.horizon
        lifetime = 1 / (1 - going) if horizon is None else (going ** np.arange(horizon)).sum()
        return float(lifetime) / len(self._some[0])

    @cached_property
    def _advantages(self) -> Floats:
        """Draws, (draws, n, A), of what each action is worth at those rows if the baseline follows it.

        The process is fitted again, and the log decides how much the baseline's choice and the prior say of that.
        """
        policy = self.beliefs.plan.policy
        sample = self._sample
        stages = [np.full(len(sample.frame), stage) for stage in range(sample.stages)]
        baseline = np.stack([self._baseline(sample.frame, sample.prior, stage) for stage in stages])
        scale = np.hypot(policy.posteriors[0].noise, policy.scores(*self._some, cautious=False).std(axis=1).mean())
        level, advantage = np.moveaxis(prior_columns(sample.prior)[..., :2], 2, 0)
        uncertain = np.stack([np.zeros_like(level), scale * baseline.mean(axis=0), level, advantage / 2], axis=2)
        inputs = policy.encoding.inputs(sample.frame)
        bellman = Bellman(replace(sample, prior=uncertain), policy.kernel, policy.kernel.features(inputs))
        rng = np.random.default_rng([self.beliefs.options.seed, 16])
        q = np.empty((DRAWS, len(self._picked), sample.n_actions))
        for stage, backup in enumerate(bellman.evaluate(baseline).backups):
            which = self._some[2] == stage
            state = sample.state[self._picked[which]]
            if len(state):
                trust = bellman.trusts[bellman.which(stage)]
                features = policy.kernel.features(inputs[state])
                draws = trust.draws(backup.posterior, DRAWS, rng)
                q[:, which] = [draw.values(features, trust.columns[state]) - sample.cost for draw in draws]
        return q - q.mean(axis=2, keepdims=True)

    def cost(self, shares: Shares) -> Cost:
        """The cost, with a bound that is pessimistic row by row and counts no expected gain.

        The trial takes the actions that the regression overrates, most of all where the log seldom tried them. So the
        rows' errors are added up, as if none cancelled another.
        """
        change = shares.mix(*self._some_parts) - Shares.of(0).mix(*self._some_parts)
        losses = -self._weight * np.einsum("dna,na->dn", self._advantages, change)
        expected = losses.mean(axis=0)
        return Cost(float(expected.sum()), float(np.sum(np.maximum(expected, 0) + _PESSIMISM * losses.std(axis=0))))

    def pairs(self, shares: Shares) -> Pairs:
        steps = self.beliefs.steps
        q = self._q_draws(*self._some)
        draws, count, n_actions = q.shape
        _, learned, baseline, _ = self._some_parts
        trial = shares.mix(*self._some_parts).ravel()
        length = len(steps) / len(np.unique(steps.episode))
        noise = np.array([posterior.noise for posterior in self.beliefs.plan.policy.posteriors])[self._some[2]]
        return Pairs(
            state=np.arange(count).repeat(n_actions),
            advantages=(q - q.mean(axis=2, keepdims=True)).reshape(draws, -1),
            policy=learned.ravel(),
            trial=trial,
            occupancy=np.full(len(trial), self._weight),
            change=self._weight * (learned - baseline).ravel(),
            rate=length * trial / count,
            noise=noise.repeat(n_actions) ** 2,
            length=length,
        )

    def listing(self) -> tuple[pd.DataFrame, Ints]:
        """The rows are grouped by the rules that mimic the policy."""
        steps = self.beliefs.steps
        policy = self.beliefs.plan.policy
        logged = steps.frame.iloc[steps.state]
        tree = Tree.of(policy.encoding, logged, steps.stage, self.beliefs.decisions, 3)
        conditions = [" and ".join(conditions) or "always" for conditions, _ in tree.leaves()]
        listed = product(conditions, steps.task.actions or ())
        table = pd.DataFrame(listed, columns=["condition", "action"], dtype=object)
        cells = tree.leaf(logged, steps.stage) * steps.n_actions + steps.action
        table["visits"] = np.bincount(cells, minlength=len(table))
        table["basis"] = np.where(table["visits"] > 0, "data", "prior" if policy.uses_prior else "none")
        rows, _, stage = self._some
        return table, (tree.leaf(rows, stage)[:, None] * steps.n_actions + np.arange(steps.n_actions)).ravel()
