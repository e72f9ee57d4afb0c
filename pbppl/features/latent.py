"""A NumPyro model of the columns, summed up by the mean and the covariance of its Q-values under the prior.

That is exact for a regression with Normal priors on its coefficients, up to the error of the draws. Of any other model
it keeps the first two moments. So no sampler runs, and every fold can have its own posterior.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.core.labels import listing
from pbppl.data.answers import call
from pbppl.data.features import is_category
from pbppl.data.task import Task
from pbppl.modelling.base import SiteDraws, name_of
from pbppl.modelling.precision import own_settings

_DRAWS = 512
_MOST_DIRECTIONS = 48
#: The covariance is found at this many logged rows, and later rows are run this many at a time.
_ROWS = 509


@dataclass(frozen=True, eq=False)
class Model:
    """How to mix a fixed set of draws from the prior.

    Attributes:
        mixing: (draws, 1 + J) gives the mean of Q, and then the J directions in which it varies most.
        latents: Each latent site's draws.
    """

    seed: int
    mixing: Floats
    latents: dict[str, Floats]

    @classmethod
    def of(cls, function: Callable[..., Any], frame: pd.DataFrame, task: Task, seed: int) -> "Model":
        from pbppl.modelling.tracing import refuse_hidden_randomness

        rows = frame.iloc[np.random.default_rng([seed, 7]).integers(len(frame), size=_ROWS)]
        latents = _draws(function, rows, task, seed)
        refuse_hidden_randomness(name_of(function), latents, _draws(function, rows, task, seed))
        q = latents.pop("Q")
        if by_row := [name for name, draws in latents.items() if _ROWS in draws.shape[1:]]:
            raise PriorError(
                f"The prior {name_of(function)} has a latent value for each row, in {listing(map(repr, by_row))}, "
                "which says nothing of other rows. Keep only latent sites that all rows share."
            )
        centred = np.nan_to_num(q - q.mean(axis=0), posinf=0, neginf=0).reshape(_DRAWS, -1)
        variances, directions = np.linalg.eigh(centred @ centred.T)
        count = min(int((variances > 1e-8 * variances[-1] + 1e-20).sum()), _MOST_DIRECTIONS)
        mixing = np.column_stack([np.full(_DRAWS, 1 / _DRAWS), directions[:, ::-1][:, :count] / np.sqrt(_DRAWS)])
        return cls(seed, mixing, latents)

    def at(self, function: Callable[..., Any], frame: pd.DataFrame, task: Task) -> Floats:
        """Mix the draws at any rows, into (n, A, 1 + J). All runs have as many rows, so that JAX compiles once."""
        parts = [np.zeros((0, len(task.actions or ()), self.mixing.shape[1]))]
        for start in range(0, len(frame), _ROWS):
            rows = frame.iloc[np.arange(start, start + _ROWS).clip(max=len(frame) - 1)]
            parts.append(np.tensordot(_draws(function, rows, task, self.seed)["Q"], self.mixing, (0, 0)))
        return np.concatenate(parts)[: len(frame)]

    def site_draws(self, beta: Floats) -> SiteDraws:
        """Draws of the latent sites for (n, J) draws of β: each prior draw, moved by its regression on β.

        A site is kept within the range of its prior draws, and so within its support.
        """
        own = self.mixing[:, 1:] * _DRAWS
        which = np.arange(len(beta)) % _DRAWS
        moved = {}
        for name, draws in self.latents.items():
            slopes = np.tensordot(own, draws, (0, 0)) / _DRAWS
            shifted = draws[which] + np.tensordot(beta - own[which], slopes, 1)
            moved[name] = shifted.clip(draws.min(axis=0), draws.max(axis=0))
        return SiteDraws(self.latents, moved)


@own_settings()
def _draws(function: Callable[..., Any], rows: pd.DataFrame, task: Task, seed: int) -> dict[str, Floats]:
    """Draws of each latent site, and under "Q" the (draws, n, A) Q-values. A sampled `Q` counts as its mean."""
    import jax

    from pbppl.modelling.tracing import latent_values, trace_of

    name = f"The prior {name_of(function)}"
    targets = ("Q", "R") if task.horizon == 1 else ("Q",)
    shape = len(rows), len(task.actions or ())
    given = {"task": task} if "task" in inspect.signature(function).parameters else {}

    def draw(features: dict[str, Any], key: Any) -> Any:
        trace = trace_of(partial(function, features=features, **given), lambda site: None, key)
        if not (found := [trace[target] for target in targets if target in trace]):
            raise PriorError(f"{name} has no site {' or '.join(targets)}. Add numpyro.deterministic('Q', ...).")
        if any(site["type"] == "sample" and site["is_observed"] for site in trace.values()):
            raise PriorError(f"{name} observes data or has a factor. Give the prior alone: pbppl adds the log.")
        q = found[0]["fn"].mean if found[0]["type"] == "sample" else found[0]["value"]
        if np.shape(q) != shape:
            raise PriorError(f"{name} has {found[0]['name']} of shape {np.shape(q)}. Give it (rows, actions), {shape}.")
        return {site: value for site, value in latent_values(trace).items() if site not in targets} | {"Q": q}

    def run(frame: pd.DataFrame) -> Any:
        features = {key: column.to_numpy(object if is_category(column) else float) for key, column in frame.items()}
        return jax.vmap(lambda key: draw(features, key))(jax.random.split(jax.random.key(seed), _DRAWS))

    return {site: np.asarray(draws, dtype=float) for site, draws in call(run, name, PriorError, rows).items()}
