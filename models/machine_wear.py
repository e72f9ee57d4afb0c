"""Each machine wears at a rate of its own, drawn from the fleet's. The second action renews it.

It fits a log with the feature `wear`, in which an episode is a machine.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def prior(features, action, episode):
    rate = numpyro.sample("rate", dist.LogNormal(-2, 1))
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    cost = numpyro.sample("cost", dist.HalfNormal(3).expand([2]))
    noise = numpyro.sample("noise", dist.HalfNormal(0.5).expand([2]))
    with numpyro.plate("episode", episode.max() + 1):
        own_rate = rate * jnp.exp(spread * numpyro.sample("frailty", dist.Normal()))
    running = action == 0
    with numpyro.plate("step", len(action)):
        numpyro.sample("next_wear", dist.Normal(running * features["wear"] + own_rate[episode], noise[0]))
        numpyro.sample("reward", dist.Normal(-jnp.where(running, cost[0] * features["wear"] ** 2, cost[1]), noise[1]))
