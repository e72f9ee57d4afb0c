"""A learned policy as plain data, which acts on any rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.features.encoding import Encoding
from pbppl.features.kernel import Kernel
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
    """

    encoding: Encoding
    kernel: Kernel
    posteriors: Sequence[Posterior]
    covariances: Sequence[Floats]
    caution: float
    reach: float

    @property
    def uses_prior(self) -> bool:
        """Whether the prior has a say in any choice."""
        return any(posterior.coefficients[1] for posterior in self.posteriors)

    def _scores(
        self, frame: pd.DataFrame, prior: Floats, stages: Sequence[int], caution: float
    ) -> Iterator[tuple[int, slice, Floats]]:
        """For each position in `stages` and each run of rows, Q less this many deviations."""
        for start in range(0, len(frame), _CHUNK):
            part = slice(start, start + _CHUNK)
            features = self.kernel.features(self.encoding.inputs(frame.iloc[part]))
            columns = prior_columns(prior[part])
            deviations = [features.deviations(covariance) if caution else 0 for covariance in self.covariances]
            for position, stage in enumerate(stages):
                posterior = self.posteriors[stage]
                margin = caution * posterior.noise * deviations[-(stage == len(self.posteriors) - 1)]
                yield position, part, posterior.values(features, columns) - margin

    def scores(self, frame: pd.DataFrame, prior: Floats, stage: Ints | int, *, cautious: bool = True) -> Floats:
        """(n, A) what each row's choice at its stage maximises; or if not `cautious`, the mean of Q."""
        scores = np.empty(prior.shape[:2])
        for each in np.unique(stage).tolist():
            rows = np.flatnonzero(np.broadcast_to(stage == each, len(frame)))
            for _, part, found in self._scores(frame.iloc[rows], prior[rows], [each], self.caution * cautious):
                scores[rows[part]] = found
        return scores

    def choices(self, frame: pd.DataFrame, prior: Floats) -> Ints:
        """(T, n) each row's action at every stage."""
        choices = np.empty((len(self.posteriors), len(frame)), dtype=np.int8)
        for stage, part, scores in self._scores(frame, prior, range(len(self.posteriors)), self.caution):
            choices[stage, part] = scores.argmax(axis=1)
        return choices

    def far(self, frame: pd.DataFrame) -> Bools:
        """(n,) whether a row is unlike any that was logged, in one column or in the mix of those that matter."""
        return self.encoding.unusual(frame) | (self.kernel.shared.nearest(self.encoding.inputs(frame))[1] > self.reach)
