"""Always methadone against always buprenorphine, over the first 20 weeks of the trial CTN-0027.

    python examples/trial.py ctn0027.csv

It is a test of software, and says nothing about how to treat a patient. The same from the shell:

    pbppl certify ctn0027.csv --horizon 20 --reward-range 0 1 --policy-action methadone \\
        --baseline-action buprenorphine --column episode=patient --column time=week --column state=last_test \\
        --column action=drug --column next_state=test --column reward=negative
"""

import argparse

import pbppl

COLUMNS = {
    "episode": "patient",
    "time": "week",
    "state": "last_test",
    "action": "drug",
    "next_state": "test",
    "reward": "negative",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the trial's table")
    log = pbppl.read_log(parser.parse_args().path, columns=COLUMNS)
    result = pbppl.certify(log, pbppl.Task(horizon=20, reward_range=(0, 1)), "methadone", baseline="buprenorphine")
    gain = result.improvement
    print(f"Methadone is {gain.verdict}: {gain.mean:.2f} ± {gain.interval[1] - gain.mean:.2f} more negative weeks.")
    print(*result.warnings, sep="\n")


if __name__ == "__main__":
    main()
