"""A budget: the least price on its resource at which the policy keeps within it. docs/decisions.md has the method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import OptionError
from pbppl.core.labels import Label
from pbppl.data.task import amounts_by_action

#: How often the search for a price halves its range, where a plan is quick and where it is slow.
_HALVINGS = {True: 28, False: 9}
#: The price rises fourfold at most this often.
_RISES = 12
#: The curve has this many limits, besides the fit's own.
_LIMITS = 11
#: Quick plans with more choices than this are cheaper to make again than to keep.
_KEPT = 2000


@dataclass(frozen=True)
class Budget:
    """A limit on the policy's mean use of one resource for each decision, weighted as the task discounts.

    Args:
        limit: The most that may be used.
        uses: Maps an action to how much it takes. One that is left out takes 0.

    Example:
        >>> Budget(0.2, {"call": 1})  # Call one customer in five at most.
        Budget(limit=0.2, uses={'call': 1.0})
    """

    limit: float
    uses: Mapping[Any, float]

    def __post_init__(self) -> None:
        limit = checks.number(self.limit, "The budget's limit", "a number of at least 0", lambda x: x >= 0)
        uses: dict[Label, float] = amounts_by_action(self.uses, "The budget's uses", OptionError)
        if min(uses.values(), default=0) < 0 or not any(uses.values()):
            raise OptionError(f"The budget's uses are {uses}. Make each 0 or more, and at least one above 0.")
        vars(self).update(limit=limit, uses=uses)


class Planner(ABC):
    """What one learner would do if actions cost more. Its choices and policies are in its state space's own form."""

    @property
    @abstractmethod
    def is_quick(self) -> bool:
        """Whether it can plan hundreds of times."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """About how much one choice is worth."""

    @abstractmethod
    def choices(self, charge: Floats) -> Ints:
        """The choices if this (A,) charge is taken off each action's reward."""

    @abstractmethod
    def policy(self, choices: Ints) -> Floats: ...

    @abstractmethod
    def use(self, policy: Floats, uses: Floats) -> float:
        """A policy's mean of these (A,) amounts for each decision, as the learner's own steps foretell it."""


class Prices(NamedTuple):
    """The policy at the price `high` is within a limit. With the chance `share`, that at `low` decides in its place."""

    low: float = 0.0
    high: float = 0.0
    share: float = 0.0


@dataclass(frozen=True, eq=False)
class Frontier:
    """A planner's policies within any limit. Each step is charged price × (use − `limit`).

    Attributes:
        uses: (A,).
    """

    planner: Planner
    uses: Floats
    limit: float
    _planned: dict[float, tuple[Ints, float]] = field(default_factory=dict)

    def charge(self, price: float) -> Floats:
        return price * (self.uses - self.limit)

    def _at(self, price: float) -> tuple[Ints, float]:
        """The choices at a price, and their use."""
        if price not in self._planned:
            choices = self.planner.choices(self.charge(price))
            self._planned[price] = choices, self.planner.use(self.planner.policy(choices), self.uses)
        return self._planned[price]

    def _exceeds(self, price: float, limit: float) -> bool:
        return self._at(price)[1] > limit + 1e-9 * self.uses.max()

    @property
    def _rising_prices(self) -> list[float]:
        return [0.0, *(self.planner.scale / self.uses.max() * 4.0 ** np.arange(-1, _RISES)).tolist()]

    def prices(self, limit: float, close_enough: float = 0.0) -> Prices:
        """By bisection, which stops early if the two policies' uses are `close_enough`."""
        low = 0.0
        for high in self._rising_prices:
            if not self._exceeds(high, limit):
                break
            low = high
        else:
            raise OptionError(
                f"The budget can't be met: its limit is {limit:g}, and the most sparing policy uses "
                f"{self._at(high)[1]:.4g} for each decision. Raise the limit, or add an action that uses less."
            )
        if limit <= self.uses.min():  # The least price that spares these rows might not spare others.
            return Prices(high=self._rising_prices[-1] if self.planner.is_quick else 16 * high)
        if not high:
            return Prices()
        for _ in range(_HALVINGS[self.planner.is_quick]):
            if self._at(low)[1] - self._at(high)[1] <= close_enough:
                break
            middle = (low + high) / 2
            low, high = (middle, high) if self._exceeds(middle, limit) else (low, middle)

        def excess(share: float) -> float:
            return self.planner.use(self.policy(Prices(low, high, share)), self.uses) - limit

        share = brentq(excess, 0, 1, xtol=1e-10 if self.planner.is_quick else 1e-2) if self._at(high)[1] < limit else 0
        if self.planner.is_quick and self._at(high)[0].size > _KEPT:
            for price in self._planned.keys() - {0.0, low, high}:
                del self._planned[price]
        return Prices(low, high, float(share))

    def policy(self, prices: Prices) -> Floats:
        sparing, spending = (self.planner.policy(self._at(price)[0]) for price in (prices.high, prices.low))
        return sparing + prices.share * (spending - sparing)

    def limits(self) -> list[float]:
        """From the least that can be used to all that pays, with the budget's own."""
        least = self.uses.min()
        if self._exceeds(price := next((p for p in self._rising_prices if not self._exceeds(p, least)), 0.0), least):
            price = self._rising_prices[-1]
        evenly = np.linspace(self._at(price)[1], self._at(0.0)[1], _LIMITS)
        return sorted({*evenly[~np.isclose(evenly, self.limit)].tolist(), self.limit})

    def on_curve(self, limit: float) -> Floats:
        """The policy at any limit. If it is too low for this planner's steps, the most sparing."""
        try:
            close_enough = 0 if self.planner.is_quick or limit == self.limit else self._at(0.0)[1] / _LIMITS
            return self.policy(self.prices(limit, close_enough))
        except OptionError:
            return self.policy(Prices(high=self._rising_prices[-1]))
