"""Few of many features change what the second action adds: a regularised horseshoe (Piironen and Vehtari, 2017).

It fits any one-step log with two actions, whose features and reward are numbers on a scale of about 1.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

#: No slope is expected to be much larger than this.
SLAB = 1.0


def prior(features, action):
    x = np.column_stack(list(features.values()))
    overall = numpyro.sample("overall", dist.HalfCauchy(0.05))
    with numpyro.plate("feature", x.shape[1]):
        scale = overall * numpyro.sample("local", dist.HalfCauchy(1))
        unit = numpyro.sample("unit", dist.Normal())
        slope = numpyro.deterministic("slope", unit * SLAB * scale / jnp.hypot(SLAB, scale))
    base = numpyro.sample("base", dist.Normal(0, 2).expand([2]))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    numpyro.sample("reward", dist.Normal(base[action] + action * (x @ slope), noise))
