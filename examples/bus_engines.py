"""When should a bus get a new engine? Rust's (1987) maintenance records from Madison Metro.

    python examples/bus_engines.py PATH [--csv bus_engines.csv]

PATH is the folder `data/original_data` of the repository OpenSourceEconomics/rust-data (MIT), or a
CSV file that this script wrote. Group 4 is the log, and group 3 is the prior. The same from the shell:

    pbppl select bus_engines.csv --task examples/bus_engines.py:task --where group=4 \\
        --prior bus_engines.csv --prior-where group=3
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import pbppl

BINS = 78
BIN_MILES = 5000
#: The raw file of each group, and how many numbers it holds for one bus.
RAW_FILES = {
    1: ("g870", 36),
    2: ("rt50", 60),
    3: ("t8h203", 81),
    4: ("a530875", 128),
    5: ("a530874", 137),
    6: ("a452374", 137),
    7: ("a530872", 137),
    8: ("a452372", 137),
}


def task(replacement: float = 10.08, upkeep: float = 0.00229) -> pbppl.Task:
    """Rust's costs for group 4. In a month a bus moves on 0, 1 or 2 bins, from bin 0 if its engine is new."""
    mileage, steps = np.arange(BINS), np.arange(3)
    kept = np.minimum(mileage[:, None] + steps, BINS - 1)
    replaced = np.tile(steps, (BINS, 1))
    return pbppl.Task(
        gamma=0.9999,
        states=BINS,
        actions=["keep", "replace"],
        reward=np.column_stack([-upkeep * mileage, np.full(BINS, -replacement)]),
        successors=np.stack([kept, replaced], axis=1),
        tied=np.tile([0, 1], (BINS, 1)),  # How far a bus goes does not depend on its mileage.
        start=0,
        terminal=[],  # A bus is never retired, which a guarantee could not otherwise assume.
    )


def read_raw(folder: Path) -> pd.DataFrame:
    """One row for each bus and month, from Rust's eight files."""
    buses = []
    for group, (name, length) in RAW_FILES.items():
        numbers = (folder / f"{name}.asc").read_text().replace("\x1a", "").split()
        for block in np.array(numbers, dtype=int).reshape(-1, length):
            odometer, replacements = block[11:], [reading for reading in block[[5, 8]] if reading]
            engine = np.searchsorted(replacements, odometer, side="right")
            mileage = odometer - np.array([0, *replacements])[engine]
            columns = {
                "group": group,
                "bus": block[0],
                "month": np.arange(len(odometer) - 1),
                "mileage": mileage[:-1],
                "state": mileage[:-1] // BIN_MILES,
                "action": np.where(np.diff(engine), "replace", "keep"),
                "next_mileage": mileage[1:],
                "next_state": mileage[1:] // BIN_MILES,
            }
            buses.append(pd.DataFrame(columns))
    return pd.concat(buses, ignore_index=True)


def read_records(path: Path) -> pd.DataFrame:
    return read_raw(path) if path.is_dir() else pd.read_csv(path)


def group_log(records: pd.DataFrame, group: int) -> pbppl.Log:
    return pbppl.read_log(records, columns={"episode": "bus"}, where={"group": group})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the folder of raw files, or the CSV file")
    parser.add_argument("--csv", type=Path, help="also write the records to this new file")
    arguments = parser.parse_args()
    try:
        records = read_records(arguments.path)
        if arguments.csv:
            records.to_csv(arguments.csv, index=False, mode="x")
    except OSError as error:
        parser.error(str(error))

    print(pbppl.select(group_log(records, 4), task(), pbppl.priors.from_log(group_log(records, 3), strength=10)))


if __name__ == "__main__":
    main()
