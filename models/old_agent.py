"""An old agent's Q-values, right to within about 0.1. It fits the puddle world; put your own in OLD_Q."""

import numpyro
import numpyro.distributions as dist

import pbppl

OLD_Q = pbppl.domains.puddle("prior").optimal.Q


def prior():
    numpyro.sample("Q", dist.Normal(OLD_Q, 0.1))
