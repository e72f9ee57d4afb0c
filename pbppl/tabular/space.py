"""`Table`: the state space in which each state is a label."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbppl.core import checks
from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.core.errors import PolicyError
from pbppl.core.labels import Labels, plain, plural
from pbppl.data import Log
from pbppl.data.eligibility import allowed_by
from pbppl.data.task import Task
from pbppl.modelling.base import Prior
from pbppl.study.answers import Baseline
from pbppl.study.eligible import among_eligible
from pbppl.study.folds import Folds
from pbppl.study.logger import refuse_impossible
from pbppl.study.options import Options
from pbppl.study.overlap import refuse_overlap
from pbppl.study.scores import Scorer
from pbppl.study.space import Space, StepOutcomes
from pbppl.study.statistics import centred
from pbppl.study.study import Study
from pbppl.tabular import storage
from pbppl.tabular.guarantees.candidates import candidates
from pbppl.tabular.guarantees.certifier import Certifier
from pbppl.tabular.learned import LearnedTable
from pbppl.tabular.learning import learn, planner_of
from pbppl.tabular.options import bound_for, refuse_unused_constant
from pbppl.tabular.planner import TablePlanner
from pbppl.tabular.priors.reading import implied_shape
from pbppl.tabular.problem import Layout, Problem, resolve
from pbppl.tabular.problem.endings import as_task_sees
from pbppl.tabular.problem.flags import with_flags
from pbppl.tabular.problem.infer import align
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.policies import any_action, by_label, given_policy, logged_frequencies, mappings
from pbppl.tabular.problem.steps import Steps
from pbppl.tabular.scoring import TableScorer

_NOTHING_SAMPLED = "This posterior is exact, so `sampler` had no effect. Leave it out, or name an `engine`."


@dataclass(frozen=True, eq=False)
class Table(Space):
    """Its policies are (P,) or (H, P) chances of the fitted problem's pairs.

    Attributes:
        whole: The whole log's problem.
        problem: The fitted part's, which knows nothing of a holdout.
    """

    whole: Problem
    problem: Problem
    name = "table"
    n_folds = 10
    past_name = "state"

    @classmethod
    def of(cls, log: Log, task: Task, options: Options, priors: Sequence[Prior] = (), policy: Any = None) -> "Table":
        bound_for(options, "T")  # A bound of the user's own is checked before any work is done.
        seen = as_task_sees(log, task)
        others = [as_task_sees(other, task) for prior in priors if (other := prior.source_log()) is not None]
        shape = next((shape for prior in priors if None in task.shape and (shape := implied_shape(prior))), ())
        named = task
        if policy is not None and not log.eligible:
            shape = _array_shape(by_label(policy), task)
            named = _with_policy_labels(task, log, by_label(policy))
        # What the log allows is no fact about the world, so a holdout is not kept to it.
        unbound = options.holdout and isinstance(task.allowed, str)
        whole = resolve(replace(named, allowed=None) if unbound else named, seen, shape=shape, others=others)
        for other in others:
            refuse_overlap(seen, other, rewards_only(task))
        if log.eligible:
            task, seen = with_flags(task, whole.task, seen)
            flagged = resolve(replace(task, allowed=None) if unbound else task, seen)
            whole = replace(flagged, warnings=whole.warnings)
            others = []
        study = Study.of(log, seen, task, options)
        logger = None if options.logger is None else _logger(options.logger, seen, whole.layout)
        if study.cut is None:
            return cls(study, logger, whole, whole)
        # Labels that an array has counted are known in advance. Any others must come from the fitted part alone.
        sizes = dict(zip(("states", "actions"), task.shape, strict=True))
        labels = {name: getattr(whole.task, name) for name, size in sizes.items() if size or shape}
        return cls(study, logger, whole, resolve(replace(task, **labels), study.cut.earlier.pruned(), others=others))

    @property
    def task(self) -> Task:
        return self.problem.task

    @property
    def actions(self) -> Labels:
        return self.whole.layout.actions

    @property
    def value_range(self) -> tuple[float, float] | None:
        return self.problem.declared_value_range

    @property
    def own_warnings(self) -> tuple[str, ...]:
        return self.whole.warnings

    def describe(self) -> str:
        if not self.whole.unpooled:
            return self.study.describe()
        unpooled = f"{self.whole.unpooled:,} add no counts, as their tied pair lists a successor twice"
        return f"{self.study.describe()}; {unpooled}"

    def places(self, log: Log) -> tuple[Ints, Ints]:
        return align(log, self.whole.layout.states, self.whole.layout.actions)[:2]

    def policy(self, given: Any, name: str) -> Floats:
        partial = name == "policy" and (self.study.declared.shape[0] is None or bool(self.study.log.eligible))
        return given_policy(self.problem.layout, self.study.log, given, name, partial=partial)

    def policy_warnings(self, policy: Floats) -> list[str]:
        layout = self.problem.layout
        if not (undecided := int((~layout.terminal).sum()) - len(np.unique(layout.state[np.nonzero(policy)[-1]]))):
            return []
        return [
            f"The policy has no action in {plural(undecided, 'state')} of the log, which count as the worst in the "
            "guarantee, and as the log's own choices in the estimates. Give it one there."
        ]

    @cached_property
    def eligible(self) -> Bools:
        return self.chances(np.ones(self.problem.layout.n_pairs))[0] > 0

    def with_chances(self, chances: Floats) -> Floats:
        return chances[self._cells].astype(float)

    @cached_property
    def _cells(self) -> tuple[Ints, Ints]:
        """Each fitted pair's state and action among the whole log's."""
        whole = self.whole.layout
        fitted = self.problem.layout
        return whole.states.find_all(fitted.states)[fitted.state], whole.actions.find_all(fitted.actions)[fitted.action]

    def chances(self, policy: Floats) -> Floats:
        steps = np.atleast_2d(policy)
        table = np.zeros((len(steps), *self.whole.layout.pair_of.shape))
        table[:, *self._cells] = steps
        return table

    @property
    def _weighted_visits(self) -> Floats:
        log = self.study.fitted_log
        if not log.unequal_weights:
            return self.problem.visits
        steps = Steps.of(log, self.problem.layout)
        return sum_by(steps.pair, log.relative_weight[steps.record], self.problem.layout.n_pairs)

    def logged_baseline(self) -> Baseline:
        layout = self.problem.layout
        if self.logger is None or self.balance.known != "logger":
            description = "the log's action frequencies, which only estimate current practice"
            return Baseline(logged_frequencies(layout, self._weighted_visits), "logged", description)
        chances = self.logger[:, *self._cells]
        policy = np.array([logged_frequencies(layout, step) for step in chances])
        decided = self.logger.sum(axis=2)[:, self._cells[0]] > 0
        as_given = np.allclose(policy[decided], chances[decided])
        policy = policy if len(policy) > 1 else policy[0]
        if as_given:
            return Baseline(policy, "given", "the logger that was given")
        # With nothing held out, the whole log may have had a say in which actions those are.
        description = "the logger that was given, kept to the actions that may be chosen here"
        return Baseline(policy, "fit" if self.study.cut is None else "given", description)

    @cached_property
    def _steps(self) -> Steps:
        return Steps.of(self.study.log, self.whole.layout)

    def _balanced(self, options: Options, steps: Steps) -> Steps:
        """The steps as the learner takes them. The paper's bounds count each transition once."""
        return steps.copied(self.copies) if options.bound == "evidence" else steps

    def learn(self, prior: Prior | None, options: Options, *, alone: bool = True) -> LearnedTable:
        problem = self.problem
        if self.copies is not None:
            log = self.study.fitted_log
            problem = problem.of_steps(log, self._balanced(options, Steps.of(log, problem.layout)))
        plan = learn(problem, prior, options)
        if alone:
            refuse_unused_constant(options, plan.posterior.belief.site)
        if alone and options.sampler and plan.posterior.sampling is None:
            plan = replace(plan, warnings=(*plan.warnings, _NOTHING_SAMPLED))
        return LearnedTable(self.study, options, prior, plan)

    def refit(self, learned: LearnedTable, folds: Folds, fold: int) -> TablePlanner:
        steps = self._steps if folds.log is self.study.log else Steps.of(folds.log, self.whole.layout)
        steps = self._balanced(learned.options, steps)
        others = steps.take(np.flatnonzero(folds.without(fold)[steps.record]))
        plan = learn(learned.problem.of_steps(folds.log, others), learned.model, learned.options, learned.plan)
        return planner_of(plan, learned.options)

    def scorer(self, folds: Folds) -> TableScorer:
        return TableScorer(folds, self.balance, self.whole, self.problem, self.study.declared.start is None)

    def outcomes(self, scorer: Scorer) -> tuple[list[StepOutcomes], Ints, Callable[[int], str]]:
        """Where a step led, and whether it paid more than its pair's mean."""
        log = self.study.log
        layout = self.whole.layout
        steps = self._steps
        paid = 0 * steps.pair if steps.reward is None else _above_mean(steps.pair, steps.reward)
        outcome = 2 * (2 * (steps.slot.astype(np.int64) + 1) + steps.ended) + paid
        told = steps.ended | (steps.slot >= 0)
        outcomes = [StepOutcomes(steps.record[told], steps.pair[told], outcome[told])]
        if steps.reward is not None:  # The last step's reward is known even where its outcome is not.
            outcomes.append(StepOutcomes(steps.record, steps.pair, paid))
        return outcomes, log.state, layout.name

    def bounds(self, learned: LearnedTable | None) -> Certifier:
        if learned is None:
            return Certifier(self.study, self.whole, self.problem)
        model = learned.belief.transitions.mean_model(with_reference=False) if self.study.cut else None
        may_mix = learned.options.budget is not None
        return Certifier(self.study, self.whole, self.problem, True, learned.plan.prior, model, may_mix)

    def candidates(self, learned: LearnedTable, baseline: Floats | None) -> list[tuple[Floats, float]]:
        assert baseline is not None
        if learned.options.budget is not None:  # Part of a change may use more than all of it does.
            return [(learned.proposed, np.inf)]
        return candidates(self.bounds(learned), learned.proposed, baseline)

    def each_state(self, least: float) -> Floats:
        return least * ~self.problem.layout.terminal

    def mean_rewards(self, records: Ints) -> Floats:
        """Each pair's mean reward, shrunk towards the grand mean as far as the pairs look alike."""
        log = self.study.log
        assert log.reward is not None
        shape = self.whole.layout.pair_of.shape
        if not len(records):
            return np.zeros(shape)
        cell = np.ravel_multi_index(self.places(log), shape)[records]
        reward = log.reward[records]
        n = np.bincount(cell, minlength=np.prod(shape))
        total = sum_by(cell, reward - reward.mean(), len(n))
        between = (total**2 / np.maximum(n, 1)).sum()
        within = (len(cell) * reward.var() - between) / max(len(cell) - np.count_nonzero(n), 1)
        spread = max(between - np.count_nonzero(n) * within, 0) / len(cell)
        return reward.mean() + (total / (n + np.clip(within / (spread + 1e-300), 1, 1e6))).reshape(shape) - self.cost

    def tree(self, learned: LearnedTable) -> dict[str, Any]:
        return storage.problem_tree(learned.problem) | {"logger": self.logger}

    @classmethod
    def from_tree(cls, study: Study, tree: dict[str, Any]) -> "Table":
        problem = storage.problem_from(tree, study.log)
        return cls(study, tree["logger"], problem, problem)

    def restored(self, tree: dict[str, Any], options: Options, **beside: Any) -> LearnedTable:
        learned = LearnedTable(self.study, options, None, storage.plan_from(tree, self.problem), **beside)
        vars(learned).update(storage.results_from(tree, learned.posterior))
        return learned


def _above_mean(pair: Ints, reward: Floats) -> Ints:
    return 1 * (centred(reward, pair) > 1e-9 * np.abs(reward))


def _logger(policy: Any, log: Log, layout: Layout) -> Floats:
    """(T, S, A) from any form of policy. It may take actions that the task no longer allows."""
    try:
        table = any_action(layout, log, policy, partial=True)
    except PolicyError as error:
        raise PolicyError(f"logger is not a policy for this log. {error}") from None
    state, action, _ = align(log, layout.states, layout.actions)
    if log.flags is not None:
        eligible = np.ones(layout.pair_of.shape, dtype=bool)
        eligible[state] = allowed_by(log.flags, log.eligible, layout.actions)
        table = among_eligible(table, eligible) * table.any(axis=2, keepdims=True)
    refuse_impossible(log, table.max(axis=0)[state, action] + layout.terminal[state])
    return table


def _array_shape(policy: Any, task: Task) -> tuple[int, ...]:
    """The (S,) or (S, A) that a policy's array implies. With a horizon above 1 its axes can't be told apart."""
    if mappings(policy) or callable(policy) or np.isscalar(policy) or (getattr(task, "horizon", None) or 1) > 1:
        return ()
    return checks.floats(policy, "A policy that is not a mapping of labels", PolicyError).shape[:2]


def _with_policy_labels(task: Task, log: Log, policy: Any) -> Task:
    """Where the task lists no labels, a policy may name some that the log never shows."""
    if not mappings(policy):
        return task
    states = [state for step in mappings(policy) for state in dict(step)]
    choices = [choice for step in mappings(policy) for choice in dict(step).values()]
    chosen = [action for choice in choices for action in (choice if isinstance(choice, Mapping) else [choice])]
    labels: dict[str, Any] = {}
    for name, size, named in zip(("states", "actions"), task.shape, (states, chosen), strict=True):
        if size is None:
            logged = getattr(log, name)
            labels[name] = Labels.ordered(logged, (plain(label) for label in named if logged.find(label) < 0))
    return replace(task, **labels)
