"""Each action has a known effect, but slips to a random state with an unknown probability. It fits the chain."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pbppl

INTENDED = np.eye(10)[pbppl.domains.chain().T.argmax(axis=-1)]


def prior():
    slip = numpyro.sample("slip", dist.Beta(2.0, 2.0))
    numpyro.deterministic("T", (1 - slip) * INTENDED + slip / len(INTENDED))
