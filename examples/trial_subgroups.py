"""Whether age, sex or days of injection should change the choice of drug, in the trial CTN-0027.

    python examples/trial_subgroups.py ctn0027.csv

Each patient is one decision, whose reward is the number of negative weeks in the first 20. The baseline is methadone
for all, so a gain would be a subgroup's. It is a test of software, and says nothing about how to treat a patient.
"""

import argparse

import pandas as pd

import pbppl

FEATURES = ["age", "sex", "injection_days"]


def fitted(path: str) -> pbppl.Fit:
    weeks = pd.read_csv(path).groupby("patient")
    patients = weeks[[*FEATURES, "drug"]].first().assign(negative_weeks=weeks["negative"].sum())
    log = pbppl.read_log(patients, columns={"features": FEATURES, "action": "drug", "reward": "negative_weeks"})
    return pbppl.select(log, pbppl.Task(horizon=1), baseline="methadone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the trial's table")
    fit = fitted(parser.parse_args().path)
    print(fit, fit.rules(), sep="\n\n")


if __name__ == "__main__":
    main()
