"""A model with a site `R` or `Q` of shape (rows, actions), as a model of the steps: it is given a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.data.task import Task
from pbppl.features.models.rows import Columns, Evidence, call_with

#: The site that holds the Q-value of each row's action.
VALUE = "_value"


@dataclass(frozen=True, eq=False)
class WithLikelihood:
    """The site `observed` is Normal about the Q-value of the logged action, with a latent `residual_sd`.

    Attributes:
        spread: The standard deviation of what is observed, which centres that site's prior.
        outcomes: The only two rewards. With them, it is Bernoulli.
    """

    function: Callable[..., Any]
    name: str
    observed: str
    spread: float
    outcomes: tuple[float, float] | None = None

    def __call__(self, features: Columns, action: Ints, task: Task) -> None:
        value = numpyro.deterministic(VALUE, self._q(features, action, task)[np.arange(len(action)), action])
        if self.outcomes is None:
            sd = numpyro.sample("residual_sd", dist.LogNormal(np.log(self.spread), 1.5))
            # Without a floor, rewards that the model gives exactly would leave no posterior.
            numpyro.sample(self.observed, dist.Normal(value, jnp.hypot(sd, self.spread / 1000)))
        else:
            low, high = self.outcomes
            numpyro.sample(self.observed, dist.Bernoulli(jnp.clip((value - low) / (high - low), 1e-9, 1 - 1e-9)))

    def _q(self, features: Columns, action: Ints, task: Task) -> Any:
        """(n, A). A sampled site counts as its mean."""
        names = ["Q", "R"] if task.horizon == 1 else ["Q"]

        def mean(site: dict[str, Any]) -> Any:
            return site["fn"].mean if site["name"] in names and site["type"] == "sample" else None

        with handlers.block(hide=names), handlers.trace() as trace, handlers.substitute(substitute_fn=mean):
            call_with(self.function, features, action, np.arange(len(action)), task)
        if not (found := [trace[name] for name in names if name in trace]):
            raise PriorError(
                f"The prior {self.name} has no site {' or '.join(names)}. Add numpyro.deterministic('Q', ...); or for "
                "a model of the steps, give it the argument `action`."
            )
        shape = len(action), len(task.actions or ())
        if (given := np.shape(found[0]["value"])) != shape:
            raise PriorError(
                f"The prior {self.name} has {found[0]['name']} of shape {given}. Give it (rows, actions), {shape}."
            )
        return jnp.asarray(found[0]["value"], dtype=float)


def observing(evidence: Evidence, name: str, values: Floats, outcomes: tuple[float, float] | None = None) -> Evidence:
    """With a likelihood for these (n,) values, under this name."""
    model = evidence.model
    wrapped = WithLikelihood(model.function, model.name, name, float(np.nanstd(values)) or 1.0, outcomes)
    column = values if outcomes is None else 1.0 * (values == outcomes[1])
    return replace(evidence, model=replace(model, function=wrapped), columns={name: column})
