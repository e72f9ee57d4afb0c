"""Which belief about bus group 4 does its log bear out? Four priors, compared in one report.

    python examples/bus_priors.py PATH report.html

PATH is as for bus_engines.py. Two of the priors run NUTS, so this takes a few minutes.
"""

import argparse
import runpy
from pathlib import Path

import bus_engines

import pbppl

MODELS = Path(__file__).parents[1] / "models"


def beliefs(records: object) -> dict[str, object]:
    return {
        "like group 3": pbppl.priors.from_log(bus_engines.group_log(records, 3), strength=1000),
        "like group 1": pbppl.priors.from_log(bus_engines.group_log(records, 1), strength=1000),
        "one more group": runpy.run_path(str(MODELS / "bus_pooling.py"))["prior"],
        "Rust's increments": runpy.run_path(str(MODELS / "bus_increments.py"))["prior"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the folder of raw files, or the CSV file")
    parser.add_argument("report", type=Path, help="the HTML file to write")
    arguments = parser.parse_args()
    records = bus_engines.read_records(arguments.path)
    comparison = pbppl.compare(bus_engines.group_log(records, 4), bus_engines.task(), beliefs(records))
    print(comparison)
    comparison.report(arguments.report, subject="Engine replacement, bus group 4")


if __name__ == "__main__":
    main()
