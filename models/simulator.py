"""A simulator that is worth ten visits a row. It fits the chain; put your own in SIMULATOR."""

import numpyro
import numpyro.distributions as dist

import pbppl

SIMULATOR = pbppl.domains.chain().T


def prior():
    numpyro.sample("T", dist.Dirichlet(10 * SIMULATOR))
