"""A published study gave the second action's effect with a standard error. It enters as side data.

It fits any one-step log with two actions. The effect here may differ from the study's by about `TRANSFER`.
"""

import numpyro
import numpyro.distributions as dist

#: Made-up figures. Put the study's in their place.
EFFECT = 0.4
STANDARD_ERROR = 0.1
TRANSFER = 0.15


def prior(features, action):
    there = numpyro.sample("effect_there", dist.Normal(0, 2))
    numpyro.sample("published", dist.Normal(there, STANDARD_ERROR), obs=EFFECT)
    here = numpyro.sample("effect_here", dist.Normal(there, TRANSFER))
    base = numpyro.sample("base", dist.Normal(0, 5))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    with numpyro.plate("step", len(action)):
        numpyro.sample("reward", dist.Normal(base + here * action, noise))
