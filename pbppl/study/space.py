"""`Space`: what a table of states, or a set of features, must supply. Nothing that uses one asks which it is.

Each space keeps policies in an array form of its own, which other code only hands back to it. `Space.chances` turns
that into a common form: (T, O, A) probabilities for each stage of the horizon, observation and action.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.labels import Labels, text
from pbppl.data import Log
from pbppl.data.task import Task, for_each_action
from pbppl.modelling.base import Prior
from pbppl.study.answers import Baseline, Check, Guarantee
from pbppl.study.balance import Balance
from pbppl.study.budget import Planner
from pbppl.study.clusters import Clusters
from pbppl.study.folds import Folds
from pbppl.study.learned import Learned
from pbppl.study.logger import check_logger, check_propensities
from pbppl.study.options import Options
from pbppl.study.scores import Scorer
from pbppl.study.study import Study


class NoGuarantee(Exception):
    """No guarantee can be given. The message says what to declare, or what to mend in the log."""


class Bounds(ABC):
    """Proven lower bounds on one study. Any method may raise `NoGuarantee`."""

    @abstractmethod
    def value(self, policy: Floats, delta: float) -> Guarantee:
        """A bound on the policy's value that fails with probability at most `delta`."""

    @abstractmethod
    def gain(self, policy: Floats, baseline: Baseline, delta: float) -> float:
        """The same for its value less the baseline's."""

    @abstractmethod
    def aim(self, policy: Floats, baseline: Floats | None) -> Aim:
        """What the fitted part expects of `bets`."""

    @abstractmethod
    def bets(self, policy: Floats, baseline: Floats | None) -> Bets:
        """Returns from the held-out part whose mean is at most the gain. The baseline `None` is the logger."""

    @abstractmethod
    def reshuffled(self) -> "Bounds | None":
        """The same with the judged episodes in a random order, unless that would change nothing."""


class StepOutcomes(NamedTuple):
    """How some steps turned out, in categories, for the checks of the log.

    Attributes:
        record: Which steps they are.
        cell: Steps of one cell should turn out alike, whenever they happen and whatever came before.
    """

    record: Ints
    cell: Ints
    outcome: Ints


@dataclass(frozen=True, eq=False)
class Space(ABC):
    """A study, resolved into one kind of state.

    Attributes:
        logger: (T, O, A) the chances that the user says the actions had, if any.
    """

    study: Study
    logger: Floats | None
    #: What saved files call it, how many folds cross-fit it, and what the checks call a step's `past`.
    name: ClassVar[str]
    n_folds: ClassVar[int]
    past_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def of(cls, log: Log, task: Task, options: Options, priors: Sequence[Prior] = (), policy: Any = None) -> Self:
        """Resolve a task against a log. Priors, and a policy to certify, may add labels that the task leaves out."""

    @property
    @abstractmethod
    def task(self) -> Task:
        """The task, with what the log had to fill in."""

    @property
    @abstractmethod
    def value_range(self) -> tuple[float, float] | None:
        """The values that a policy can have, by what the task declares."""

    @property
    @abstractmethod
    def own_warnings(self) -> tuple[str, ...]:
        """What was assumed or left out in resolving the task."""

    @abstractmethod
    def places(self, log: Log) -> tuple[Ints, Ints]:
        """Each record's observation and action, as indices into `chances`."""

    @abstractmethod
    def policy(self, given: Any, name: str) -> Floats:
        """A policy in any form that users give one. Errors call it by `name`."""

    @property
    @abstractmethod
    def eligible(self) -> Bools:
        """(O, A) the actions that a policy may take."""

    @abstractmethod
    def with_chances(self, chances: Floats) -> Floats:
        """The policy that has these (O, A) probabilities at every stage."""

    @abstractmethod
    def chances(self, policy: Floats) -> Floats:
        """(T, O, A) a policy's probabilities; 0 where it has no action. T may be 1 if it is the same at every stage."""

    @abstractmethod
    def logged_baseline(self) -> Baseline:
        """The baseline "logged"."""

    @abstractmethod
    def learn(self, prior: Prior | None, options: Options, *, alone: bool = True) -> Learned:
        """Choose trust and a policy from the fitted part. If not `alone`, some options may be meant for its rivals."""

    @abstractmethod
    def refit(self, learned: Any, folds: Folds, fold: int) -> Planner:
        """All of that learning again, without one fold."""

    @abstractmethod
    def scorer(self, folds: Folds) -> Scorer: ...

    @abstractmethod
    def outcomes(self, scorer: Scorer) -> tuple[list[StepOutcomes], Ints, Callable[[int], str]]:
        """For the checks: the outcomes; (N,) what a step may not carry past the next state; and each cell's name."""

    @abstractmethod
    def candidates(self, learned: Any, baseline: Floats | None) -> list[tuple[Floats, float]]:
        """Changes to the baseline for `safe=True` to test, each with the gain that the fitted part expects of it."""

    @abstractmethod
    def mean_rewards(self, records: Ints) -> Floats:
        """(O, A) a guess at one step's rewards from these records alone."""

    @abstractmethod
    def restored(self, tree: dict[str, Any], options: Options, **beside: Any) -> Learned:
        """What `Learned.tree` saved, beside its `baseline` and `safe` choice."""

    @abstractmethod
    def tree(self, learned: Any) -> dict[str, Any]:
        """What a saved fit needs of the space, as it was `learned` on, in plain data and arrays."""

    @classmethod
    @abstractmethod
    def from_tree(cls, study: Study, tree: dict[str, Any]) -> Self: ...

    def bounds(self, learned: Any) -> Bounds | None:
        """Any guarantees of its own, for what was `learned`, or with `None` for a policy chosen without the log."""
        return None

    def weighting_obstacle(self, first_tested: int) -> str | None:
        """Why the weighting bound can't test the records from this one on, beyond the reasons that any space has."""
        return None

    def describe(self) -> str:
        """What was read, and what became of it."""
        return self.study.describe()

    def policy_warnings(self, policy: Floats) -> list[str]:
        """What is assumed of a policy that is given."""
        return []

    def each_state(self, least: float) -> Floats | None:
        """`Guarantee.per_state`, where all that is known of a state is the least reward."""
        return None

    def baseline(self, option: Any) -> Baseline | None:
        """The baseline that an option names."""
        if option is None:
            return None
        if isinstance(option, str) and option == "logged":
            return self.logged_baseline()
        policy = self.policy(option, "baseline")
        if hasattr(option, "act"):
            return Baseline(policy, "fit", "another fit's policy")
        chances = self.chances(policy)
        taken = np.flatnonzero(chances.any(axis=(0, 1)))
        if len(taken) == 1:
            return Baseline(policy, "given", f"always {text(self.actions[taken[0]])}")
        if np.isscalar(option):
            return Baseline(policy, "given", f"{text(option)} wherever it is eligible")
        return Baseline(policy, "given", "the policy given")

    @property
    def actions(self) -> Labels:
        """The labels of the last axis of `chances`."""
        return self.task.actions or Labels()

    @property
    def cost(self) -> Floats:
        """(A,) what each action costs."""
        return for_each_action(self.task.cost, self.actions)

    def logged_use(self, policy: Floats, uses: Floats, records: Ints) -> float:
        """A policy's mean of some (A,) amounts at these records' own states."""
        study = self.study
        chances = self.chances(policy)
        used = (chances @ uses)[study.stage[records] % len(chances), self.places(study.log)[0][records]]
        return float(np.average(used, weights=(study.log.weights * study.log.relative_weight)[records]))

    @cached_property
    def chances_check(self) -> Check | None:
        """Whether the log bears out the logger that was given, or else its own propensities."""
        study = self.study
        log = study.log
        clusters = study.clusters
        kept: Any = slice(None)
        if log.unequal_weights:
            kept = study.representative
            log = log.take(kept)
            clusters = Clusters(np.unique(clusters.label[kept], return_inverse=True)[1], clusters.kind)
        if self.logger is not None:
            state, action = (each[kept] for each in self.places(study.log))
            row = study.stage[kept] % len(self.logger) * self.logger.shape[1] + state
            return check_logger(log, clusters, self.logger.reshape(-1, self.logger.shape[2]), row, action)
        if log.propensity is None or np.isnan(log.propensity).all():
            return None
        return check_propensities(log, clusters)

    @cached_property
    def balance(self) -> Balance:
        """Chances that the log contradicts are not believed."""
        known = "propensities" if self.logger is None else "logger"
        believed = self.chances_check is not None and self.chances_check.warning is None
        return Balance(self.study, self.study.log, known if believed else "nothing")

    @cached_property
    def copies(self) -> Ints | None:
        """How many times the learner takes each fitted record, if not once."""
        return self.balance.of_fitted_part().copies
