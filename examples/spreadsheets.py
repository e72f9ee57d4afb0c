"""Write the SYNTHETIC spreadsheets of the README and the tutorials. Every figure in them is made up.

python examples/spreadsheets.py fields      writes fields.csv
python examples/spreadsheets.py campaign    writes campaign.csv, and campaign-today.csv
python examples/spreadsheets.py machines    writes machines.csv
python examples/spreadsheets.py mailing     writes mailing.csv, and customers-today.csv
python examples/spreadsheets.py sales       reads assigned.csv, and writes it with each row's outcome as trial.csv
python examples/spreadsheets.py visits      writes visits.csv
"""

import argparse

import numpy as np
import pandas as pd

import pbppl

CONDITIONS = ["good", "worn", "failing"]
SEGMENTS = ["new", "regular", "lapsed"]
OFFERS = ["nothing", "coupon", "gift"]
#: The chance of an order, by segment and offer.
ORDERS = pd.DataFrame([[0.20, 0.36, 0.26], [0.35, 0.37, 0.56], [0.10, 0.11, 0.11]], SEGMENTS, OFFERS)
#: What an order earns, and what each offer costs, in euros.
MARGIN = 20
COSTS = {"nothing": 0, "coupon": 1, "gift": 2}


def fields() -> None:
    """Fifty fields of `pbppl.domains.fields`."""
    table = pbppl.domains.fields().table(50).rename(columns={"action": "bags", "reward": "income"})
    table[["nitrogen", "rain", "acidity", "slope", "hectares", "bags", "income"]].round(2).to_csv(
        "fields.csv", index=False
    )


def campaign() -> None:
    """A coupon brings idle customers back, and a call works on big spenders. Only those who consent may be called."""
    rng = np.random.default_rng(0)
    n = 8000
    rows = pd.DataFrame(
        {"spend": rng.integers(10, 200, n), "idle": rng.integers(0, 12, n), "age": rng.integers(18, 80, n)}
    )
    rows["consent"] = np.where(rng.random(n) < 0.6, "yes", "no")
    rows[6000:].to_csv("campaign-today.csv", index=False)
    rows = rows[:6000]
    options = 2 + (rows["consent"] == "yes")
    offer = np.array(["nothing", "coupon", "call"])[rng.integers(options)]
    chance = 0.2 + (offer == "coupon") * 0.025 * rows["idle"] + (offer == "call") * 0.003 * rows["spend"]
    margin = 40 * (rng.random(len(rows)) < chance)
    rows.assign(offer=offer, propensity=(1 / options).round(4), margin=margin).to_csv("campaign.csv", index=False)


def machines() -> None:
    """A machine wears by one condition in three weeks of ten. The workshop seldom fixes it before it is failing."""
    rng = np.random.default_rng(0)
    rows = []
    for machine in range(80):
        wear = 0
        for week in range(100):
            fix = rng.random() < [0.05, 0.15, 0.8][wear]
            rows.append((machine, week, CONDITIONS[wear], "fix" if fix else "run"))
            wear = 0 if fix else min(wear + (rng.random() < 0.3), 2)
    pd.DataFrame(rows, columns=["machine", "week", "condition", "action"]).to_csv("machines.csv", index=False)


def customers(first: int, n: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({"customer": first + np.arange(n), "segment": rng.choice(SEGMENTS, n)})


def with_profit(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    chance = ORDERS.stack()[list(zip(rows["segment"], rows["offer"], strict=True))].to_numpy()
    ordered = rng.random(len(rows)) < chance
    return rows.assign(profit=MARGIN * ordered - rows["offer"].map(COSTS))


def mailing() -> None:
    """The shop has mostly sent nothing."""
    rng = np.random.default_rng(0)
    past = customers(1, 600, rng)
    past["offer"] = rng.choice(OFFERS, len(past), p=[0.8, 0.1, 0.1])
    with_profit(past, rng).to_csv("mailing.csv", index=False)
    customers(601, 8000, rng).to_csv("customers-today.csv", index=False)


def sales() -> None:
    with_profit(pd.read_csv("assigned.csv"), np.random.default_rng(1)).to_csv("trial.csv", index=False)


def visits() -> None:
    """150 patients of `pbppl.domains.dosing`, as a clinic would record them."""
    table = pbppl.domains.dosing().table(3000).rename(columns={"episode": "patient", "action": "dose"})
    table["visit"] = table.groupby("patient").cumcount()
    table["score"] = table["reward"]
    measured = ["marker", "toxicity", "weight", "genotype", "age", "pulse", "sodium", "clinic"]
    table[["patient", "visit", *measured, "dose", "score"]].round(2).to_csv("visits.csv", index=False)


if __name__ == "__main__":
    writers = {write.__name__: write for write in (fields, campaign, machines, mailing, sales, visits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=writers)
    writers[parser.parse_args().name]()
