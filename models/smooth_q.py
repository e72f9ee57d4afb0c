"""A Gaussian process: actions that aim at nearby cells have similar Q-values. It fits the puddle world."""

import numpy as np
import numpyro
import numpyro.distributions as dist

CELLS = np.argwhere(np.ones((5, 9)))
HEADINGS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
AIMS = (CELLS[:, None] + 0.5 * HEADINGS).reshape(-1, 2)
DISTANCES = np.linalg.norm(AIMS[:, None] - AIMS, axis=-1)
COVARIANCE = 3.0**2 * np.exp(-DISTANCES / 8) + 0.1**2 * np.eye(len(AIMS))


def prior():
    # A multivariate Normal on Q lists the pairs state by state.
    numpyro.sample("Q", dist.MultivariateNormal(np.full(len(AIMS), 5.0), COVARIANCE))
