"""`FeatureSpace`: the state space in which each state is a row of measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError, OptionError, TaskError
from pbppl.core.labels import Labels, listing, plural
from pbppl.data import Log
from pbppl.data.eligibility import with_forced_chances
from pbppl.data.features import is_category
from pbppl.data.task import Task, net_reward_range, task_tree
from pbppl.features import storage
from pbppl.features.encoding import MOST_CATEGORIES, Encoding
from pbppl.features.learned import LearnedFeatures
from pbppl.features.learning import FittedQ, learn, process_alone, without_rivals
from pbppl.features.planner import FeaturePlanner
from pbppl.features.policies import probabilities
from pbppl.features.policy import Policy
from pbppl.features.priors import read_prior
from pbppl.features.scoring import FeatureScorer
from pbppl.features.steps import TASK_FIELDS, FeatureSteps, as_task_sees, steps_of
from pbppl.modelling.base import Prior
from pbppl.study.answers import Baseline
from pbppl.study.folds import Folds
from pbppl.study.logger import refuse_impossible
from pbppl.study.options import Options
from pbppl.study.scores import Scorer
from pbppl.study.space import Space, StepOutcomes
from pbppl.study.study import Study

_FOR_TABLES = ("bound", "k", "c")
#: The checks' regions are found from at most this many steps, and a split must have this χ².
_MOST_ROWS = 100_000
_CLEAR = 12
#: In fewer rows, a feature may equal the reward by chance.
_FEWEST_ALIKE = 30


@dataclass(frozen=True, eq=False)
class FeatureSpace(Space):
    """Its policies are (T, O, A) chances at the observations of `steps`, which are the whole log's."""

    steps: FeatureSteps
    name = "features"
    n_folds = 5
    past_name = "action"

    @classmethod
    def of(
        cls, log: Log, task: Task, options: Options, priors: Sequence[Prior] = (), policy: Any = None
    ) -> "FeatureSpace":
        _check(log, task, options)
        seen = as_task_sees(log, task)
        if not len(seen):
            raise LogError("No row of the log has a next one. If each is a decision by itself, give horizon=1.")
        others = [other.actions for prior in priors if (other := prior.source_log()) is not None]
        actions = task.actions or Labels.ordered(seen.actions, *others)
        study = Study.of(log, Log.of(with_forced_chances(seen, actions)), task, options)
        steps = steps_of(study.log, replace(task, actions=actions))
        _refuse_known_reward(steps)
        logger = None
        if options.logger is not None:
            logger = probabilities(options.logger, steps, "logger")
            refuse_impossible(study.log, logger[steps.stage, steps.state, steps.action])
        return cls(study, logger, steps)

    @property
    def task(self) -> Task:
        return self.steps.task

    @property
    def value_range(self) -> tuple[float, float] | None:
        return net_reward_range(self.task) if self.task.horizon == 1 else self.task.return_range

    @property
    def own_warnings(self) -> tuple[str, ...]:
        return *self.study.log.warnings, *_column_warnings(self.steps)

    def places(self, log: Log) -> tuple[Ints, Ints]:
        return self.steps.state, self.steps.action

    def policy(self, given: Any, name: str) -> Floats:
        return probabilities(given, self.steps, name)

    @property
    def eligible(self) -> Bools:
        return self.steps.eligible

    def with_chances(self, chances: Floats) -> Floats:
        return np.broadcast_to(chances, (self.steps.stages, *chances.shape))

    def chances(self, policy: Floats) -> Floats:
        return policy

    @property
    def _believed_logger(self) -> Floats | None:
        return self.logger if self.balance.known == "logger" else None

    def logged_baseline(self) -> Baseline:
        if self._believed_logger is None:
            return Baseline(None, "logged", "the policy that made the log")
        return Baseline(self.logger, "given", "the logger that was given")

    @cached_property
    def _plain(self) -> FittedQ:
        """What the whole log teaches with no prior."""
        return learn(self._whole, Options(seed=self.study.seed))

    @property
    def _whole(self) -> FeatureSteps:
        return self.steps.fitted(len(self.steps), self.balance.copies)

    @cached_property
    def _for_scoring(self) -> Policy:
        if "_plain" in vars(self):
            return self._plain.policy
        return without_rivals(self._whole, Options(seed=self.study.seed))

    def _plain_policy(self) -> Policy:
        return self._for_scoring

    def learn(self, prior: Prior | None, options: Options, *, alone: bool = True) -> LearnedFeatures:
        study = self.study
        count = len(study.fitted_log)
        steps = self.steps
        values = None
        if prior is not None:
            values = read_prior(prior, steps.fitted(count, None), study.log, options)
            steps = replace(steps, prior=values.at(steps.frame))
        is_plain = prior is None and study.cut is None and options.caution is None and options.delta == Options.delta
        fitted = (values.for_trust(steps) if values else steps).fitted(count, self.copies)
        plan = self._plain if is_plain else learn(fitted, options)
        return LearnedFeatures(study, options, steps, self.copies, values, plan)

    def refit(self, learned: LearnedFeatures, folds: Folds, fold: int) -> FeaturePlanner:
        kept = folds.without(fold)
        steps = fitted = learned.steps
        if learned.prior is not None:
            prior, steps = learned.prior.in_fold(steps, kept)
            fitted = prior.for_trust(steps)
        copies = kept * (1 if self.copies is None else self.copies)
        options = Options(lam=learned.options.lam, caution=learned.options.caution, seed=learned.options.seed)
        plan = learn(fitted.fitted(len(steps), copies), options)
        return FeaturePlanner(steps, copies, kept * folds.log.relative_weight, plan, learned.fixed_trust)

    def scorer(self, folds: Folds) -> FeatureScorer:
        return FeatureScorer(folds, self.balance, self.steps, self._plain_policy, self._believed_logger)

    def outcomes(self, scorer: Scorer) -> tuple[list[StepOutcomes], Ints, Callable[[int], str]]:
        """Whether a step turned out better than the model of the other folds expected.

        How often that happens depends on the features, as it does for any rare sale. So a cell is an action in a
        region where it does not.
        """
        steps = self.steps
        record = np.flatnonzero(scorer.residual)
        better = 1 * (scorer.residual[record] > 0)
        action = steps.action[record]
        inputs = Encoding.of(steps.frame).inputs(steps.frame)
        region = np.zeros(len(record), dtype=int)
        for each in np.unique(action):
            own = action == each
            region[own] = _regions(inputs[steps.state[record[own]]], better[own])
        outcomes = StepOutcomes(record, region * steps.n_actions + action, better)
        return [outcomes], steps.action, lambda cell: f"action {self.actions[cell % steps.n_actions]!r}"

    def candidates(self, learned: LearnedFeatures, baseline: Floats | None) -> list[tuple[Floats, float]]:
        """The learned policy alone, whose gain is for the holdout to find."""
        return [(learned.proposed, np.inf)]

    def mean_rewards(self, records: Ints) -> Floats:
        steps = self.steps
        policy = process_alone(steps.take(records).pruned(), Options(seed=self.study.seed))
        return policy.scores(steps.frame, steps.prior, 0, cautious=False)

    def weighting_obstacle(self, first_tested: int) -> str | None:
        if self.study.declared.actions or len(np.unique(self.steps.action[:first_tested])) == self.steps.n_actions:
            return None
        return "Some action shows only in the decisions that would test the policy. Declare the task's `actions`."

    def tree(self, learned: LearnedFeatures) -> dict[str, Any]:
        return {"task": task_tree(self.task), "logger": self.logger}

    @classmethod
    def from_tree(cls, study: Study, tree: dict[str, Any]) -> "FeatureSpace":
        return cls(study, tree["logger"], steps_of(study.log, study.declared))

    def restored(self, tree: dict[str, Any], options: Options, **beside: Any) -> LearnedFeatures:
        steps = replace(self.steps, prior=tree["values"])
        prior = tree["prior"] and storage.prior_from(tree["prior"], steps)
        learned = LearnedFeatures(
            self.study, options, steps, tree["copies"], prior, storage.plan_from(tree, steps), **beside
        )
        vars(learned).update(choices=tree["choices"], shares=tree["relevance"])
        if options.budget is not None:
            vars(learned).update(storage.priced_from(tree, learned.plan.policy))
        return learned


def _regions(inputs: Floats, flag: Ints) -> Ints:
    """(N,) the leaves of a tree that splits the rows only where a flag's rate clearly differs."""
    from sklearn.tree import DecisionTreeRegressor

    some = slice(None, None, len(flag) // _MOST_ROWS + 1)
    least = _CLEAR * flag.var() / len(flag[some])
    tree = DecisionTreeRegressor(min_samples_leaf=25, max_leaf_nodes=64, min_impurity_decrease=least, random_state=0)
    return tree.fit(inputs[some], flag[some]).apply(inputs)


def _check(log: Log, task: Task, options: Options) -> None:
    for field in fields(Task):
        if field.name not in TASK_FIELDS and getattr(task, field.name) is not None:
            raise TaskError(
                f"The task's `{field.name}` is about a table of states, and this log has `features`. Leave it out: "
                "rewards, starts and endings come from the log."
            )
    for field in fields(Options):
        if field.name in _FOR_TABLES and getattr(options, field.name) != field.default:
            raise OptionError(f"`{field.name}` is for a table of states, and this log has `features`. Leave it out.")
    if log.reward is not None:
        limits.check_rewards(log.reward)
    if options.lam == "local":
        raise OptionError("Measurements have one trust for all rows. Leave `lam` out, or give a number.")
    if options.safe and task.horizon != 1:
        raise OptionError("`safe` needs a guarantee, and features have one only for horizon=1. Leave it out.")


def _refuse_known_reward(steps: FeatureSteps) -> None:
    """The reader lets a feature of episodes equal the reward, as it may over many steps."""
    if steps.task.horizon != 1 or len(steps) < _FEWEST_ALIKE or not np.ptp(steps.gross):
        return
    for name, column in steps.frame.items():
        if not is_category(column) and np.array_equal(column.to_numpy()[steps.state], steps.as_logged):
            raise LogError(
                f"The feature {name!r} equals the reward, so it can't be in `features`, which holds what was known "
                "before the decision. Leave it out, or give its value from the step before."
            )


def _column_warnings(steps: FeatureSteps) -> list[str]:
    frame = steps.without_flags().frame
    warnings = []
    if constant := [name for name in frame if frame[name].nunique(dropna=False) == 1]:
        warnings.append(f"These features never vary, so they can't inform a choice: {listing(map(repr, constant))}.")
    for name, column in zip(frame, Encoding.of(frame).columns, strict=True):
        if is_category(frame[name]):
            if (count := frame[name].nunique()) > MOST_CATEGORIES:
                warnings.append(
                    f"The feature {name!r} has {count:,} categories. The verdict allows for all, but the policy "
                    f"tells only the {MOST_CATEGORIES} commonest apart. Merge them as you see fit."
                )
            continue
        amounts = frame[name][column.raised(frame[name]) < 0]
        if count := int((np.abs(amounts - amounts.clip(column.low, column.high)) > 5 * column.sd).sum()):
            warnings.append(
                f"The feature {name!r} has {plural(count, 'value')} far outside its usual range, "
                "and those count as that range's ends. If they are codes for a missing value, leave them empty."
            )
    return warnings
