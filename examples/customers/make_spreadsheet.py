"""Write a SYNTHETIC export of a subscription business. Every customer and every figure in it is made up.

    python examples/customers/make_spreadsheet.py customers.csv

It is saved as a German Excel would: a title, semicolons, decimal commas, dates with dots, Windows-1252.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

PLANS, USAGE, OFFERS = ("Basic", "Café"), ("low", "medium", "high"), ("none", "discount", "call")
#: A month's margin in euros by plan and usage, and what each offer costs.
MARGIN, COST = np.array([[8.0, 12.0, 16.0], [14.0, 20.0, 26.0]]), np.array([0.0, 5.0, 3.0])
#: The chance of leaving, by usage and offer.
CHURN = np.array([[0.30, 0.26, 0.12], [0.12, 0.11, 0.10], [0.05, 0.05, 0.05]])
#: By offer, the chances that the usage of a customer who stays falls, holds or rises.
DRIFT = np.array([[0.20, 0.70, 0.10], [0.18, 0.70, 0.12], [0.10, 0.65, 0.25]])
#: What the business does now, by usage: mostly discounts, and few calls.
PRACTICE = np.array([[0.2, 0.6, 0.2], [0.3, 0.5, 0.2], [0.4, 0.4, 0.2]])


def simulate(customers: int = 6000, months: int = 18, seed: int = 0) -> pd.DataFrame:
    """One row for each customer and month, in no order. Nothing marks a customer's leaving but that the rows stop."""
    rng = np.random.default_rng(seed)

    def draw(chances: np.ndarray) -> np.ndarray:
        return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)

    joins, plan, usage = rng.integers(months, size=customers), rng.integers(2, size=customers), np.ones(customers, int)
    left, rows = np.zeros(customers, dtype=bool), []
    for month, date in enumerate(pd.date_range("2024-01-01", periods=months, freq="MS")):
        here = np.flatnonzero((joins <= month) & ~left)
        offer = draw(PRACTICE[usage[here]])
        margin = MARGIN[plan[here], usage[here]] - COST[offer] + rng.uniform(-2, 2, len(here))
        columns = {
            "Customer": [f"{number:05}" for number in here],
            "Month": date,
            "Plan": np.take(PLANS, plan[here]),
            "Usage": np.take(USAGE, usage[here]),
            "Offer": np.take(OFFERS, offer),
            "Margin": margin.round(2),
        }
        rows.append(pd.DataFrame(columns))
        left[here] = rng.random(len(here)) < CHURN[usage[here], offer]
        usage[here] = np.clip(usage[here] + draw(DRIFT[offer]) - 1, 0, 2)
    return pd.concat(rows).sample(frac=1, random_state=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the new file")
    try:
        with parser.parse_args().path.open("x", encoding="utf-8", newline="\r\n") as file:
            file.write("SYNTHETIC DATA: no real customers\n\n")
            simulate().to_csv(file, sep=";", decimal=",", date_format="%d.%m.%Y", index=False, lineterminator="\n")
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
