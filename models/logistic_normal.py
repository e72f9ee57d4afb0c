"""A simulator whose log odds are each off by a little. It fits the chain."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import pbppl

LOG_ODDS = np.log(pbppl.domains.chain().T)


def prior():
    error = numpyro.sample("error", dist.Normal(0.0, 0.3).expand(LOG_ODDS.shape).to_event(3))
    numpyro.deterministic("T", jax.nn.softmax(LOG_ODDS + error))
