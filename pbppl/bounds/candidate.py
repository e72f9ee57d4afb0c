"""`Candidate`: a posterior as a user's bound sees it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pbppl.arrays import Floats
from pbppl.bounds.empirical import td_error
from pbppl.posterior import Posterior
from pbppl.task import Task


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
        self._posterior, self._kl, self._draws, self._seed, self._value = posterior, kl, draws, seed, value
        self._belief, self._problem, self._layout = posterior.belief, posterior.problem, posterior.problem.layout

    @property
    def lam(self) -> float:
        """The trust λ."""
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
        """(S, A) the samples that inform each pair, pooled over tied pairs; NaN if forbidden or terminal."""
        return self._layout.to_table(self._problem.pooled_visits.astype(float), np.nan)

    def counts(self) -> Floats:
        """(S, A, S) how often each outcome was logged, pooled over tied pairs; (S, A, K) with `successors`."""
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
