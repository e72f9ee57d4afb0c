"""Two rival simulators, and each state follows one or the other. It fits the chain."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import pbppl

FIRST = pbppl.domains.chain().T
SECOND = FIRST[:, [0, 2, 1]]


def prior():
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    with numpyro.plate("states", len(FIRST)):
        first = numpyro.sample("first", dist.Bernoulli(share))  # Discrete sites are summed out.
    numpyro.sample("T", dist.Dirichlet(30 * jnp.where(first[:, None, None], FIRST, SECOND)))
