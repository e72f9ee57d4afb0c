"""The evidence bound: empirical Bayes in PAC-Bayes form."""

import math
from collections.abc import Sequence

from pbppl.tabular.bounds.criterion import Criterion, Score
from pbppl.tabular.posterior import Posterior


def evidence_bound(log_likelihood: float, kl: float, delta: float) -> float:
    """With probability 1 − δ, for every posterior q and every sample size at once,

        ln L(T_true) ≥ E_q ln L(T) − KL(q ‖ p) − ln(1/δ),

    by Ville's inequality and then Donsker–Varadhan. It says nothing about a policy's value.
    """
    return log_likelihood - kl - math.log(1 / delta)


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
