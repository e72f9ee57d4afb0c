"""`assess`: learn a policy on measurements. What follows from it is computed when first asked for, and then kept."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import versions
from pbppl.assessment.estimates import Estimate, Improvement, StudentT, posterior_value
from pbppl.assessment.held_out import HeldOut
from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import text
from pbppl.core.parallel import run_folds
from pbppl.features.bellman import Bellman
from pbppl.features.estimates import FOLDS, DoublyRobust, Folds, too_thin
from pbppl.features.guarantee import Weighting, obstacle
from pbppl.features.learning import Learned, learn
from pbppl.features.policies import choosing, probabilities
from pbppl.features.policy import Policy
from pbppl.features.priors import PriorValues, read_prior
from pbppl.features.rules import Tree
from pbppl.features.steps import Steps
from pbppl.features.study import Study, reward_range
from pbppl.features.trust import prior_columns
from pbppl.modelling.base import Prior
from pbppl.study.options import Options
from pbppl.tabular.guarantees import Guarantee

#: Relevance and the model's draws are worked out on at most this many steps.
_SOME = 1000


class Baseline(NamedTuple):
    """(T, O, A) probabilities, or "logged". One that is `fixed` can't have seen the log."""

    policy: Floats | str
    description: str
    fixed: bool

    @classmethod
    def of(cls, baseline: Any, study: Study) -> "Baseline | None":
        if baseline is None:
            return None
        if isinstance(baseline, str) and baseline == "logged":
            return cls(baseline, "the policy that made the log", True)
        policy = probabilities(baseline, study.steps, "baseline")
        if hasattr(baseline, "act"):
            return cls(policy, "another fit's policy", False)
        taken = np.flatnonzero(policy[0].any(axis=0))
        always = f"always {text((study.steps.task.actions or ())[taken[0]])}"
        return cls(policy, always if len(taken) == 1 else "the policy given", True)


class Draws(NamedTuple):
    """Given the first stage's targets: the value `J`, β at full trust, and some `targets`' means."""

    J: Floats
    beta: Floats
    means: Floats
    targets: Floats


@dataclass(frozen=True, eq=False)
class Judge:
    """Estimates and guarantees for policies on a study. Each gets δ over the number of `rivals` for its verdict.

    Attributes:
        plain: What is learned from the whole log with no prior, if that is at hand.
    """

    study: Study
    baseline: Baseline | None
    options: Options
    rivals: int = 1
    plain: Policy | None = None

    @cached_property
    def folds(self) -> Folds:
        study = self.study
        return Folds.of(study.steps, study.fitted if study.has_holdout else 0, self.options.seed)

    @cached_property
    def _estimator(self) -> DoublyRobust:
        steps = self.study.steps.without_prior()
        plain = self.plain or learn(steps, Options(seed=self.options.seed)).policy
        return DoublyRobust(steps, self.folds, plain, self.study.logger, self.options.seed)

    @cached_property
    def _weighting(self) -> Weighting:
        return Weighting(self.study, self.options.seed)

    def held_out(self, policy: Callable[[int], Floats], method: str) -> HeldOut:
        return self._estimator.held_out(policy, self.baseline.policy if self.baseline else None, method)

    def differences(self, policies: list[Callable[[int], Floats]], method: str) -> list[StudentT]:
        return self._estimator.differences(policies, method)

    def guarantee(self, policy: Floats, *, learned: bool) -> Guarantee:
        delta = self.options.delta / self.rivals
        why = obstacle(self.study, learned=learned)
        return Guarantee.none(delta, why) if why else self._weighting.value(policy[0], delta)

    def guaranteed_gain(self, policy: Floats, *, learned: bool) -> float | None:
        if self.baseline is None or not self.baseline.fixed or obstacle(self.study, learned=learned):
            return None
        other = self.baseline.policy
        return self._weighting.gain(
            policy[0], other if isinstance(other, str) else other[0], self.options.delta / self.rivals
        )

    def value(self, held_out: HeldOut) -> Estimate:
        task = self.study.steps.task
        return held_out.value.as_value(
            self.options.delta, reward_range(task) if task.horizon == 1 else task.return_range
        )

    def improvement(self, held_out: HeldOut, lower: float | None) -> Improvement | None:
        if held_out.gain is None:
            return None
        return held_out.gain.as_gain(self.options.delta, lower, (), self.rivals)


@dataclass(frozen=True, eq=False)
class Assessment:
    """A learned policy, and all that is needed to judge it. A loaded one has its costly parts filled in."""

    study: Study
    prior: PriorValues | None
    options: Options
    learned: Learned
    baseline: Baseline | None
    rivals: int = 1
    #: Only a table of states has the ladder of `safe=True`.
    climb = None

    @property
    def steps(self) -> Steps:
        return self.study.steps

    @property
    def prior_name(self) -> str | None:
        return self.prior.name if self.prior else None

    @property
    def lam(self) -> float:
        """The trust in the prior's advantages, averaged over the stages."""
        return float(np.mean([posterior.coefficients[1] for posterior in self.learned.policy.posteriors]))

    @cached_property
    def judge(self) -> Judge:
        plain = self.prior is None and not self.study.has_holdout
        return Judge(self.study, self.baseline, self.options, self.rivals, self.learned.policy if plain else None)

    def prior_at(self, frame: pd.DataFrame) -> Floats:
        """What the policy needs of the prior to choose at these rows, which is nothing if it has no trust."""
        if self.prior is None or not self.learned.policy.uses_prior:
            return np.broadcast_to(0.0, (len(frame), *self.steps.prior.shape[1:]))
        return self.prior.at(frame)

    @cached_property
    def choices(self) -> Ints:
        """(T, O) the policy's actions at the log's observations."""
        return self.learned.policy.choices(self.steps.frame, self.steps.prior)

    @cached_property
    def decisions(self) -> Ints:
        """(N,) what it would have done at each logged step."""
        return self.choices[self.steps.stage, self.steps.state]

    @cached_property
    def fold_choices(self) -> list[Ints]:
        """For each fold, the `choices` of the policy that it judges."""
        return self._fold_choices(None)

    def _fold_choices(self, executor: Executor | None) -> list[Ints]:
        folds = self.judge.folds
        if self.study.has_holdout or too_thin(self.steps, folds):
            return [self.choices] * FOLDS
        options = Options(lam=self.options.lam, caution=self.options.caution, seed=self.options.seed)
        jobs = [partial(_choices_without, self.steps, folds.fold == k, options) for k in range(FOLDS)]
        return run_folds(executor, jobs)

    def _judged(self, choices: Callable[[int], Ints]) -> HeldOut:
        method = "holdout" if self.study.has_holdout else "cross-fitted"
        return self.judge.held_out(lambda fold: choosing(choices(fold), self.steps.n_actions), method)

    @cached_property
    def held_out(self) -> HeldOut:
        return self._judged(self.fold_choices.__getitem__)

    def _fold_policy(self, fold: int) -> Floats:
        return choosing(self.fold_choices[fold], self.steps.n_actions)

    def value_differences(self, others: Sequence["Assessment"]) -> list[StudentT]:
        """Its held-out value less that of each other fit to the same study."""
        return self.judge.differences([each._fold_policy for each in (self, *others)], self.held_out.value.method)

    def among(self, study: Study, shared: Options, rivals: int) -> "Assessment":
        """As one of several on a study like its own, with their baseline. Nothing is learned again."""
        own = replace(study, steps=replace(study.steps, prior=self.steps.prior))
        entry = replace(self, study=own, baseline=Baseline.of(shared.baseline, study), rivals=rivals)
        kept = ("choices", "fold_choices", "relevance", "provenance", "warnings")
        vars(entry).update({name: value for name, value in vars(self).items() if name in kept})
        return entry

    @cached_property
    def guarantee(self) -> Guarantee:
        return self.judge.guarantee(choosing(self.choices[:1], self.steps.n_actions), learned=True)

    @cached_property
    def guaranteed_gain(self) -> float | None:
        return self.judge.guaranteed_gain(choosing(self.choices[:1], self.steps.n_actions), learned=True)

    @property
    def value(self) -> Estimate:
        return self.judge.value(self.held_out)

    @property
    def baseline_value(self) -> Estimate:
        assert self.held_out.baseline is not None
        return self.held_out.baseline.as_value(self.options.delta, None)

    @property
    def improvement(self) -> Improvement | None:
        return self.judge.improvement(self.held_out, self.guaranteed_gain)

    @cached_property
    def draws(self) -> Draws:
        steps = self.study.fitted_steps
        policy = self.learned.policy
        rng = np.random.default_rng([self.options.seed, 9])
        inputs = policy.encoding.inputs(steps.frame)
        trust = Bellman(steps, policy.kernel, policy.kernel.features(inputs)).trusts[0]
        count = self.options.draws or 400
        draws = trust.draws(policy.posteriors[0], count, rng)[0]
        # At a lower trust the latent sites would grow to make up for it, and no longer mean what the model says.
        declared = replace(trust, lam=1.0)
        beta = declared.draws(declared.posterior(self.learned.targets[steps.usable(0)]), count, rng)[1]

        starts = rng.permutation(steps.state[steps.step == 0])[:_SOME]
        # Every prior gets the same steps, so that their likelihoods can be compared.
        some = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(steps.usable(0)))[:_SOME])
        rows = np.append(starts, steps.state[some])
        chosen = policy.scores(steps.frame.iloc[starts], steps.prior[starts], 0).argmax(axis=1)
        at = np.arange(len(rows)), np.append(chosen, steps.action[some])
        features = policy.kernel.features(inputs[rows])
        columns = prior_columns(steps.prior[rows])
        q = np.array([draw.values(features, columns)[at] for draw in draws])
        return Draws(q[:, : len(starts)].mean(axis=1), beta, q[:, len(starts) :], self.learned.targets[some])

    @property
    def believed_gain(self) -> None:
        """The posterior is about the best policy's values, and has none for a baseline."""

    @cached_property
    def believed_value(self) -> Estimate:
        return posterior_value(self.draws.J, self.options.delta)

    @cached_property
    def relevance(self) -> Floats:
        """(C,) each column's share of what the policy expects to lose by choosing with that column shuffled."""
        steps = self.steps
        policy = self.learned.policy
        rng = np.random.default_rng([self.options.seed, 10])
        some = rng.integers(self.study.fitted, size=_SOME)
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

    def rules(self, depth: int) -> tuple[Tree, HeldOut]:
        """The tree that mimics the policy. Each fold judges the tree that mimics its own."""
        steps = self.steps

        def tree(choices: Ints, seen: Any) -> Tree:
            state = steps.state[seen]
            stage = steps.stage[seen]
            return Tree.of(self.learned.policy.encoding, steps.frame.iloc[state], stage, choices[stage, state], depth)

        whole = tree(self.choices, slice(self.study.fitted))

        def choices(fold: int) -> Ints:
            own = whole if self.study.has_holdout else tree(self.fold_choices[fold], self.judge.folds.fold != fold)
            return np.array([own.choose(steps.frame, stage) for stage in range(steps.stages)])

        return whole, self._judged(choices)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        return *self.learned.warnings, *self.study.warnings, *(self.prior.warnings if self.prior else ())

    @cached_property
    def provenance(self) -> dict[str, str]:
        """Where the fit came from, by title."""
        source = self.study.source
        assert source is not None
        used = {name: getattr(self.options, name) for name in ("lam", "delta", "holdout", "split", "seed")}
        used["caution"] = self.learned.policy.caution
        return {
            "Log": ", ".join(dict.fromkeys(Path(origin.name).name for origin in source.origins)),
            "SHA-256 of its transitions": source.digest(),
            "Options": ", ".join(f"{name}={value!r}" for name, value in used.items() if value is not None),
            "Versions": versions(),
        }


def _choices_without(steps: Steps, held: Any, options: Options) -> Ints:
    return learn(steps.take(~held).pruned(), options).policy.choices(steps.frame, steps.prior)


def assess(
    study: Study, model: Prior | None, options: Options, rivals: int = 1, executor: Executor | None = None
) -> Assessment:
    """With an `executor` the folds are fitted at once, since it may be gone by the time that they are asked for."""
    baseline = Baseline.of(options.baseline, study)
    prior = None if model is None else read_prior(model, study, options.seed)
    if prior is not None:
        study = replace(study, steps=replace(study.steps, prior=prior.at(study.steps.frame)))
    assessment = Assessment(study, prior, options, learn(study.fitted_steps, options), baseline, rivals)
    if executor is not None:
        vars(assessment).update(fold_choices=assessment._fold_choices(executor))
    return assessment
