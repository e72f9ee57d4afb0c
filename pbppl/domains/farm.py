"""A farm's choice of fertiliser, with a NumPyro model of the right form and one of a wrong form."""

from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats
from pbppl.data.task import Task
from pbppl.domains.measured import World

_BAGS = np.arange(4)


def _start(n: int, rng: np.random.Generator) -> pd.DataFrame:
    ranges = {"nitrogen": (0, 3), "rain": (0.1, 1.9), "acidity": (5, 8), "slope": (0, 9), "hectares": (2, 30)}
    return pd.DataFrame({name: rng.uniform(*ends, n).round(2) for name, ends in ranges.items()})


def _season(frame: pd.DataFrame, bags: Any, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats, Bools]:
    income = 2000 * frame["rain"] * (1 - np.exp(-0.7 * (frame["nitrogen"] + bags)))
    return frame, income.to_numpy() + rng.normal(0, 150, len(frame)), np.ones(len(frame), dtype=bool)


def saturating(features: Any, action: Any) -> None:
    """Nitrogen helps less the more there is, by Mitscherlich's law."""
    import jax.numpy as jnp
    from numpyro import distributions as dist
    from numpyro import sample

    top = sample("top", dist.LogNormal(7, 1))
    rate = sample("rate", dist.LogNormal(-1, 1))
    income = top * features["rain"] * (1 - jnp.exp(-rate * (features["nitrogen"] + action)))
    sample("reward", dist.Normal(income, sample("noise", dist.HalfNormal(300))))


def linear(features: Any, action: Any) -> None:
    """Every bag helps as much as the last, on any field."""
    from numpyro import distributions as dist
    from numpyro import sample

    income = sample("level", dist.Normal(1000, 500)) + sample("per_bag", dist.Normal(300, 200)) * action
    sample("reward", dist.Normal(income, sample("noise", dist.HalfNormal(300))))


def fields() -> World:
    """Made-up fields, each of which gets 0 to 3 bags of fertiliser a hectare, at 300 a bag.

    The income depends on the soil's `nitrogen` and the `rain`, and on no other column. The prior "saturating" has the
    right form and unknown constants, and "linear" a wrong form.

    Example:
        >>> len(fields().sample(30))
        30
    """
    return World(
        "Fertiliser: 5 measurements of a made-up field, and 0 to 3 bags a hectare.",
        Task(horizon=1, actions=_BAGS.tolist(), cost={bags: 300 * bags for bags in _BAGS.tolist()}),
        _start,
        _season,
        lambda frame: np.full((len(frame), len(_BAGS)), 1 / len(_BAGS)),
        1,
        {"saturating": saturating, "linear": linear},
    )
