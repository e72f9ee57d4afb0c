"""The standard error of an estimate, from its scores. docs/estimates.md gives the reasons for each part."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.assessment.estimates import StudentT
from pbppl.core.arrays import Floats, sum_by
from pbppl.core.labels import percent
from pbppl.study.scores import Scorer, Scores
from pbppl.study.statistics import strata

#: An estimate is unknown if more than this share of it turns on actions that were not tried.
_MOST_UNTRIED = 0.5
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Errors:
    """Standard errors on one scorer's log.

    Attributes:
        residual: (N,) the part of each step's outcome that nothing known beforehand explains.
    """

    scorer: Scorer
    residual: Floats

    @cached_property
    def count(self) -> Floats:
        """(N,) how many transitions each record stands for."""
        return 1.0 * self.scorer.folds.log.weights

    def moments(self, error: Floats) -> tuple[float, float]:
        """The sums of squares and of fourth powers of the independent parts' errors."""
        clusters = self.scorer.folds.clusters
        if clusters.kind == "records":
            return float(self.count @ error**2), float(self.count @ (error**2) ** 2)
        squares = sum_by(clusters.label, error, 0) ** 2
        return float(squares.sum()), float(squares @ squares)

    def variance(self, scores: Scores) -> float:
        """The larger of the sandwich variance and that which the outcomes of all actions together imply.

        An arm in which nobody bought has residuals of 0, and by itself would look certain. So, as in a score test, it
        is taken to be at least as noisy as the other arms of its stratum.
        """
        log = self.scorer.folds.log
        within = log.spread[:, 2] if log.spread is not None and self.scorer.noisy_rewards else 0
        squares = self.count * scores.weight**2
        counting = self.count * (scores.weight != 0) * log.relative_weight**2
        group = strata(log)
        pooled = sum_by(group, counting * (self.residual**2 + within), 0) / (sum_by(group, counting, 0) + 1e-300)
        sandwich = self.moments(scores.error)[0] + float(np.sum(squares * within))
        return max(sandwich, float(squares @ pooled[group]))

    def estimate(self, scores: Scores, method: str, choice: Scores | None = None) -> StudentT:
        """The estimate with its error.

        Args:
            choice: In cross-fitting, what the folds' policies add. They were learned from each other's steps, which
                can double its variance.
        """
        unchecked, untried = self.scorer.unchecked(scores)
        variance = self.variance(scores) + unchecked
        fourth = self.moments(scores.error)[1]
        dof = max(min(2 * variance**2 / fourth, self._design_dof(scores)), 2) if fourth else np.inf
        if choice is not None:
            variance += self.moments(choice.error)[0]
        if scores.mean:  # Rounding error is no gain.
            variance += (_ROUNDING * abs(self.scorer.logged.mean)) ** 2
        reason = None
        if untried > _MOST_UNTRIED:
            reason = f"{percent(min(untried, 1))} of it turns on actions that the log hardly or never tried there"
        return StudentT(scores.mean, float(np.sqrt(variance)), float(dof), method, reason)

    def _design_dof(self, scores: Scores) -> float:
        """The degrees of freedom that the weights allow if each has a level of its own (Bell and McCaffrey)."""
        clusters = self.scorer.folds.clusters
        if clusters.kind != "clusters":
            return np.inf
        leverage = sum_by(clusters.label, np.abs(scores.weight), 0) ** 2
        return float(leverage.sum() ** 2 / (leverage @ leverage or 1)) - 2

    def robustness(self, gain: Scores) -> float:
        """The share of both unexplained variances that a hidden cause needs in order to erase the gain.

        With shares c in the outcome and in the logger's choice, the bias is at most σν·c/√(1 − c), where σ² is the
        residual variance and ν² the mean squared weight (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, 2022).
        """
        weight = self.scorer.folds.log.relative_weight
        most = np.sqrt((self.count @ (weight * self.residual**2)) * (self.count @ (gain.tilt**2 / weight)))
        if not (most and gain.mean):
            return 1.0 if gain.mean else 0.0
        ratio = float(most / gain.mean) ** 2
        return float(2 / (1 + np.sqrt(1 + 4 * ratio)))
