"""Which item to show? One log of the Open Bandit Dataset is fitted, with another as the prior.

    python examples/recommendations.py FOLDER

FOLDER holds fashion_bts.csv, which Thompson sampling logged, and fashion_random.csv. The same from the shell:

    pbppl select fashion_bts.csv --horizon 1 --reward-range 0 1 --prior fashion_random.csv --strength 100 \\
        --column state=user_feature_0 --column action=item_id --column reward=click \\
        --column propensity=propensity_score
"""

import argparse
from pathlib import Path

import pbppl

COLUMNS = {"state": "user_feature_0", "action": "item_id", "reward": "click", "propensity": "propensity_score"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the two logs are")
    folder = parser.parse_args().folder
    log = pbppl.read_log(folder / "fashion_bts.csv", columns=COLUMNS)
    prior = pbppl.priors.from_log(pbppl.read_log(folder / "fashion_random.csv", columns=COLUMNS), strength=100)
    print(pbppl.select(log, pbppl.Task(horizon=1, reward_range=(0, 1)), prior))


if __name__ == "__main__":
    main()
