"""A user's own bound: the class to subclass, the posterior as it sees it, and the criterion that is made of it."""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from pbppl.bounds.evidence import Score
from pbppl.core import checks
from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError
from pbppl.data.task import Task
from pbppl.tabular.bounds.criterion import Criterion
from pbppl.tabular.bounds.empirical import empirical_values, td_error
from pbppl.tabular.bounds.paper import TENTHS, name_pairs
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem import Problem


class Candidate:
    """The posterior q at one λ. pbppl makes these, and hands them to a `Bound`'s methods.

    Every member works for a prior on `T`, a prior on `Q` and no prior, which counts as one on `T`. Means
    over q take `select`'s `draws` and `seed`. Only the fitted part of the log is seen, never a holdout.
    In the empirical MDP an unvisited pair pays nothing and ends the episode.

    Example:
        >>> import pbppl
        >>> class Counted(pbppl.Bound):
        ...     grid = (1,)
        ...     def empirical(self, q):
        ...         print(q.site, q.lam, q.visits.shape, q.sample().shape)
        ...         return q.log_likelihood
        ...     def penalty(self, q, delta):
        ...         return q.kl
        >>> chain = pbppl.domains.chain()
        >>> fit = pbppl.select(chain.sample(5), chain.task, chain.priors["good"], bound=Counted(), draws=8)
        T 1.0 (10, 3) (8, 10, 3, 10)
    """

    def __init__(self, posterior: Posterior, kl: float, draws: int, seed: int, value: Callable[[], float]) -> None:
        self._posterior = posterior
        self._kl = kl
        self._draws = draws
        self._seed = seed
        self._value = value
        self._belief = posterior.belief.as_bounded()
        self._problem = posterior.problem
        self._layout = posterior.problem.layout

    @property
    def lam(self) -> float:
        """The trust λ that this posterior puts in the prior."""
        return round(float(self._belief.trust.max()), 12)

    @property
    def site(self) -> str:
        """What q is a distribution over: "T" or "Q"."""
        return self._belief.site

    @property
    def task(self) -> Task:
        """The task, with its states, actions, start and terminal states filled in."""
        return self._problem.task

    @property
    def kl(self) -> float:
        """KL(q ‖ p), which may be ∞. p is the same for every λ that is chosen among.

        Under the paper's reference it is the prior as declared. Under the evidence reference it is the even
        mixture of the tempered priors, and this is an upper bound: the KL from q's own, plus ln(their number).
        """
        return self._kl

    @property
    def log_likelihood(self) -> float:
        """E_q of the log likelihood: of the ordered outcomes for `T`, and of the Gaussian targets for `Q`."""
        return self._posterior.log_likelihood

    @property
    def visits(self) -> Floats:
        """The samples that inform each pair, pooled over tied pairs. It is (S, A), NaN if forbidden or terminal."""
        return self._layout.to_table(self._problem.pooled_visits.astype(float), np.nan)

    def counts(self) -> Floats:
        """How often each outcome was logged, pooled over tied pairs. It is (S, A, S), or (S, A, K) by slot."""
        return self._layout.to_table(self._problem.counts[self._layout.group].toarray()[:, :-1], 0)

    def empirical_value(self) -> float:
        """E_q of the value from the start, in the empirical MDP, of a draw's optimal policy: Theorem 2's term."""
        return self._value()

    def td_error(self) -> float:
        """E_q ‖Q − B̂Q‖∞, with Q clipped to the range of values: Theorem 3's term. A drawn T gives its optimal Q."""
        return self._td_error

    @cached_property
    def _td_error(self) -> float:
        return td_error(self._belief, self._draws, self._seed)

    def sample(self) -> Floats:
        """Draws from q, (draws, S, A) for `Q` and (draws, S, A, S or K) for `T`; NaN if forbidden or terminal."""
        return self._belief.site_draws(self._draws, self._seed)

    def __repr__(self) -> str:
        return f"<Candidate: a posterior on {self.site} at λ = {self.lam:g}, KL {self.kl:.4g}>"


class Bound:
    """A rule for choosing one λ for all pairs: the one at which ``empirical − penalty`` is largest.

    Define those two methods, and pass an instance as `bound` to `select` or `compare`. pbppl reports the
    objective as it is and does not vouch for it; `fit.guarantee` holds whatever the bound.

    Attributes:
        name: How results refer to it. By default the class's name.
        grid: The values of λ to try, rising, from 0 to 1. By default the tenths. A tie goes to the lowest.
        reference: What the prior is tempered towards, as in `temper`. With ``"paper"``, the default, that is
            nothing, and every pair needs a sample. With ``"evidence"`` it is one even pseudo-count, or a wide Normal.
        caution: The default for `select`'s option. 0 unless set.

    Example:
        >>> import pbppl
        >>> class Linear(pbppl.Bound):
        ...     def empirical(self, q):
        ...         return q.empirical_value()
        ...     def penalty(self, q, delta):
        ...         return q.kl / 1000
        >>> chain = pbppl.domains.chain()
        >>> fit = pbppl.select(chain.sample(10), chain.task, chain.priors["good"], bound=Linear(), draws=100)
        >>> fit.lam > 0.5
        True
    """

    name: str = ""
    grid: Sequence[float] = TENTHS
    reference: str = "paper"
    caution: float = 0.0

    def empirical(self, q: Candidate) -> float:
        """How well the posterior q fits the log. More is better, so negate an error. It may be −∞."""
        raise NotImplementedError

    def penalty(self, q: Candidate, delta: float) -> float:
        """The price of choosing q, at the failure probability `delta`. It may be ∞, as `q.kl` may."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = (f"{key}={value!r}" for key, value in vars(self).items() if isinstance(value, int | float | str))
        return f"{type(self).__name__}({', '.join(settings)})"


_METHODS = {"empirical": ("q",), "penalty": ("q", "delta")}


class Custom(Criterion):
    """A user's `Bound` as a criterion. Making one raises an `OptionError` if the bound is malformed."""

    def __init__(self, bound: Any) -> None:
        if isinstance(bound, type) and issubclass(bound, Bound):
            raise OptionError(f"bound is the class {bound.__name__}. Pass an instance of it: bound={bound.__name__}().")
        if not isinstance(bound, Bound):
            raise OptionError(
                f"bound must be 'evidence', 'paper' or an instance of a subclass of pbppl.Bound, but is {bound!r}."
            )
        self.bound = bound
        self.owner = type(bound).__name__
        if not isinstance(bound.name, str):
            raise OptionError(f"{self.owner}.name must be text, but is {bound.name!r}.")
        self.name = bound.name or self.owner
        self.grid = self._checked_grid()
        reference = checks.choice(bound.reference, f"{self.owner}.reference", ("paper", "evidence"))
        self.reference_weight = float(reference == "evidence")
        self.caution = checks.number(bound.caution, f"{self.owner}.caution", "a number of at least 0", lambda x: x >= 0)
        for method, arguments in _METHODS.items():
            self._check_method(method, arguments)

    def _checked_grid(self) -> tuple[float, ...]:
        grid = checks.floats(self.bound.grid, f"{self.owner}.grid", OptionError)
        if not (grid.ndim == 1 and grid.size and grid[0] >= 0 and grid[-1] <= 1 and (np.diff(grid) > 0).all()):
            raise OptionError(
                f"{self.owner}.grid is {self.bound.grid!r}. Give one or more values of λ from 0 to 1, "
                "rising and without repeats."
            )
        return tuple(grid.tolist())

    def _check_method(self, method: str, arguments: tuple[str, ...]) -> None:
        mend = f"Define it as `def {method}(self, {', '.join(arguments)})`, returning a number."
        function = getattr(self.bound, method)
        if getattr(function, "__func__", None) is getattr(Bound, method):
            raise OptionError(f"{self.owner} has no method `{method}`. {mend}")
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError as cause:
            raise OptionError(f"{self.owner}.{method} can't be called ({cause}). {mend}") from None

    def check(self, problem: Problem) -> list[str]:
        if not self.reference_weight and (unvisited := np.flatnonzero(problem.pooled_visits == 0)).size:
            raise OptionError(
                f"{self.name} has the paper's reference, which needs a sample in every pair, and there is none in "
                f'{name_pairs(problem, unvisited)}. Set reference = "evidence" in the class {self.owner}.'
            )
        return []

    def score(self, posteriors: Sequence[Posterior], *, delta: float, draws: int, seed: int) -> list[Score]:
        values = cache(lambda: empirical_values([q.belief for q in posteriors], draws, seed))
        choice = self.reference_weight * math.log(len(posteriors))

        def value(j: int) -> float:
            return float(values()[j])

        scores = []
        for j, posterior in enumerate(posteriors):
            q = Candidate(posterior, posterior.kl + choice, draws, seed, partial(value, j))
            empirical = self._number("empirical", self.bound.empirical(q), q, -math.inf)
            penalty = self._number("penalty", self.bound.penalty(q, delta), q, math.inf)
            scores.append(Score(empirical, q.kl, empirical - penalty))
        return scores

    def _number(self, method: str, result: Any, q: Candidate, worst: float) -> float:
        scalar = result.item() if getattr(result, "shape", None) == () else result
        if isinstance(scalar, bool) or not isinstance(scalar, numbers.Real):
            found = f"an array of shape {result.shape}" if getattr(result, "shape", None) else repr(result)
            raise OptionError(f"{self.owner}.{method} returned {found} at λ = {q.lam:g}. Return one number.")
        if not (math.isfinite(scalar) or scalar == worst):
            hint = ", where q.kl is inf" if q.kl == math.inf else ""
            if math.isnan(scalar) and np.isnan(q.visits).any():
                hint += " (q.visits is NaN in terminal states and for forbidden actions)"
            raise OptionError(
                f"{self.owner}.{method} returned {scalar} at λ = {q.lam:g}{hint}. "
                f"Return a finite number, or {worst} to rule that λ out."
            )
        return float(scalar)
