"""Partial pooling: a group with few observations borrows from the other groups.

`Moments` pools variances, `MixedModel` pools means, and `predictive_strengths` pools the counts of outcomes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pbppl.core.arrays import Floats, Ints, sum_by

#: Strengths are fitted on about this many distinct observations.
_SAMPLE = 20_000


class Moments(NamedTuple):
    """Each group's number of values, their mean, and the sum of their squared deviations. An empty group's are 0."""

    n: Floats
    mean: Floats
    squares: Floats

    @classmethod
    def of(cls, group: Ints, values: Floats, weight: Floats | Ints, size: int, within: Floats | float = 0) -> "Moments":
        """The moments of `size` groups. Each value is the mean of `weight` observations whose variance is `within`."""
        n = sum_by(group, weight, size)
        mean = sum_by(group, weight * values, size) / np.maximum(n, 1e-300)
        return cls(n, mean, sum_by(group, weight * ((values - mean[group]) ** 2 + within), size))

    @property
    def dof(self) -> Floats:
        """The degrees of freedom of each group's variance."""
        return np.maximum(self.n - 1, 0)

    @property
    def pooled_variance(self) -> float:
        """The variance within a group, if all have the same. It is 0 if no group has two values."""
        return float(self.squares.sum() / max(self.dof.sum(), 1))

    def shrunk_variance(self, strength: float, towards: Floats | float | None = None) -> Floats:
        """Each group's variance, as if it had `strength` more values whose variance is `towards`, or the pooled one."""
        towards = self.pooled_variance if towards is None else towards
        return (self.squares + strength * towards) / (self.dof + strength)


@dataclass(frozen=True, eq=False)
class MixedModel:
    """N noisy means: y = its group's effect + its regressors · β + a remainder of its own + noise. All are Normal.

    Attributes:
        y, noise: (N,) the means, and their variances. That is infinite for one that was not observed.
        group: (N,) each one's group, of `n_groups`.
        columns, regressors: (k, N) the entries of β that each depends on, of `width`, and what it multiplies them by.
    """

    y: Floats
    noise: Floats
    group: Ints
    n_groups: int
    columns: Ints
    regressors: Floats
    width: int

    @cached_property
    def cells(self) -> tuple[Ints, Ints]:
        """Flat indices: of each regressor in a table of groups by columns, and of each two in one of columns."""
        return self.group * self.width + self.columns, self.columns[:, None] * self.width + self.columns


class Effects:
    """The posterior of a `MixedModel`. The groups' effects are eliminated, so only a matrix the size of β is inverted.

    Args:
        of_groups, of_remainders: The prior variances of a group's effect and of a remainder.
        prior: The (F, F) prior precision of β. Every prior mean is 0.

    Attributes:
        weight: (N,) the precision of each y about its fitted value.
        beta: (F,) the posterior mean of β.
        fitted, variance: (N,) the posterior mean and variance of the group's effect plus regressors · β.
        log_evidence: The log marginal likelihood, up to a constant.
        gradient: Of that, in `of_groups`, in a variance added to every entry of β, and in `of_remainders`.
    """

    def __init__(self, model: MixedModel, of_groups: float, prior: Floats, of_remainders: float) -> None:
        y = model.y
        X = model.regressors
        group = model.group
        G = model.n_groups
        F = model.width
        by_group, by_column = model.cells
        self.weight = weight = 1 / (model.noise + of_remainders)
        weighted = weight * X
        cross = sum_by(by_group.ravel(), weighted.ravel(), G * F).reshape(G, F)
        gram = sum_by(by_column.ravel(), (weighted[:, None] * X).ravel(), F * F).reshape(F, F)
        self._precision = 1 / of_groups + sum_by(group, weight, G)
        self._share = share = cross / self._precision[:, None]
        self._root = root = np.linalg.inv(np.linalg.cholesky(prior + gram - cross.T @ share))
        covariance = root.T @ root

        group_means = sum_by(group, weight * y, G) / self._precision
        centred = y - group_means.take(group)
        self.beta = beta = covariance @ sum_by(model.columns.ravel(), (weighted * centred).ravel(), F)
        effects = group_means - share @ beta
        self.fitted = effects.take(group) + np.einsum("kn,kn->n", X, beta.take(model.columns))
        coupling = share @ covariance
        group_variance = 1 / self._precision + np.einsum("gf,gf->g", coupling, share)
        own = np.einsum("jn,jkn->kn", X, covariance.take(by_column)) - 2 * coupling.take(by_group)
        self.variance = group_variance.take(group) + np.einsum("kn,kn->n", X, own)

        residual = y - self.fitted
        pull = weight * residual
        misfit = pull @ residual + effects @ effects / of_groups + beta @ prior @ beta
        log_determinant = (
            np.log(of_groups * self._precision).sum()
            - np.log(weight[weight > 0]).sum()
            - np.linalg.slogdet(prior)[1]
            - 2 * np.log(np.diag(root)).sum()
        )
        self.log_evidence = -0.5 * (misfit + log_determinant)
        self.gradient = 0.5 * np.array(
            [
                (effects**2 + group_variance - of_groups).sum() / of_groups**2,
                ((prior @ beta) ** 2).sum() + ((root @ prior) ** 2).sum() - np.trace(prior),
                pull @ pull + weight**2 @ self.variance - weight.sum(),
            ]
        )

    def errors(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of how far the groups' effects and β are from their means, with shapes (n, groups) and (n, F)."""
        beta = rng.standard_normal((n, len(self._root))) @ self._root
        groups = rng.standard_normal((n, len(self._share))) / np.sqrt(self._precision)
        return groups - beta @ self._share.T, beta


def predictive_strengths(counts: Floats, totals: Floats, bases: Floats) -> Floats:
    """How many pseudo-counts each of B base distributions should add, to predict a left-out observation best.

    Args:
        counts, totals: (N,) how often each distinct outcome was seen in its group, and that group's observations.
        bases: (B, N) each outcome's probability under each base.
    """
    sample = slice(None, None, 1 + len(counts) // _SAMPLE)
    counts = counts[sample]
    totals = totals[sample]
    bases = bases[:, sample]

    def loss(logs: Floats) -> tuple[float, Floats]:
        strengths = np.exp(logs)
        above = counts - 1 + strengths @ bases
        below = totals - 1 + strengths.sum()
        gradient = strengths * (bases @ (counts / above) - (counts / below).sum())
        return -float(counts @ np.log(above / below)), -gradient

    limits = [(-10, 10)] * len(bases)
    return np.exp(minimize(loss, np.zeros(len(bases)), jac=True, method="L-BFGS-B", bounds=limits).x)
