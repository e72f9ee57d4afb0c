"""Redraw Figure 1 and recompute Table 1 of Fard and Pineau (2010), with pbppl's default beside their methods.

python examples/paper/reproduce.py            about twelve minutes
python examples/paper/reproduce.py --quick    a few logs and settings, in under half a minute
python examples/paper/reproduce.py --docs     also rewrites the figure and the tables of docs/paper.md
"""

import argparse
import re
from pathlib import Path

import pandas as pd
from experiments import one_cell_changes, run_all, settings
from figure import draw
from tables import all_tables

#: tune.py uses seeds below this.
FIRST_SEED = 1000
PAGE = Path(__file__).parents[2] / "docs" / "paper.md"


def with_tables(page: str, tables: dict[str, str]) -> str:
    """The page, with each table put after the comment that names it, in place of the table there."""
    for name, table in tables.items():
        before, marker, after = page.partition(f"<!-- {name} -->\n\n")
        if not marker:
            raise SystemExit(f"{PAGE} has lost the line <!-- {name} -->. Put it back, a blank line above its table.")
        page = before + marker + table + "\n" + re.sub(r"\A(\|.*\n)*", "", after)
    return page


def publish(runs: pd.DataFrame, changes: pd.DataFrame, out: Path, docs: bool) -> None:
    tables = all_tables(runs, changes)
    text = "\n".join(f"## {name}\n\n{table}\n" for name, table in tables.items())
    runs.to_csv(out / "runs.csv", index=False)
    (out / "tables.md").write_text(text, encoding="utf-8")
    draw(runs, out / "figure1.png")
    print(f"{text}\nWrote figure1.png, tables.md and runs.csv in {out}.")
    if docs:
        draw(runs, PAGE.with_name("figure1.png"))
        shown = {name: table for name, table in tables.items() if not name.startswith(("One cell", "Other values"))}
        PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), shown), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("build/paper"), help="a folder (default build/paper)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--quick", action="store_true", help="3 logs for each setting in place of 100, and fewer settings"
    )
    mode.add_argument("--docs", action="store_true", help="rewrite the figure and the tables of docs/paper.md")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    chosen, logs = (settings((2, 4, 20), (0, 0.5, 1)), 3) if args.quick else (settings(), 100)
    seeds = range(FIRST_SEED, FIRST_SEED + logs)
    publish(run_all(chosen, seeds), one_cell_changes(seeds[: max(2, logs // 5)]), args.out, args.docs)


if __name__ == "__main__":
    main()
