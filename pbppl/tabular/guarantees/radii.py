"""The radius β of each pair's confidence set {p : n · KL(p̂ ‖ p) ≤ β}. Each holds at all sample sizes at once."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaln, gammaln, logsumexp, xlogy

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.tabular.bounds import Evidence
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.inference.data import DirichletPrior
from pbppl.tabular.inference.marginal import log_rising


class Radii(NamedTuple):
    """β for each of the (P,) pairs, or (H, P) at each step, and for the start distribution where that is estimated."""

    pairs: Floats
    start: float

    def tightest(self, other: "Radii") -> "Radii":
        return Radii(np.minimum(self.pairs, other.pairs), min(self.start, other.start))


def portfolio_radius(n: Floats | int, log_delta: Floats | float) -> Floats:
    """For the mean of one fixed function of the outcome: ln(1/δ) plus the two-asset universal portfolio's regret."""
    return -log_delta + 0.5 * np.log(n + 1) + np.log(2)


def fixed_policy(sample: Sample, policy: Floats, log_delta: float) -> Radii:
    """The first radius: δ is shared among the start and the pairs that a policy takes, once for each step."""
    declared = sample.declared
    layout = declared.layout
    n = sample.heights[layout.group]
    steps = layout.horizon or 1
    takes = np.broadcast_to(policy, (steps, len(n))) > 0
    taken = np.flatnonzero(takes.any(axis=0))
    estimated = declared.start is None
    if declared.closed[0]:
        # A state that looked terminal in this log has no policy here, but its pairs count all the same.
        undecided = ~np.isin(layout.state, layout.state[taken])
        share = np.full(len(n), -np.log(takes.sum() + steps * undecided.sum() + estimated))
        start_share = share[0]
    else:  # How many pairs exist is unknown, so the j-th to turn up gets 1/(j(j + 1)). The start is the first.
        found = np.sort(np.unique(sample.stack, return_index=True)[1])
        pairs = sample.stack[found][np.isin(sample.stack[found], taken)]
        j = estimated + 1.0 + np.arange(len(pairs))
        share = np.zeros(len(n))
        start_share = -np.log(2)
        share[pairs] = -np.log(j * (j + 1) * steps)
    return Radii(
        portfolio_radius(n, log_delta + share), float(portfolio_radius(len(sample.firsts), log_delta + start_share))
    )


def log_policy_mass(choices: Ints, differs: Bools | None) -> float:
    """ln P(π) over deterministic policies, where state s has `choices[s]` actions: half uniform, and half
    centred on a policy from which π `differs` in k states, with weight 1/((k + 1)(k + 2)) on k."""
    uniform = -np.log(choices).sum()
    if differs is None:
        return float(uniform - np.log(2))
    S = (choices > 1).sum()
    k = differs.sum()
    subsets = gammaln(S + 1) - gammaln(k + 1) - gammaln(S - k + 1)
    centred = -np.log((k + 1) * (k + 2)) - subsets - np.log(choices[differs] - 1).sum()
    return float(np.logaddexp(uniform, centred) - np.log(2))


def weighted_policy(sample: Sample, log_mass: float, log_delta: float) -> Radii:
    """The second radius, the paper's equation 9: a deterministic policy of prior mass P gets P · δ."""
    layout = sample.declared.layout
    log_share = log_delta + log_mass - np.log((~layout.terminal).sum() + (sample.declared.start is None))
    return Radii(
        portfolio_radius(sample.heights[layout.group], log_share),
        float(portfolio_radius(len(sample.firsts), log_share)),
    )


def later_steps(sample: Sample, log_delta: float) -> Radii:
    """The second radius with a horizon: each pair and step shares its δ among the policies for the steps after it."""
    layout = sample.declared.layout
    assert layout.horizon is not None
    log_rules = np.log(np.unique(layout.state, return_counts=True)[1]).sum()
    log_share = log_delta - np.log(layout.horizon * layout.n_pairs + (sample.declared.start is None))
    after = np.arange(layout.horizon)[::-1, None]
    return Radii(
        portfolio_radius(sample.heights[layout.group], log_share - after * log_rules),
        float(portfolio_radius(len(sample.firsts), log_share - layout.horizon * log_rules)),
    )


def any_policy(sample: Sample, prior: DirichletPrior | None, log_delta: float) -> Radii:
    """The third radius, for known rewards: the true pair is at least δ/G as likely as a mixture fixed in advance.

    β = ln(G/δ) + the greatest log likelihood − the log marginal likelihood.
    """
    declared = sample.declared
    steps = sample.distinct
    n = sample.heights
    layout = declared.layout
    G = len(n)
    (slot, ended) = np.divmod(steps.code, 2)
    best = sum_by(steps.stack, xlogy(steps.weight, steps.weight / n[steps.stack]), G)
    going_on = csr_array((steps.weight * (1.0 - ended), (steps.stack, slot)), shape=(G, layout.width))
    going_on.eliminate_zeros()
    marginal = _log_marginal(going_on, layout.n_outcomes, prior)
    if declared.may_end:  # Even odds that a pair never ends; otherwise its rate is Beta(½, ½), and the slot uniform.
        endings = n - going_on.sum(axis=1)
        rate = betaln(endings + 0.5, n - endings + 0.5) - betaln(0.5, 0.5)
        marginal += np.logaddexp(rate, np.where(endings > 0, -np.inf, 0)) - np.log(2)
        marginal -= (declared.rewards.by != "pair") * endings * np.log(layout.n_outcomes)
    share = log_delta - np.log(G + (declared.start is None))
    firsts = np.bincount(sample.firsts, minlength=len(layout.states))
    start_marginal = _log_marginal(csr_array(1.0 * firsts[None]), np.array([len(firsts)]), None)[0]
    start = xlogy(firsts, firsts / max(firsts.sum(), 1)).sum() - start_marginal - share
    return Radii((best - marginal - share)[layout.group], float(start))


def _log_marginal(counts: csr_array, n_outcomes: Ints, prior: DirichletPrior | None) -> Floats:
    """(G,) under fixed weights on λ: half on the reference, and half spread over the rest of the grid."""
    seen = counts.tocoo()
    n = counts.sum(axis=1)
    G = len(n)
    visited = n > 0
    if prior is None or not seen.nnz:
        grid = np.zeros(1)
        alpha = np.zeros(seen.nnz)
        strength = np.zeros(G)
    else:
        grid = np.array(Evidence.grid)
        alpha = prior.alpha[seen.row, seen.col]
        strength = prior.alpha.sum(axis=1)
    levels = np.zeros((len(grid), G))
    for level, lam in zip(levels, grid, strict=True):
        even = 1 - lam + lam * (np.ones(G) if prior is None else prior.flat)
        level += sum_by(seen.row, log_rising(lam * alpha + (even / n_outcomes)[seen.row], seen.data), G)
        level[visited] -= log_rising((lam * strength + even)[visited], n[visited])
    weights = np.where(grid == 0, 0.5, 0.5 / (len(Evidence.grid) - 1))
    return logsumexp(levels, b=weights[:, None], axis=0)
