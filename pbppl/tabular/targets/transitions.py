"""The target `T`: Dirichlets on each group's outcomes, tempered towards one even pseudo-count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln, log_softmax

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.data.task import Task
from pbppl.modelling.export import Variables
from pbppl.tabular.bounds import Theorem2
from pbppl.tabular.inference.data import DirichletPrior
from pbppl.tabular.inference.dirichlet import Conjugate, DirichletFamily, contradiction
from pbppl.tabular.posterior import Belief, Cells, DirichletMixture, Ensemble, Posterior, Tempering
from pbppl.tabular.problem import Layout, Problem
from pbppl.tabular.targets.base import Conditioned, Explicit, Likelihood, Target, mixture

#: Stands in for the −∞ of an outcome that the prior rules out, so that gradients stay finite.
_RULED_OUT = -1e4
_FACTORS = 6
_MOST_PADDED = 1024


class TransitionTarget(Target):
    name = "T"
    ndim = 3
    conjugates: ClassVar[Mapping[str, tuple[str, ...]]] = {"Dirichlet": ("concentration",)}
    kappa = 10.0
    theorem = Theorem2
    start_draws = 12

    def read(self, parameters: Sequence[Floats], kind: str, layout: Layout) -> DirichletPrior:
        name = "The concentration of the prior's T" if kind else "The prior's T"
        by_pair = layout.by_pair if kind else layout.transitions_by_pair
        return DirichletPrior.from_pairs(by_pair(parameters[0], name, PriorError), layout, name)

    def by_group(self, parameters: Sequence[Floats], layout: Layout) -> Floats:
        return layout.by_pair(parameters[0], "The prior's T", PriorError)[layout.representative]

    def tempered(self, fn: Any, shape: tuple[int, ...], task: Task | None, lam: float, reference_weight: float) -> Any:
        import jax.numpy as jnp
        import numpyro.distributions as dist

        reference = reference_concentration(shape, task)
        alpha = jnp.broadcast_to(fn.concentration, shape)
        alpha = jnp.where(alpha.any(axis=-1, keepdims=True), alpha, reference)
        return dist.Dirichlet(lam * alpha + (1 - lam) * reference_weight * reference, validate_args=False)

    def relaxed(self, value: Any, weight: float, task: Task | None) -> Any:
        import numpyro.distributions as dist

        return dist.Dirichlet(reference_concentration(np.shape(value), task) + weight * value)

    def family(self, prior: DirichletPrior, problem: Problem, reference_weight: float) -> DirichletFamily:
        return DirichletFamily(problem, prior, reference_weight)

    def likelihood(self, problem: Problem, whole: Problem, kind: str, reference_weight: float) -> Likelihood:
        return _Multinomial(problem, whole)

    def explicit(self, family: DirichletFamily, exact: Posterior, grid: Sequence[float]) -> Explicit | str:
        import numpyro.distributions as dist

        problem = exact.problem
        belief = exact.belief
        assert isinstance(belief, DirichletMixture)
        K = problem.layout.width
        stored = np.zeros((family.cells.n_groups, 1, K + 1))
        stored[family.cells.group, 0, family.cells.slot] = belief.alpha
        alpha = stored[..., :K] * belief.tempering.prior_weight[:, None] + belief.even[..., None] / K
        if not alpha.all() or (problem.layout.n_outcomes != K).any() or problem.can_end.any():
            return "a Dirichlet that has a zero concentration, a padded slot or an outcome 'ended'"
        # The weights of the prior mixture whose posterior has the chosen ones.
        chosen = np.maximum(belief.weights, 1e-300)
        evidence, expected = replace(family.conjugate(grid), alpha=belief.alpha).tables
        log_weights = log_softmax(np.log(chosen) - evidence, axis=1)
        kl = exact.kl - (chosen * (expected - evidence + np.log(chosen) - log_weights)).sum()
        distribution = partial(mixture, np.exp(log_weights), dist.Dirichlet, alpha)
        return Explicit(distribution, _Multinomial(problem, problem), kl=kl)

    def log_prior(self, prior: Any, belief: Belief, draws: Variables, reference_weight: float) -> dict[str, Floats]:
        problem = belief.problem
        layout = problem.layout
        T = np.nan_to_num(draws["T"][1][:, layout.state[layout.leader], layout.action[layout.leader]])
        T = np.dstack([T, np.maximum(1 - T.sum(axis=2), 1e-16)])
        possible = np.zeros(T.shape[1:])
        possible[layout.outcomes()] = 1
        possible[:, -1] = problem.can_end
        lam = belief.trusts["T"][layout.leader, None]
        even = lam * prior.flat[:, None] + (1 - lam) * reference_weight
        alpha = lam * prior.alpha.toarray() + even * possible / possible.sum(axis=1, keepdims=True)
        named = alpha > 0
        constant = gammaln(alpha.sum(axis=1)[named.any(axis=1)]).sum() - gammaln(alpha[named]).sum()
        return {"T": np.log(np.maximum(T[:, named], 1e-300)) @ (alpha[named] - 1) + constant}

    def entries(self, layout: Layout) -> int:
        return layout.pair_of.size * layout.width

    def stored(self, prior: DirichletPrior) -> int:
        return prior.alpha.nnz

    def pairs(self, groups: Any, layout: Layout) -> Any:
        return groups[layout.group]


def reference_concentration(shape: tuple[int, ...], task: Task | None) -> Floats:
    """One pseudo-count a pair, spread evenly over its possible outcomes, for a `T` of this shape."""
    even = np.broadcast_to(1 / shape[-1], shape)
    if task is None or task.successors is None:
        return even
    layout = Layout.of(task)
    layout.by_pair(even, "The prior's T", PriorError)
    groups = np.zeros((layout.n_groups, layout.width))
    group, slot = layout.outcomes()
    groups[group, slot] = 1 / layout.n_outcomes[group]
    reference = even.copy()
    index = layout.state, layout.action
    reference[index if task.tied is None or len(shape) == 3 else task.tied[index]] = groups[layout.group]
    return reference


class _Multinomial(Likelihood):
    """The likelihood of the outcomes that the whole log has. A part of the log may count 0 in some.

    They are padded, so that logs of about one size share a compilation.
    """

    def __init__(self, problem: Problem, whole: Problem) -> None:
        self.problem = problem
        seen = whole.counts.tocoo()
        padding = 0, _padded(seen.nnz) - seen.nnz
        self.group = np.pad(seen.row, padding, constant_values=whole.layout.n_groups - 1)
        self.slot = np.pad(seen.col, padding)
        self.most = np.pad(seen.data, padding)
        self.group_sizes = whole.counts.sum(axis=1)
        self.visited = _at_least_those_above(self.group_sizes, 0)

    @property
    def data(self) -> tuple[Floats, Floats, Ints]:
        problem = self.problem
        counts = problem.counts[self.group, self.slot] * (self.most > 0) if len(self.most) else np.zeros(0)
        return counts, problem.counts.sum(axis=1), problem.layout.n_outcomes + problem.can_end

    def summary(self, parameters: tuple[Any, ...]) -> Any:
        """The pseudo-counts of the outcomes seen, and each group's total."""
        import jax.numpy as jnp

        layout = self.problem.layout
        array = layout.split_moves(*parameters)
        index = layout.state[layout.representative], layout.action[layout.representative]
        groups = array[index if layout.task.tied is None or array.ndim == 3 else layout.task.tied[index]]
        if layout.successors is not None:
            group = np.arange(layout.n_groups)[:, None]
            listed = groups * (layout.successors[layout.representative] >= 0)
            groups = jnp.zeros(groups.shape).at[group, layout.merged(group, np.arange(layout.width))].add(listed)
        slot = self.slot
        return groups[self.group, slot % layout.width] * (slot < layout.width), groups.sum(axis=1)

    def log_evidence(self, summary: Any, tempering: Tempering, data: Any) -> tuple[Any, Any]:
        import jax

        alpha, strength = summary
        counts, n, n_outcomes = data
        group = self.group
        visited = self.visited
        weight = tempering.prior_weight
        even = (strength == 0)[:, None] * weight + tempering.reference_weight
        cells = _tempered_rising(alpha, weight, (even / n_outcomes[:, None])[group], counts, self.most)
        totals = _tempered_rising(strength[visited], weight, even[visited], n[visited], self.group_sizes[visited])
        evidence = jax.ops.segment_sum(cells, group, len(n), indices_are_sorted=True)
        return evidence.at[visited].add(-totals), (n > 0) & (strength > 0)

    def condition(self, priors: Sequence[DirichletPrior], tempering: Tempering) -> Conditioned:
        cells = Cells.covering(self.problem, sum((prior.alpha for prior in priors[1:]), priors[0].alpha))
        alpha = np.stack([cells.gather(prior.alpha) for prior in priors])
        flat = np.stack([prior.flat for prior in priors])
        tables = [Conjugate(cells, *prior, tempering).tables for prior in zip(alpha, flat, strict=True)]
        evidence, expected = np.stack(tables, axis=1)
        tested = (cells.n > 0) & (cells.total(alpha.max(axis=0)) > 0)
        return _Dirichlets(cells, alpha, flat, tempering, evidence, expected, tested)


def _padded(size: int) -> int:
    """The next power of two, while compiling costs more than the padding would."""
    return 1 << (size - 1).bit_length() if 0 < size <= _MOST_PADDED else size


def _at_least_those_above(values: Floats, threshold: float) -> Ints:
    """The indices of the values above a threshold, padded with those of other values."""
    return np.sort(np.argsort(-values, kind="stable")[: _padded(int((values > threshold).sum()))])


def traced_log_rising(a: Any, n: Any, most: Floats) -> Any:
    """ln Γ(a + n) − ln Γ(a) for (E, J) a > 0 and (E,) whole n from 0 to `most`, to about 1e-9.

    The first factors are multiplied out and the rest follow Stirling's series. That is several
    times faster than two log-gammas, and it does not cancel when a is huge.
    """
    import jax.numpy as jnp

    total = jnp.log(reduce(jnp.multiply, [jnp.where((n > i)[:, None], a + i, 1) for i in range(_FACTORS)]))
    long = _at_least_those_above(most, _FACTORS)
    x = a[long] + _FACTORS
    d = jnp.maximum(n[long, None] - _FACTORS, 0)

    def series(x: Any) -> Any:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x

    return total.at[long].add((x - 0.5) * jnp.log1p(d / x) + d * (jnp.log(x + d) - 1) + series(x + d) - series(x))


def _tempered_rising(alpha: Any, weight: Any, even: Any, n: Any, most: Floats) -> Any:
    """The (E, J) `traced_log_rising` of alpha · weight + even, which is differentiable in alpha alone.

    Each entry depends on one alpha, so its slope is taken forwards. Backwards, every factor would be stored.
    """
    import jax
    import jax.numpy as jnp

    fixed = jax.lax.stop_gradient(alpha)
    a = fixed[:, None] * weight + even
    possible = a > 1e-200
    value, slope = jax.jvp(lambda a: traced_log_rising(a, n, most), (jnp.where(possible, a, 1),), (possible * weight,))
    return jnp.where(possible, value, _RULED_OUT * (n > 0)[:, None]) + slope * (alpha - fixed)[:, None]


@dataclass(eq=False)
class _Dirichlets(Conditioned):
    """The posteriors of the transitions, with each draw's (H, E) stored and (H, G) evenly spread pseudo-counts."""

    cells: Cells
    alpha: Floats
    flat: Floats
    tempering: Tempering
    evidence: Floats
    expected: Floats
    tested: Bools

    def belief(self, responsibilities: Floats) -> Belief:
        each = zip(self.alpha, self.flat, responsibilities, strict=True)
        members = [DirichletMixture(self.cells, alpha, flat, self.tempering, weights) for alpha, flat, weights in each]
        return Ensemble(members, self.mean_trust(responsibilities)[self.cells.problem.layout.group])

    def kl_from_declared(self) -> Floats:
        each = zip(self.alpha, self.flat, strict=True)
        return np.array([Conjugate(self.cells, *prior, self.tempering).kl_from_declared() for prior in each])

    def take(self, draws: Ints) -> Conditioned:
        index = draws, np.arange(self.cells.n_groups)
        alpha = np.take_along_axis(self.alpha, draws[:, self.cells.group], axis=0)
        return replace(
            self, alpha=alpha, flat=self.flat[index], evidence=self.evidence[index], expected=self.expected[index]
        )

    def passing(self) -> Floats:
        return Conjugate(self.cells, self.alpha.mean(axis=0), self.flat.mean(axis=0), self.tempering).passing()

    def contradiction(self) -> tuple[str, ...]:
        return contradiction(self.cells, self.alpha[0], self.flat[0])
