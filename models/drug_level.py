"""A drug's level falls by a fixed share each step, a dose raises it, and its effect saturates (the Emax model).

It fits a log with the features `level` and `weight`, whose actions are doses. The reward is the effect, less a harm
that grows with the square of the level.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist


def prior(features, action, task):
    kept = numpyro.sample("kept", dist.Beta(2, 2))
    volume = numpyro.sample("volume", dist.LogNormal(0, 1))
    most = numpyro.sample("most", dist.HalfNormal(3))
    half = numpyro.sample("half", dist.LogNormal(0, 1))
    harm = numpyro.sample("harm", dist.HalfNormal(0.5))
    noise = numpyro.sample("noise", dist.HalfNormal(0.5).expand([2]))
    dose = np.array(task.actions, dtype=float)[action]
    expected = kept * features["level"] + dose / (volume * features["weight"]) + 0.01
    with numpyro.plate("step", len(action)):
        level = numpyro.sample("next_level", dist.Gamma(noise[0] ** -2, noise[0] ** -2 / expected))
        numpyro.sample("reward", dist.Normal(most * level / (half + level) - harm * level**2, noise[1]))
