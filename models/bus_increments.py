"""Rust's (1987) model: a kept bus moves on 0, 1 or 2 mileage bins, and a new engine starts in bin 0.

It fits the bus task with or without `successors`.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def prior(task):
    increments = numpyro.sample("increments", dist.Dirichlet(np.ones(3)))
    if task.successors is not None:
        kept, replaced = increments, np.array([1.0, 0.0, 0.0])
    else:
        bins = np.arange(len(task.states))
        steps = np.eye(len(bins))[np.minimum(bins[:, None] + np.arange(3), bins[-1])]
        kept, replaced = increments @ steps, 1.0 * (bins == 0)
    shape = (len(task.states), kept.shape[-1])
    rows = [jnp.broadcast_to(kept if action == "keep" else replaced, shape) for action in task.actions]
    numpyro.deterministic("T", jnp.stack(rows, axis=1))
