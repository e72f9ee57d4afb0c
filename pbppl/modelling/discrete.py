"""Summing a model's discrete latent sites out."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.core.labels import listing
from pbppl.modelling.tracing import Site, is_weighted, site_shape, unwrapped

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
        sites: dict[str, Site],
        parameters: Callable[[dict[str, Any]], Floats],
        coupled: bool,
    ) -> "Enumeration":
        """`parameters` gives the target's, a row for each group, at some values of the sites.

        `coupled` is whether other sites use them.
        """
        supports = {name: _support(site) for name, site in sites.items()}
        shapes = {n: site_shape(s) for n, s in sites.items()}
        if sum(np.prod(shapes[name]) * np.log(len(supports[name])) for name in sites) <= np.log(MOST) + 1e-9:
            each = [list(product(supports[name], repeat=int(np.prod(shapes[name])))) for name in sites]
            joint = zip(sites, zip(*product(*each), strict=True), strict=True)
            return cls({name: np.reshape(values, (-1, *shapes[name])) for name, values in joint})
        name = next(iter(sites))
        owner = None
        if len(sites) == 1 and not coupled and not is_weighted(sites[name]) and len(supports[name]) <= MOST:
            owner = _owners(
                lambda z: parameters({name: z.reshape(shapes[name])}),
                supports[name],
                int(np.prod(shapes[name])),
            )
        if owner is None:
            raise PriorError(
                f"The prior's discrete sites {listing(map(repr, sites))} have more than {MOST} joint values, too many "
                "to sum out. One plated site may be larger, if each pair depends on one of its elements and no other "
                "site on it. Otherwise use fewer, or a continuous weight in their place."
            )
        return cls({name: np.stack([np.full(shapes[name], value) for value in supports[name]])}, owner, name)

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


def _support(site: Site) -> Any:
    fn = unwrapped(site["fn"])
    if not fn.has_enumerate_support or fn.event_shape:
        raise PriorError(
            f"The prior's discrete site {site['name']!r} has no finite list of values to sum over. "
            "Use a Categorical, Bernoulli or Binomial, or a continuous distribution."
        )
    return np.asarray(fn.enumerate_support(expand=False)).ravel()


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
