"""The evidence bound, which chooses trust by default: empirical Bayes in PAC-Bayes form."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """A bound's value at one posterior, and the fit to the data and the KL that it is made of."""

    empirical: float
    kl: float
    objective: float


def evidence_bound(log_likelihood: float, kl: float, delta: float) -> float:
    """With probability 1 − δ, for every posterior q and every sample size at once,

        ln L(T_true) ≥ E_q ln L(T) − KL(q ‖ p) − ln(1/δ),

    by Ville's inequality and then Donsker–Varadhan. It says nothing about a policy's value.
    """
    return log_likelihood - kl - math.log(1 / delta)
