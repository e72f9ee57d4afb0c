"""Local trust: each group draws its own λ from the grid, with shared weights w ~ Dirichlet(1)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, polygamma, softmax, xlogy

from pbppl.core.arrays import Bools, Floats
from pbppl.modelling.divergence import dirichlet_kl

_TOLERANCE = 1e-9
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class LocalTrust:
    """The posterior Dirichlet(a) of the shared weights."""

    a: Floats

    @property
    def log_weights(self) -> Floats:
        """The posterior mean of the log weight of each λ, E ln w."""
        return digamma(self.a) - digamma(self.a.sum())

    @property
    def kl(self) -> float:
        """The KL divergence of the weights' posterior from their prior, Dirichlet(1)."""
        return dirichlet_kl(self.a, np.ones(len(self.a)), np.zeros(len(self.a), dtype=int))

    def responsibilities(self, log_evidence: Floats, tested: Bools) -> Floats:
        """The probability φ of each λ, with shape (..., G, J). A group that is not tested takes the mean of w."""
        phi = softmax(np.where(tested[:, None], log_evidence, 0) + self.log_weights, axis=-1)
        return np.where(tested[:, None], phi, self.a / self.a.sum())

    def choice_kl(self, responsibilities: Floats, tested: Bools) -> Floats:
        """The KL divergence of the tested groups' choices of λ, and of w, from their prior."""
        phi = responsibilities[..., tested, :]
        return (xlogy(phi, phi) - phi * self.log_weights).sum(axis=(-2, -1)) + self.kl


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    """Σ weights · values over the last two axes, where a weight of 0 cancels an infinite value."""
    return (weights * np.where(weights > 0, values, 0)).sum(axis=(-2, -1))


def local_trust(log_evidence: Floats, tested: Bools, weight: Floats | float = 1.0) -> LocalTrust:
    """Maximise the evidence bound over q(w) = Dirichlet(a) and each group's q(λ) = φ. At the maximum,

        φ_gj ∝ m_gj · exp(ψ(a_j) − ψ(Σa)),    a = 1 + Σ_g φ_g

    Args:
        log_evidence: (G, J) ln m, each group's marginal likelihood at each λ. With (H, G, J), the
            bound is averaged over H draws of the prior's latent sites.
        tested: (G,) the groups whose data say something about λ.
        weight: (G,) how much each of them counts.
    """
    J = log_evidence.shape[-1]
    chosen = log_evidence[..., tested, :]
    m = softmax(np.asfortranarray(chosen.reshape(-1, J)), axis=1)  # Sums over short rows are far faster by column.
    share = np.broadcast_to((weight * tested)[tested], chosen.shape[:-1]).ravel() / math.prod(chosen.shape[:-2])
    return LocalTrust(_concentration(m, share))


def _concentration(m: Floats, share: Floats) -> Floats:
    """Iterating the two equations takes thousands of rounds. But with u = exp ψ(a) they maximise

        Σ share · ln(m @ u) − Σ [(a − 1) ψ(a) − ln Γ(a)],

    which is concave in u. So this is Newton's method, started from the answer for a sample of the groups.
    """

    def height(a: Floats) -> float:
        return float(share @ np.log(m @ np.exp(digamma(a))) - (a - 1) @ digamma(a) + gammaln(a).sum())

    a = _concentration(np.asfortranarray(m[::7]), share[::7]) if len(m) > 500 else np.full(m.shape[1], 2.0)
    a = 1 + (a - 1 + 1e-9) * share.sum() / (a - 1 + 1e-9).sum()
    best = height(a)
    for _ in range(_MOST_ROUNDS):
        u = np.exp(digamma(a))
        slope = polygamma(1, a)
        scaled = m * (np.sqrt(share) / (m @ u))[:, None]
        gap = 1 + u * (np.sqrt(share) @ scaled) - a
        step = np.linalg.solve(np.outer(u, u) * (scaled.T @ scaled) + np.diag(1 / slope - a + 1), gap) / slope
        if np.abs(step).max() <= _TOLERANCE * a.sum():
            return a + gap
        step /= max(1, (-step / (a - 0.5)).max() / 0.95)  # Stay above ½, where u is nearly linear in a.
        while (reached := height(a + step)) < best - 1e-13 * (abs(best) + share.sum()):
            step /= 2
        a = a + step
        best = reached
    return np.maximum(a, 1)  # Any a gives a valid bound.
