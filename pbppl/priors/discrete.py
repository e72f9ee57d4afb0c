"""Summing a model's discrete latent sites out."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pbppl.arrays import Floats, Ints
from pbppl.errors import PriorError
from pbppl.labels import listing
from pbppl.priors.running import Site, is_weighted, site_shape, unwrapped
from pbppl.problem import Problem

#: The most joint values that are tried one by one.
MOST = 256


@dataclass(frozen=True, eq=False)
class Enumeration:
    """C settings of the discrete sites, among which each of N units chooses independently.

    Usually there is one unit, and the settings are all joint values. One site in a large plate
    works too, if each pair depends on one of its elements: those are then the units, and a setting
    gives them all the same value.

    Attributes:
        settings: The (C, ...) values of each site.
        owner: The unit that each group of a `T` prior, or pair of a `Q` prior, depends on; 0 if on none.
        plated: The name of the site whose elements are the units, if any.
    """

    settings: dict[str, Any]
    owner: Ints | None = None
    plated: str | None = None

    @classmethod
    def of(
        cls,
        sites: dict[str, Site],
        problem: Problem,
        target: str,
        parameters: Callable[[dict[str, Any]], tuple[Any, ...]],
        coupled: bool,
    ) -> "Enumeration":
        """`parameters` gives the target's at some values of the sites; `coupled` is whether other sites use them."""
        supports, shapes = (
            {name: _support(site) for name, site in sites.items()},
            {n: site_shape(s) for n, s in sites.items()},
        )
        if sum(np.prod(shapes[name]) * np.log(len(supports[name])) for name in sites) <= np.log(MOST) + 1e-9:
            each = [list(product(supports[name], repeat=int(np.prod(shapes[name])))) for name in sites]
            joint = zip(sites, zip(*product(*each), strict=True), strict=True)
            return cls({name: np.reshape(values, (-1, *shapes[name])) for name, values in joint})
        name = next(iter(sites))
        owner = None
        if len(sites) == 1 and not coupled and not is_weighted(sites[name]) and len(supports[name]) <= MOST:
            owner = _owners(
                lambda z: _by_pair(parameters({name: z.reshape(shapes[name])}), problem, target),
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
        return max((len(values) for values in self.settings.values()), default=1)

    def draw(self, log_weights: Floats, rng: np.random.Generator) -> dict[str, Any]:
        """(H, ...) values of each site, from (H, C, N) unnormalised log probabilities."""
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
        if self.plated is None:
            return {name: values[chosen[:, 0]] for name, values in self.settings.items()}
        values = self.settings[self.plated]
        return {self.plated: values.reshape(len(values), -1)[chosen, 0].reshape(-1, *values.shape[1:])}


def _support(site: Site) -> Any:
    fn = unwrapped(site["fn"])
    if not fn.has_enumerate_support or fn.event_shape:
        raise PriorError(
            f"The prior's discrete site {site['name']!r} has no finite list of values to sum over. "
            "Use a Categorical, Bernoulli or Binomial, or a continuous distribution."
        )
    return np.asarray(fn.enumerate_support(expand=False)).ravel()


def _by_pair(parameters: tuple[Any, ...], problem: Problem, target: str) -> Floats:
    """The target's parameters, as one line of numbers for each group or pair."""
    layout, arrays = problem.layout, [np.asarray(array) for array in parameters]
    if target == "T":
        return layout.by_pair(arrays[0], "The prior's T", PriorError)[layout.speaker]
    return np.stack([array.reshape(layout.pair_of.shape)[layout.state, layout.action] for array in arrays], axis=1)


def _owners(lines: Callable[[Any], Floats], support: Any, n: int) -> Ints | None:
    """The element that each line depends on, found bit by bit; `None` if some line depends on several."""
    uniform = np.stack([lines(np.full(n, value)) for value in support])
    owner = np.zeros(uniform.shape[1], dtype=int)
    for bit, value in product(range((n - 1).bit_length()), support[1:]):
        changed = (lines(np.where(np.arange(n) >> bit & 1, value, support[0])) != uniform[0]).any(axis=1)
        owner |= changed << bit
    if owner.max() >= n:
        return None
    rng = np.random.default_rng(0)
    for z in rng.integers(len(support), size=(32, n)):
        if not np.allclose(lines(support[z]), uniform[z[owner], np.arange(len(owner))], rtol=1e-12, atol=0):
            return None
    return owner
