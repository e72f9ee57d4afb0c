"""Choose one k and one c, on seeds that no figure uses. It takes about three minutes.

python examples/paper/tune.py
"""

import pandas as pd
from experiments import CONSTANTS, run_all, settings


def worst_ratios(runs: pd.DataFrame, world: str) -> pd.Series:
    """For each constant, the most that its regret exceeds the best constant's, as a ratio, in any setting."""
    regret = runs[runs.world == world].pivot_table("regret", ["variant", "n"], "method")
    regret = regret[[f"{constant:g}" for constant in CONSTANTS[world]]]
    return regret.div(regret.min(axis=1), axis=0).max()


if __name__ == "__main__":
    runs = run_all(settings(), range(30))
    for world in CONSTANTS:
        ratios = worst_ratios(runs, world)
        print(f"{world}: {ratios.idxmin()} is best. Worst ratios: {ratios.round(2).to_dict()}")
