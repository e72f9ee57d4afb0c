"""A model of weekly doses and urine tests, for the patients on methadone in the trial CTN-0027.

    python examples/trial_doses.py ctn0027_weekly.csv

Each week the dose went down, was held or went up, and the reward is a negative test a week later. Clinicians chose the
doses, so a hidden cause is likely. It is a test of software, and says nothing about how to treat a patient.
"""

import argparse

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import pbppl

TASK = pbppl.Task(horizon=12, actions=["down", "hold", "up"])


def doses(features, action):
    """The next test depends on the last two and on the dose. Who drops out is left to a fit to the log."""
    tests = features.categories("urine")
    urine = features.codes("urine")
    change = np.array([-9.0, 0.0, 11.0])[action]  # In milligrams, the usual sizes.
    dose = numpyro.deterministic("next_dose", jnp.clip(features["dose"] + change, 5, 300))
    numpyro.deterministic("next_previous", urine)

    with numpyro.plate("urine", len(tests)):
        last = numpyro.sample("last", dist.Normal(0, 2))
        missing = numpyro.sample("missing", dist.Beta(1, 1))
    before = numpyro.sample("before", dist.ZeroSumNormal(1, (len(tests),)))
    slope = numpyro.sample("slope", dist.Normal(0, 0.5))
    logits = last[urine] + before[features.codes("previous")] + slope * jnp.log(dose / 70)
    negative = numpyro.sample("reward", dist.Bernoulli(logits=logits))
    chances = {"neg": negative, "missed": (1 - negative) * missing[urine], "pos": (1 - negative) * (1 - missing[urine])}
    numpyro.sample("next_urine", dist.Categorical(jnp.stack([chances[test] + 1e-9 for test in tests], axis=1)))


def fitted(path: str) -> pbppl.Fit:
    rows = pd.read_csv(path).query("drug == 'methadone'")
    log = pbppl.read_log(rows, columns={"episode": "id", "time": "week", "features": ["dose", "urine", "previous"]})
    return pbppl.select(log, TASK, doses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the trial's weekly table")
    print(fitted(parser.parse_args().path))


if __name__ == "__main__":
    main()
