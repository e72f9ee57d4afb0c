"""Guarantees on CSV files as users export them, where steps are easily kept or lost by their outcome.

Every file holds cases that are open for some months, each month under the "old" or the "new" action. The old one costs
more and closes a case sooner, so that both have exactly the same value. A log that favours endings or low costs makes
the new one look better. The naive reading keeps each row that ended or has a next row. It shows that the audit can
fail.
"""

import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from common import FIRST_SEED, mapped, mean_se, print_table
from pbppl import Log, Task, certify, read_log, select

GAMMA = 0.8
DELTA = 0.05
CASES = 6000
STATES = ["mild", "severe"]
CLOSING = {"old": 0.5, "new": 0.1}
#: The old action costs 1 a month. The new one costs 1 with this chance, and otherwise nothing.
NEW_COST = (1 - GAMMA * (1 - CLOSING["new"])) / (1 - GAMMA * (1 - CLOSING["old"]))
TOTAL_COST = 1 / (1 - GAMMA * (1 - CLOSING["old"]))


class Export(NamedTuple):
    """The files, and the options to read them with. With `sign` 1 the costs are earnings."""

    files: list[pd.DataFrame]
    options: dict[str, Any]
    sign: int = -1


def simulate(rng: np.random.Generator, months: int, opens: np.ndarray | int = 0, cases: int = CASES) -> pd.DataFrame:
    """One row for each case and month, with everything that is true of it."""
    state = np.zeros(cases, dtype=int)
    closed = np.zeros(cases, dtype=bool)
    opens = np.broadcast_to(opens, cases)
    rows = []
    for month in range(months):
        case = np.flatnonzero((opens <= month) & ~closed)
        new = rng.random(len(case)) < 0.5
        closed[case] = rng.random(len(case)) < np.where(new, CLOSING["new"], CLOSING["old"])
        next_state = rng.integers(2, size=len(case))
        columns = {
            "episode": case,
            "time": np.datetime64("2025-01") + np.asarray(month).astype("timedelta64[M]"),
            "age": month - opens[case],
            "state": np.take(STATES, state[case]),
            "action": np.where(new, "new", "old"),
            "reward": np.where(new & (rng.random(len(case)) > NEW_COST), 0, -1),
            "terminated": closed[case],
            "next_state": np.take(STATES, next_state),
        }
        rows.append(pd.DataFrame(columns))
        state[case] = next_state
    return pd.concat(rows, ignore_index=True)


def export(*files: pd.DataFrame, without: tuple[str, ...] = ("next_state",), **options: Any) -> Export:
    """A file that is read with `last` has no flag for endings."""
    hidden = ["age", *without, *["terminated"] * ("last" in options)]
    return Export([file.drop(columns=hidden) for file in files], options)


def with_next_states(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 3), without=())


def stops_mid_episode(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 2))


def endings_known_by_absence(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 3), last="churn")


def each_on_its_own_day_of_the_month(rng: np.random.Generator) -> Export:
    rows = simulate(rng, 3)
    return export(rows.assign(time=rows.time + pd.to_timedelta(rows.episode % 28, "D")), last="churn")


def a_month_is_missing(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 5).query("age != 2"), last="churn")


def a_limit_on_length(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 8, rng.integers(5, size=CASES)).query("age < 2"))


def cut_off_at_different_times_and_marked(rng: np.random.Generator) -> Export:
    rows = simulate(rng, 4, rng.integers(4, size=CASES))
    return export(rows.assign(time=rows.age, truncated=rows.time == rows.time.max()))


def filtered_on_time(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 5), where={"time": ["2025-01-01", "2025-02-01"]})


def joined_month_by_month(rng: np.random.Generator) -> Export:
    return export(*(month for _, month in simulate(rng, 2).groupby("time")))


def joined_to_a_later_log_of_others(rng: np.random.Generator) -> Export:
    later = simulate(rng, 4, 2, CASES // 2)
    return export(simulate(rng, 2, 0, CASES // 2), later.assign(episode=later.episode + CASES), last="churn")


def rows_are_missing(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 8).sample(frac=0.6, random_state=rng))


def cut_off_at_different_times(rng: np.random.Generator) -> Export:
    rows = simulate(rng, 4, rng.integers(4, size=CASES))
    return export(rows.assign(time=rows.age))


def every_last_row_read_as_an_ending(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 3), last="terminated")


def no_last_row_read_as_an_ending(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 4).eval("reward = -reward"), last="truncated")._replace(sign=1)


def filtered_on_state(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 6), where={"state": "mild"})


def filtered_on_ending(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 3), without=(), where={"terminated": True})


def filtered_on_reward(rng: np.random.Generator) -> Export:
    return export(simulate(rng, 3), without=(), where={"reward": 0})


#: These must get a guarantee, and a valid one.
SOUND = [
    with_next_states,
    stops_mid_episode,
    endings_known_by_absence,
    each_on_its_own_day_of_the_month,
    a_month_is_missing,
    a_limit_on_length,
    cut_off_at_different_times_and_marked,
    filtered_on_time,
    joined_month_by_month,
    joined_to_a_later_log_of_others,
]
#: No reading can mend these.
BIASED = [
    rows_are_missing,
    cut_off_at_different_times,
    every_last_row_read_as_an_ending,
    no_last_row_read_as_an_ending,
    filtered_on_state,
    filtered_on_ending,
    filtered_on_reward,
]


def read(exported: Export) -> Log:
    logs = []
    with tempfile.TemporaryDirectory() as folder:
        for i, file in enumerate(exported.files):
            file.to_csv(Path(folder, f"{i}.csv"), index=False)
            logs.append(read_log(Path(folder, f"{i}.csv"), **exported.options))
    return sum(logs[1:], logs[0])


def read_naively(exported: Export) -> Log:
    rows = pd.concat(exported.files, ignore_index=True)
    for name, values in exported.options.get("where", {}).items():
        rows = rows[rows[name].astype(str).isin(np.atleast_1d(values).astype(str))]
    rows = rows.sort_values("time", kind="stable")
    following = rows.groupby("episode")[["time", "state"]].shift(-1)
    final = following.time.isna()
    if "terminated" not in rows:
        ends = {"truncated": False, "terminated": final, "churn": final & (rows.time < rows.time.max())}
        rows["terminated"] = ends[exported.options["last"]]
    if "next_state" not in rows:
        interval = following.time - rows.time
        rows["next_state"] = following.state.where(interval < 1.5 * interval.min())
    return read_log(rows[rows.terminated | rows.next_state.notna()], columns={"time": None, "truncated": None})


def judge(log: Log, sign: int, seed: int) -> list[float]:
    """Whether a guarantee is given, whether it misses, whether a gain is guaranteed, and the plain estimate's error."""
    task = Task(GAMMA, states=STATES, actions=list(CLOSING), start="mild", reward_range=sorted((0, sign)))
    flattered, other = ("new", "old") if sign < 0 else ("old", "new")
    truth = sign * TOTAL_COST
    lower = certify(log, task, dict.fromkeys(STATES, flattered), delta=DELTA, seed=seed).lower
    fit = select(log, task, baseline=dict.fromkeys(STATES, other), delta=DELTA, draws=4, seed=seed)
    gain = fit.improvement.lower
    taken = log.action == log.actions.find(flattered)
    estimate = log.reward[taken].mean() / (1 - GAMMA * (1 - log.terminated[taken].mean()))
    return [lower is not None, lower is not None and lower > truth, gain is not None and gain > 0, estimate - truth]


def outcome(kind: Callable[[np.random.Generator], Export], seed: int) -> list[list[float]]:
    exported = kind(np.random.default_rng(seed))
    return [judge(reader(exported), exported.sign, seed) for reader in (read, read_naively)]


def main(executor: Executor | None = None, logs: int = 100) -> None:
    """Fails if a sound export gets no guarantee, or if any kind's false claims are beyond binomial error of δ."""
    lines = []
    failed = []
    for kind in SOUND + BIASED:
        results = np.array(mapped(partial(outcome, kind), range(FIRST_SEED, FIRST_SEED + logs), executor), dtype=float)
        ours, naive = results.mean(axis=0)
        shares = [f"{share:.0%}" for share in (*ours[:3], *naive[1:3])]
        lines.append([kind.__name__.replace("_", " "), *shares[:3], mean_se(results[:, 0, 3]), *shares[3:]])
        if (logs * ours[1:3] > stats.binom.isf(0.001, logs, DELTA)).any() or (kind in SOUND and ours[0] < 1):
            failed.append(kind.__name__)
    header = ["Export", "Guarantee given", "Missed", "False gain", "Estimate less truth", "Naive: missed", "False gain"]
    print_table(header, lines)
    if failed:
        sys.exit(f"These exports failed the audit: {failed}.")
