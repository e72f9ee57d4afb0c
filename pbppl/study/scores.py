"""`Scores`: what each logged step says of a policy. Every interval, check and correction is computed from these."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.core.labels import plural
from pbppl.study.balance import Balance
from pbppl.study.folds import Folds

#: Fewer transitions than this check nothing, and nor do fewer clusters than this.
_FEWEST = 20
_FEWEST_CLUSTERS = 4


@dataclass(frozen=True, eq=False)
class Scores:
    """An estimate of a policy's value, or the difference of two, with an entry for each of the N records of `Folds`.

    Attributes:
        error: (N,) what each transition adds to the estimate's error.
        weight: (N,) how fast the estimate changes with each transition's outcome.
        tilt: (N,) the part of that weight which is there because of the action taken. It averages 0 in any state, and
            is 0 for the logger itself.
        occupancy: How much each state and action counts, in the state space's own form.
        spread: The variance of one step's advantage, r + γV(s′) − V(s), over the whole log.
        lifetime: The policy's discounted number of steps.
    """

    mean: float
    error: Floats
    weight: Floats
    tilt: Floats
    occupancy: Floats
    spread: float
    lifetime: float

    def __sub__(self, other: "Scores") -> "Scores":
        difference = {name: value - getattr(other, name) for name, value in vars(self).items()}
        return replace(Scores(**difference), spread=max(self.spread, other.spread))


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """Scores any policies on one log, each fold against a model of the others. No prior has a say."""

    folds: Folds
    balance: Balance

    @property
    @abstractmethod
    def logged(self) -> Scores:
        """The scores of whatever made the log."""

    @property
    @abstractmethod
    def residual(self) -> Floats:
        """(N,) r + γV(s′) − Q(s, a), with the logger's values. It is 0 for a record that does not judge."""

    @abstractmethod
    def score(self, policies: Sequence[Floats]) -> Scores:
        """The scores of a policy, which is given for each fold."""

    @abstractmethod
    def foreseen(self, fold: int, policy: Floats) -> float:
        """A policy's value in the model of the other folds, up to a constant."""

    @abstractmethod
    def paying(self, amounts: Floats) -> "Scorer":
        """The same, if each action's reward were this known (A,) amount."""

    @abstractmethod
    def unchecked(self, scores: Scores) -> tuple[float, float]:
        """The variance of what the log tried seldom or never, and the share of the estimate that was never tried."""

    @abstractmethod
    def always_paid_the_same(self) -> bool:
        """Whether the judging steps show no difference in reward, though there could be one."""

    @property
    def noisy_rewards(self) -> bool:
        """Whether a step's logged reward tells more than its state, action and next state do."""
        return True

    @cached_property
    def too_thin(self) -> str | None:
        """Why the log can't check any policy, if it can't."""
        folds = self.folds
        if (n := int(folds.log.weights[folds.judging].sum())) < _FEWEST:
            return f"only {plural(n, 'transition')} can check the policy, and it takes {_FEWEST}"
        count = len(np.unique(folds.clusters.label[folds.judging])) if folds.clusters.kind == "clusters" else n
        if count < _FEWEST_CLUSTERS:
            return f"only {plural(count, 'cluster')} can check the policy, and it takes {_FEWEST_CLUSTERS}"
        if self.always_paid_the_same():
            return "every step paid the same, which says nothing of how rare another reward is"
        return None
