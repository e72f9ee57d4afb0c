"""NumPyro models that also carry their parameters, so that fitting them needs no JAX."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from pbppl import checks, limits
from pbppl.arrays import Floats
from pbppl.data import Log
from pbppl.errors import PriorError
from pbppl.inference.data import DirichletPrior, NormalPrior
from pbppl.labels import plural
from pbppl.priors.base import Prior
from pbppl.problem import Layout, Problem, infer
from pbppl.problem.steps import Steps
from pbppl.targets.transitions import reference_concentration
from pbppl.task import Task


def _sample(concentration: Floats) -> Any:
    import numpyro
    import numpyro.distributions as dist

    return numpyro.sample("T", dist.Dirichlet(concentration, validate_args=False))  # Validation rejects zeros.


def _strength(strength: float) -> float:
    return checks.number(strength, "strength", "a positive number of pseudo-counts", lambda s: s > 0, PriorError)


def dirichlet(T: ArrayLike, strength: float) -> Prior:
    """The prior ``T ~ Dirichlet(strength * T)``: a model of the transitions, worth `strength` visits a pair.

    Args:
        T: (S, A, S) probabilities; or (S, A, K) with `successors`; or (G, K) with `tied`. Zeros are
            beliefs that data can overrule. The pairs of terminal states and forbidden actions may be all zero.
        strength: Pseudo-counts a pair.

    Example:
        >>> dirichlet([[[0.9, 0.1]], [[0.0, 1.0]]], strength=20)
        <prior: Dirichlet of shape (2, 1, 2), strength 20>
    """
    name = "The prior's T"
    array = checks.floats(T, name, PriorError)
    if array.ndim not in (2, 3):
        raise PriorError(f"{name} has shape {array.shape}. Give it shape (S, A, S), (S, A, K) or (G, K).")
    checks.non_negative(array, name, PriorError)
    total = array.sum(axis=-1, keepdims=True)
    checks.distributions(np.where(total == 0, 1, total), name, PriorError)
    return _Dirichlet(checks.frozen(array), _strength(strength))


@dataclass(frozen=True, eq=False, repr=False)
class _Dirichlet(Prior):
    T: Floats
    strength: float

    def __call__(self, task: Task | None = None) -> Any:
        return _sample(_or_reference(self.strength * self.T))

    def read(self, problem: Problem) -> DirichletPrior:
        pairs = problem.layout.transitions_by_pair(self.T, "The prior's T", PriorError)
        return DirichletPrior.from_pairs(self.strength * pairs, problem.layout, "The prior's T")

    def shape(self) -> tuple[int, ...]:
        return self.T.shape[:2] if self.T.ndim == 3 else ()

    def describe(self) -> str:
        return f"Dirichlet of shape {self.T.shape}, strength {self.strength:g}"


def from_log(log: Log, strength: float) -> Prior:
    """A prior from another log: each pair that it visits is worth `strength` visits, split as it saw them.

    It says nothing about the other pairs. The two logs are aligned by label, and must not overlap.

    Example:
        >>> from_log(Log.from_counts([[[3, 1]], [[0, 4]]]), strength=10)
        <prior: a log of 8 transitions as counts, strength 10>
    """
    if not isinstance(log, Log):
        raise PriorError(f"from_log needs a pbppl.Log, but got a {type(log).__name__}. Make one with read_log.")
    return _FromLog(log, _strength(strength))


@dataclass(frozen=True, eq=False, repr=False)
class _FromLog(Prior):
    log: Log
    strength: float

    def _alpha(self, layout: Layout) -> tuple[csr_array, tuple[str, ...]]:
        steps = Steps.of(self.log, layout, "the prior's log")
        counts = steps.counts(layout)
        return counts.multiply(self.strength / np.maximum(counts.sum(axis=1), 1)[:, None]).tocsr(), steps.warnings

    def __call__(self, task: Task | None = None) -> Any:
        task, _ = infer.with_labels(task or Task(0), [self.log], ())
        layout = Layout.of(task)
        shape = len(layout.states), len(layout.actions), layout.width
        limits.DENSE_ENTRIES.check(math.prod(shape), "As a NumPyro model, the prior's T would have", limits.SPARSER)
        alpha, _ = self._alpha(layout)
        concentration = np.zeros(shape)
        concentration[layout.state, layout.action] = alpha[layout.group][:, :-1].toarray()
        return _sample(_or_reference(concentration, task))

    def read(self, problem: Problem) -> DirichletPrior:
        stored, warnings = self._alpha(problem.layout)
        alpha = stored.tocoo()
        # An outcome "ended" exists only where the fitted log has one.
        stray = (alpha.col == problem.layout.width) & ~problem.can_end[alpha.row]
        if stray.any():
            warnings += (
                f"The prior's log ends episodes in {plural(stray.sum(), 'pair')} where the fitted log never does, "
                "and those steps are left out of the prior. Give them a terminal next state to use them.",
            )
        alpha.data[stray] = 0
        return replace(DirichletPrior.of(alpha.tocsr()), warnings=warnings)

    def source_log(self) -> Log:
        return self.log

    def describe(self) -> str:
        return f"a log of {self.log.describe()}, strength {self.strength:g}"


def normal(Q: ArrayLike, scale: ArrayLike) -> Prior:
    """The prior ``Q ~ Normal(Q, scale)`` on the optimal Q-values, such as an old agent's.

    Args:
        Q: (S, A) values. Those of terminal states and forbidden actions are ignored.
        scale: The standard deviation: a number, or an array that broadcasts to (S, A).

    Example:
        >>> normal([[1.0, 2.0], [0.5, 0.0]], scale=0.1)
        <prior: Normal on Q of shape (2, 2)>
    """
    loc = checks.floats(Q, "The prior's Q", PriorError)
    sd = checks.floats(scale, "scale", PriorError)
    if (
        loc.ndim != 2
        or any(n not in (1, m) for n, m in zip(sd.shape[::-1], loc.shape[::-1], strict=False))
        or sd.ndim > 2
    ):
        raise PriorError(
            f"Q has shape {loc.shape} and scale {sd.shape}. Give Q shape (S, A), and scale that or one number."
        )
    checks.non_negative(sd, "scale", PriorError)
    if sd.ndim == 0:
        checks.number(sd, "scale", "a positive number", lambda s: s > 0, PriorError)
    return _Normal(checks.frozen(loc), checks.frozen(np.broadcast_to(sd, loc.shape)))


@dataclass(frozen=True, eq=False, repr=False)
class _Normal(Prior):
    Q: Floats
    scale: Floats

    def __call__(self, task: Task | None = None) -> Any:
        import numpyro
        import numpyro.distributions as dist

        return numpyro.sample("Q", dist.Normal(self.Q, self.scale, validate_args=False))

    def read(self, problem: Problem) -> NormalPrior:
        return NormalPrior.from_arrays(self.Q, self.scale, problem.layout)

    def shape(self) -> tuple[int, ...]:
        return self.Q.shape

    def describe(self) -> str:
        return f"Normal on Q of shape {self.Q.shape}"


def _or_reference(concentration: Floats, task: Task | None = None) -> Floats:
    """A Dirichlet can't be all zero, so such pairs take the reference."""
    silent = ~concentration.any(axis=-1, keepdims=True)
    return np.where(silent, reference_concentration(concentration.shape, task), concentration)
