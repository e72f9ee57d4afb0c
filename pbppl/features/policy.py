"""A learned policy as plain data, which acts on any rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.features.encoding import Encoding
from pbppl.features.flags import Flags
from pbppl.features.habits import Habits
from pbppl.features.kernel import Features, Kernel
from pbppl.features.rivals import Rivals
from pbppl.features.trust import Posterior, prior_columns

#: This many rows are decided at a time, to bound the memory.
_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class Policy:
    """Greedy on the mean of Q less `caution` standard deviations. Every `prior` below is as in `FeatureSteps`.

    Attributes:
        posteriors: One for each stage.
        covariances: Of the weights: for the stages before the last, and for the last if that differs.
        reach: How far, in length scales, a row like the logged ones may be from the nearest centre.
        cost: (A,) what is taken off each action's reward.
        habits: The logger's. A fit that release 0.2.0 saved has none.
        stay: How much more the logger's chances count in a cautious choice than in the mean.
    """

    encoding: Encoding
    kernel: Kernel
    posteriors: Sequence[Posterior]
    covariances: Sequence[Floats]
    caution: float
    reach: float
    cost: Floats
    flags: Flags = field(default_factory=Flags)
    habits: Habits | None = None
    rivals: Rivals | None = None
    stay: float = 0.0

    @property
    def uses_prior(self) -> bool:
        """Whether the prior has a say in any choice."""
        return any(posterior.coefficients[1] for posterior in self.posteriors)

    def terms(self, frame: pd.DataFrame, prior: Floats) -> tuple[Features, Floats, Floats]:
        """At some rows: the process's features, the regression's other columns, and the (n, A) rest of Q."""
        inputs = self.encoding.inputs(frame)
        usual = None
        rest = np.zeros(prior.shape[:2]) - self.cost
        if self.habits is not None:
            chances = self.habits.chances(inputs, self.flags.eligible(frame, len(self.cost)))
            usual = self.habits.usual(chances)
            rest += 0 if self.rivals is None else self.rivals.values(inputs, chances)
        return self.kernel.features(inputs), prior_columns(prior, usual), rest

    def penalty(self, frame: pd.DataFrame) -> Floats:
        """(n, A) what is taken off the actions that were not tried in such rows, unless the prior speaks for them."""
        if not (self.habits and self.habits.gaps and self.caution):
            return np.zeros((len(frame), len(self.cost)))
        return self.habits.penalty(self.encoding.inputs(frame), self.flags.eligible(frame, len(self.cost)))

    def _scores(
        self, frame: pd.DataFrame, prior: Floats, stages: Sequence[int], cautious: bool
    ) -> Iterator[tuple[int, slice, Floats]]:
        """For each position in `stages` and each run of rows. The deviations are the process's, so go by its weight."""
        caution = self.caution * (1 if self.rivals is None else self.rivals.weights[0])
        for start in range(0, len(frame), _CHUNK):
            part = slice(start, start + _CHUNK)
            rows = frame.iloc[part]
            features, columns, rest = self.terms(rows, prior[part])
            if cautious:
                deviations = [features.deviations(each) if self.caution else 0 for each in self.covariances]
                rest[~self.flags.eligible(rows, len(self.cost))] = -np.inf
                penalty = self.penalty(rows)
            for position, stage in enumerate(stages):
                posterior = self.posteriors[stage]
                scores = posterior.values(features, columns) + rest
                if cautious:
                    scores -= caution * posterior.noise * deviations[-(stage == len(self.posteriors) - 1)]
                    scores += self.stay * columns[..., -1]
                    scores -= 0 if posterior.speaks_for_untried else penalty
                yield position, part, scores

    def scores(self, frame: pd.DataFrame, prior: Floats, stage: Ints | int, *, cautious: bool = True) -> Floats:
        """(n, A) what each row's choice maximises, with −∞ where not eligible; or if not `cautious`, the mean of Q."""
        scores = np.empty(prior.shape[:2])
        for each in np.unique(stage).tolist():
            rows = np.flatnonzero(np.broadcast_to(stage == each, len(frame)))
            for _, part, found in self._scores(frame.iloc[rows], prior[rows], [each], cautious):
                scores[rows[part]] = found
        return scores

    def choices(self, frame: pd.DataFrame, prior: Floats) -> Ints:
        """(T, n) each row's action at every stage."""
        choices = np.empty((len(self.posteriors), len(frame)), dtype=np.int8)
        for stage, part, scores in self._scores(frame, prior, range(len(self.posteriors)), True):
            choices[stage, part] = scores.argmax(axis=1)
        return choices

    def far(self, frame: pd.DataFrame) -> Bools:
        """(n,) whether a row is unlike any that was logged, in one column or in the mix of those that matter."""
        return self.encoding.unusual(frame) | (self.kernel.shared.nearest(self.encoding.inputs(frame))[1] > self.reach)
