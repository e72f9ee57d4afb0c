"""Partial pooling: bus group 4 is one more group like the other seven. It fits the bus task with tied rows."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

# How often a kept bus moved on 0, 1 and 2 bins in groups 1 to 3 and 5 to 8, counted from Rust's (1987) records.
OTHER_GROUPS = np.array(
    [
        [71, 284, 5],
        [75, 115, 2],
        [1016, 2236, 33],
        [733, 749, 7],
        [773, 470, 0],
        [1350, 867, 6],
        [1624, 607, 0],
    ]
)


def prior():
    typical = numpyro.sample("typical", dist.Dirichlet(np.ones(3)))
    likeness = numpyro.sample("likeness", dist.LogNormal(3.0, 1.5))
    with numpyro.plate("groups", len(OTHER_GROUPS)):
        numpyro.sample(
            "others", dist.DirichletMultinomial(likeness * typical, OTHER_GROUPS.sum(axis=1)), obs=OTHER_GROUPS
        )
    replaced = np.array([20.0, 0.5, 0.5])
    numpyro.sample("T", dist.Dirichlet(jnp.stack([likeness * typical, replaced])))
