"""Summing a model's discrete latent sites out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.core.labels import listing
from pbppl.modelling.base import unwrapped
from pbppl.modelling.tracing import Site, Trace, is_weighted, site_shape

#: The most joint values that are tried one by one.
MOST = 256


@dataclass(frozen=True, eq=False)
class Enumeration:
    """C assignments of the discrete sites, among which each of N units chooses independently.

    Usually there is one unit, and the assignments are all joint values. One site in a large plate
    works too, if each pair depends on one of its elements: those are then the units, and an
    assignment gives them all the same value.

    Attributes:
        assignments: The (C, ...) values of each site.
        owner: The unit that each group of each target in turn depends on; 0 if on none.
        plated: The name of the site whose elements are the units, if any.
    """

    assignments: dict[str, Any]
    owner: Ints | None = None
    plated: str | None = None

    @classmethod
    def of(
        cls,
        sites: Trace,
        site_given: Callable[[str, dict[str, Any]], Site],
        parameters: Callable[[dict[str, Any]], Floats],
        coupled: bool,
    ) -> "Enumeration":
        """Enumerate a model's discrete sites, which are in the order of the model.

        Args:
            site_given: One of them, at some values of those before it.
            parameters: The targets' parameters, a row for each group, at some values of all of them.
            coupled: Whether other sites use them.
        """
        if joint := _joint_values(sites, site_given):
            return cls({name: np.stack([values[name] for values in joint]) for name in sites})
        name, site = next(iter(sites.items()))
        shape = site_shape(site)
        support, *others = set(_supports(site))
        if len(sites) == 1 and not (others or coupled or is_weighted(site)) and len(support) <= MOST:
            owner = _owners(lambda z: parameters({name: z.reshape(shape)}), np.array(support), math.prod(shape))
            if owner is not None:
                return cls({name: np.stack([np.full(shape, value) for value in support])}, owner, name)
        raise PriorError(
            f"The prior's discrete sites {listing(map(repr, sites))} have more than {MOST} joint values, too many "
            "to sum out. One plated site may be larger, if its elements have one range, each pair depends on one of "
            "them and no other site on it. Otherwise use fewer, or a continuous weight in their place."
        )

    @property
    def size(self) -> int:
        return max((len(values) for values in self.assignments.values()), default=1)

    def nth(self, c: int) -> dict[str, Any]:
        """The value of each site in one assignment."""
        return {name: values[c] for name, values in self.assignments.items()}

    def draw(self, log_weights: Floats, rng: np.random.Generator) -> Ints:
        """(H, N) the assignment that each unit takes, from (H, C, N) unnormalised log probabilities."""
        return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)

    def values(self, chosen: Ints) -> dict[str, Any]:
        """The value of each site, where the units take these (N,) assignments."""
        if self.plated is None:
            return self.nth(chosen[0])
        values = self.assignments[self.plated]
        return {self.plated: values.reshape(len(values), -1)[chosen, 0].reshape(values.shape[1:])}


def _joint_values(sites: Trace, site_given: Callable[[str, dict[str, Any]], Site]) -> list[dict[str, Any]]:
    """Every combination of values that the sites can take, or none if there are more than `MOST`."""
    joint: list[dict[str, Any]] = [{}]
    for name, site in sites.items():
        extended: list[dict[str, Any]] = []
        for earlier in joint:
            supports = _supports(site_given(name, earlier))
            if len(extended) + math.prod(map(len, supports)) > MOST:
                return []
            extended += [earlier | {name: np.reshape(values, site_shape(site))} for values in product(*supports)]
        joint = extended
    return joint


def _supports(site: Site) -> list[Sequence[Any]]:
    """The values that each element of a discrete site can take."""
    fn = unwrapped(site["fn"])
    if not fn.has_enumerate_support or fn.event_shape:
        raise PriorError(
            f"The prior's discrete site {site['name']!r} has no finite list of values to sum over. "
            "Use a Categorical, Bernoulli or Binomial, or a continuous distribution."
        )
    shape = site_shape(site)
    if not hasattr(fn.support, "upper_bound"):
        return [tuple(np.ravel(fn.enumerate_support(expand=False)))] * math.prod(shape)
    lows = np.broadcast_to(fn.support.lower_bound, shape).flat
    highs = np.broadcast_to(fn.support.upper_bound, shape).flat
    return [range(int(low), int(high) + 1) for low, high in zip(lows, highs, strict=True)]


def _owners(rows: Callable[[Any], Floats], support: Any, n: int) -> Ints | None:
    """The element that each row depends on, found bit by bit; `None` if some row depends on several."""
    uniform = np.stack([rows(np.full(n, value)) for value in support])
    owner = np.zeros(uniform.shape[1], dtype=int)
    for bit, value in product(range((n - 1).bit_length()), support[1:]):
        changed = (rows(np.where(np.arange(n) >> bit & 1, value, support[0])) != uniform[0]).any(axis=1)
        owner |= changed << bit
    if owner.max() >= n:
        return None
    rng = np.random.default_rng(0)
    for z in rng.integers(len(support), size=(32, n)):
        if not np.allclose(rows(support[z]), uniform[z[owner], np.arange(len(owner))], rtol=1e-12, atol=0):
            return None
    return owner
