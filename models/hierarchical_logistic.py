"""A logistic regression for each action, whose slopes are partly pooled towards those that the actions share.

It fits any one-step log whose reward is 0 or 1, and whose features are numbers on a scale of about 1.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist


def prior(features, action, task):
    x = np.column_stack(list(features.values()))
    shared = numpyro.sample("shared", dist.Normal(0, 0.5).expand([x.shape[1]]).to_event())
    spread = numpyro.sample("spread", dist.HalfNormal(0.2))
    with numpyro.plate("action", len(task.actions)):
        base = numpyro.sample("base", dist.Normal(0, 2))
        own = numpyro.sample("own", dist.Normal().expand([x.shape[1]]).to_event())
    logits = base[action] + x @ shared + spread * (x * own[action]).sum(axis=1)
    numpyro.sample("reward", dist.Bernoulli(logits=logits))
