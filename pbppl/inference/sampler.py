"""What NUTS and SVI have in common: a log density goes in, and draws come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from pbppl.arrays import Floats

#: An unnormalised log density of a vector, given arguments whose shapes never change.
LogDensity: TypeAlias = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws from an approximation q of a density f.

    Attributes:
        u: (chains, n, dim).
        bound: E_q[ln f − ln q]. For NUTS that is the log of f's integral, and for SVI a lower bound on it.
        bound_se: Its Monte Carlo error.
        stats: (chains, n) statistics of the sampler, under ArviZ's names.
    """

    u: Floats
    bound: float = np.nan
    bound_se: float = np.nan
    stats: dict[str, Floats] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


class Starts(NamedTuple):
    """(n, dim) points to start from, the best first, and a (dim,) guess at the density's width."""

    points: Floats
    scale: Floats


class Sampler(ABC):
    """Compiles once for one log density, and then runs for any arguments.

    Attributes:
        large: Whether the density is so costly that runs should be short.
        names: The site that each of the leading coordinates belongs to. Only those are diagnosed.
    """

    name: str
    chains: int

    def __init__(self, density: LogDensity, names: list[str], large: bool) -> None:
        self.density, self.names, self.large = density, names, large
        self._batch = jax.jit(lambda points, args: jax.lax.map(lambda u: density(u, args), points))

    def log_densities(self, points: Floats, args: Any) -> Floats:
        """At each of (n, dim) points, with NaN as −∞. Batches have one size, so this compiles once."""
        padded = np.resize(points, (-(-len(points) // 25), 25, points.shape[1]))
        values = np.concatenate([np.asarray(self._batch(batch, args)) for batch in padded])[: len(points)]
        return np.where(np.isnan(values), -np.inf, values)

    @abstractmethod
    def run(self, args: Any, starts: Starts, n: int, rng: np.random.Generator, *, pilot: bool = False) -> Draws:
        """At least n draws a chain. A pilot is short and reports only its draws."""
