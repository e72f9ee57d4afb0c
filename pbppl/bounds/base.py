"""`Bound`: what a user subclasses to choose λ in their own way."""

from collections.abc import Sequence

from pbppl.bounds.candidate import Candidate

#: The paper's search: λ from 0 to 1 in tenths.
TENTHS = tuple(j / 10 for j in range(11))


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
