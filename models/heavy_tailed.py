"""An old agent's Q-values, mostly right and now and then far off. It fits the puddle world."""

import numpyro
import numpyro.distributions as dist

import pbppl

OLD_Q = pbppl.domains.puddle("prior").optimal.Q


def prior():
    numpyro.sample("Q", dist.StudentT(3.0, OLD_Q, 0.1))
