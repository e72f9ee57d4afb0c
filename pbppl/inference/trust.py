"""Local trust: each group draws its own λ from the grid, with shared weights w ~ Dirichlet(1)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, softmax, xlogy

from pbppl.arrays import Bools, Floats
from pbppl.inference.kl import dirichlet_kl

_TOLERANCE = 1e-10
_MOST_ROUNDS = 5000


@dataclass(frozen=True, eq=False)
class LocalTrust:
    """The posterior Dirichlet(a) of the shared weights."""

    a: Floats

    @property
    def log_weights(self) -> Floats:
        """(J,) E ln w."""
        return digamma(self.a) - digamma(self.a.sum())

    @property
    def kl(self) -> float:
        """From the prior Dirichlet(1)."""
        return dirichlet_kl(self.a, np.ones(len(self.a)), np.zeros(len(self.a), dtype=int))

    def levels(self, log_evidence: Floats, tested: Bools) -> Floats:
        """(..., G, J) φ, the probability of each level. A group that is not tested takes the mean of w."""
        phi = softmax(np.where(tested[:, None], log_evidence, 0) + self.log_weights, axis=-1)
        return np.where(tested[:, None], phi, self.a / self.a.sum())

    def choice_kl(self, levels: Floats, tested: Bools) -> Floats:
        """(...) the KL of the tested groups' choices of level, and of w, from their prior."""
        phi = levels[..., tested, :]
        return (xlogy(phi, phi) - phi * self.log_weights).sum(axis=(-2, -1)) + self.kl


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    """Σ weights · values over the last two axes, where a weight of 0 cancels an infinite value."""
    return (weights * np.where(weights > 0, values, 0)).sum(axis=(-2, -1))


def local_trust(log_evidence: Floats, tested: Bools) -> LocalTrust:
    """Maximise the evidence bound over q(w) = Dirichlet(a) and each group's q(λ) = φ, by coordinate ascent:

        φ_gj ∝ m_gj · exp(ψ(a_j) − ψ(Σa)),    a = 1 + Σ_g φ_g

    Args:
        log_evidence: (G, J) ln m, each group's marginal likelihood at each level. With (H, G, J), the
            bound is averaged over H draws of the prior's latent sites.
        tested: (G,) the groups whose data say something about λ.
    """
    J = log_evidence.shape[-1]
    share = 1 if log_evidence.ndim == 2 else 1 / len(log_evidence)
    m = softmax(log_evidence[..., tested, :], axis=-1).reshape(-1, J)

    def update(a: Floats) -> tuple[Floats, float]:
        """The next a, and the bound at this one, up to a constant."""
        trust = LocalTrust(a)
        w = np.exp(trust.log_weights)
        fit = m @ w
        return 1 + share * w * (m.T @ (1 / fit)), share * np.log(fit).sum() - trust.kl

    a: Floats = np.full(J, 1 + tested.sum() / J)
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

    return LocalTrust(a)
