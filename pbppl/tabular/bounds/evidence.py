"""The evidence bound: empirical Bayes in PAC-Bayes form."""

import math
from collections.abc import Sequence

from pbppl.bounds.evidence import Score, evidence_bound
from pbppl.tabular.bounds.criterion import Criterion
from pbppl.tabular.posterior import Posterior


class Evidence(Criterion):
    """The default bound. Its grid is finer near 0, where a very strong prior needs it."""

    name = "evidence"
    grid = (0.0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.9, 0.99, 1.0)
    reference_weight = 1.0
    local = True
    caution = 1.0

    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        # Each λ has its own prior, so to choose among them p must be their even mixture.
        terms = [(q.log_likelihood, q.kl + math.log(len(posteriors))) for q in posteriors]
        return [Score(fit, kl, evidence_bound(fit, kl, delta)) for fit, kl in terms]
