"""A hierarchical logistic regression as the prior, for the four arms of the trial ACTG 175 (Hammer et al., 1996).

    python examples/trial_hierarchy.py actg175.csv

The reward is 1 for a patient whose disease did not progress. It is a test of software, and says nothing about how to
treat a patient.
"""

import argparse
import runpy
from pathlib import Path

import pandas as pd

import pbppl

FEATURES = ["age", "wtkg", "karnof", "preanti", "symptom", "cd40", "cd80"]


def fitted(path: str) -> pbppl.Fit:
    rows = pd.read_csv(path)
    rows[FEATURES] = (rows[FEATURES] - rows[FEATURES].mean()) / rows[FEATURES].std()
    log = pbppl.read_log(rows.assign(reward=1 - rows["cens"]), columns={"features": FEATURES, "action": "arm"})
    model = runpy.run_path(str(Path(__file__).parents[1] / "models" / "hierarchical_logistic.py"))["prior"]
    return pbppl.select(log, pbppl.Task(horizon=1), model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the trial's table")
    fit = fitted(parser.parse_args().path)
    print(fit, fit.parameters().filter(regex="base|spread", axis=0)[["mean", "lower", "upper"]], sep="\n\n")


if __name__ == "__main__":
    main()
