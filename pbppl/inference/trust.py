"""Local trust: each group draws its own λ from the grid, with shared weights w ~ Dirichlet(1)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, xlogy

from pbppl.arrays import Bools, Floats
from pbppl.inference.kl import dirichlet_kl

_TOLERANCE = 1e-10
_MOST_ROUNDS = 5000


@dataclass(frozen=True, eq=False)
class LocalTrust:
    """The (G, J) probability of each level in each group, and the KL of that choice from its prior."""

    weights: Floats
    kl: float


def local_trust(log_evidence: Floats, tested: Bools) -> LocalTrust:
    """Maximise the evidence bound over q(w) = Dirichlet(a) and each group's q(λ) = φ, by coordinate ascent:

        φ_gj ∝ m_gj · exp(ψ(a_j) − ψ(Σa)),    a = 1 + Σ_g φ_g

    Args:
        log_evidence: (G, J) ln m, each group's marginal likelihood at each level.
        tested: (G,) the groups whose data say something about λ. The others take the mean of w.
    """
    m = np.exp(log_evidence[tested] - log_evidence[tested].max(axis=1, keepdims=True))

    def update(a: Floats) -> tuple[Floats, float]:
        """The next a, and the bound at this one, up to a constant."""
        w = np.exp(digamma(a) - digamma(a.sum()))
        fit = m @ w
        return 1 + w * (m.T @ (1 / fit)), np.log(fit).sum() - _from_uniform(a)

    J = log_evidence.shape[1]
    a = np.full(J, 1 + len(m) / J)
    for _ in range(_MOST_ROUNDS):
        # Plain iteration takes thousands of rounds, so extrapolate two steps (SQUAREM, Varadhan and
        # Roland 2008), and shorten the leap until the bound does not fall. Any a gives a valid bound.
        first, _ = update(a)
        second, to_beat = update(first)
        step, bend = first - a, second - 2 * first + a
        if np.abs(step).max() <= _TOLERANCE * a.sum():
            break
        leap, best = np.linalg.norm(step) / max(float(np.linalg.norm(bend)), 1e-300), second
        while leap > 1.5:
            trial = a + 2 * leap * step + leap**2 * bend if leap < 1e9 else np.zeros(J)
            if (trial >= 1).all() and (result := update(trial))[1] >= to_beat:
                best = result[0]
                break
            leap = min(leap, 1e9) / 2
        a = best

    log_w = digamma(a) - digamma(a.sum())
    phi = m * np.exp(log_w)
    phi /= phi.sum(axis=1, keepdims=True)
    weights = np.tile(a / a.sum(), (len(tested), 1))
    weights[tested] = phi
    return LocalTrust(weights, float(xlogy(phi, phi).sum() - phi.sum(axis=0) @ log_w) + _from_uniform(a))


def _from_uniform(a: Floats) -> float:
    return dirichlet_kl(a, np.ones(len(a)), np.zeros(len(a), dtype=int))
