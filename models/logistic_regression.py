"""The chance of a click is a logistic regression on the state's attributes, with coefficients for each action.

It fits any task whose logged reward is 0 or 1, and whose state is read from one or more columns.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd


def attributes(task):
    """A row for each state: a 1, its numbers standardised, and an indicator for each category but the first."""
    columns = pd.get_dummies(pd.DataFrame(list(task.states)), drop_first=True).astype(float)
    standardised = ((columns - columns.mean()) / columns.std()).fillna(0)
    return np.column_stack([np.ones(len(columns)), standardised])


def prior(task):
    X = attributes(task)
    base = numpyro.sample("base", dist.Normal(0.0, 3.0))
    slopes = numpyro.sample("slopes", dist.Normal(0.0, 0.5).expand([X.shape[1], len(task.actions)]))
    numpyro.deterministic("R", jax.nn.sigmoid(base + X @ slopes))
