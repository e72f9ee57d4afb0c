"""KL divergences in closed form."""

import numpy as np
from scipy.special import digamma, gammaln

from pbppl.arrays import Floats, Ints, sum_by


def dirichlet_kl(q: Floats, p: Floats, group: Ints, repeats: Floats | float = 1.0) -> float:
    """The sum over groups of KL(Dir(q) ‖ Dir(p)), where each entry stands for `repeats` like it.

        KL = ln Γ(Σq) − ln Γ(Σp) − Σ [ln Γ(q) − ln Γ(p)] + Σ (q − p)(ψ(q) − ψ(Σq))

    An outcome that is 0 in both is impossible in both, and drops out. One that is 0 in only one
    puts the two on different faces of the simplex, and the divergence is infinite.
    """
    repeats = np.broadcast_to(repeats, q.shape)
    used = (repeats > 0) & ((q > 0) | (p > 0))
    q, p, repeats, group = q[used], p[used], repeats[used], np.unique(group[used], return_inverse=True)[1]
    if (q == 0).any() or (p == 0).any():
        return np.inf
    q_total, p_total = sum_by(group, repeats * q, 0), sum_by(group, repeats * p, 0)
    entries = gammaln(p) - gammaln(q) + (q - p) * (digamma(q) - digamma(q_total)[group])
    return max(float((gammaln(q_total) - gammaln(p_total)).sum() + repeats @ entries), 0.0)
