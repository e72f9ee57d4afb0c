"""A simulator whose accuracy is unknown: the log says how many visits it is worth. It fits the chain."""

import numpyro
import numpyro.distributions as dist

import pbppl

SIMULATOR = pbppl.domains.chain().T


def prior():
    strength = numpyro.sample("strength", dist.LogNormal(3.0, 1.5))
    numpyro.sample("T", dist.Dirichlet(strength * SIMULATOR))
