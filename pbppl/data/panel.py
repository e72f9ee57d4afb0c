"""A log from rows that hold no next state, such as one row for each customer and month."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.arrays import Bools, Floats, Ints
from pbppl.data.bulk import by_appearance
from pbppl.data.column import Times, objects
from pbppl.data.encoding import encode, encode_jointly, identifiers
from pbppl.data.log import UNRECORDED, Log
from pbppl.data.order import time_order
from pbppl.data.rows import Rows
from pbppl.data.transitions import flags
from pbppl.errors import LogError
from pbppl.labels import key, plain, plural

#: An interval is a gap from this many times the shortest. Months of 28 and of 31 days are both one step.
_GAP = 1.5


@dataclass(frozen=True, eq=False)
class Panel:
    """N rows as they were read. A log keeps them, so that a later one can supply the last rows' next states.

    Attributes:
        rows: A record for each row, with no next state yet, and with −1 and NaN for an empty action and reward.
            Its `episode` indexes `names`.
        timed: Whether the times are a column. If not they count each episode's rows.
        resumed: (N,) rows whose episode goes on in rows that a filter removed.
        columns: The names of the action's and the reward's column.
    """

    rows: Log
    names: NDArray[Any]
    times: Times
    timed: bool
    truncated: Bools
    resumed: Bools
    last: str
    columns: tuple[str, str]

    @classmethod
    def of(cls, source: Rows, last: str) -> "Panel":
        roles, notes = source.roles, list(source.notes)
        for column in roles["state"]:
            column.require_values()
        states, (state,) = encode_jointly(roles["state"])
        actions, (action,) = encode(*roles["action"])
        episode, names = identifiers(*roles["episode"]) if "episode" in roles else (0 * state, np.zeros(1))
        times = roles["time"][0].times(notes) if "time" in roles else None
        resumed = np.zeros(len(state), dtype=bool)
        if times is None:  # Rows are counted before filtering, so that one filtered out leaves a gap.
            everything = _all_rows(source)
            times = Times(everything["time"].to_numpy(float)[everything["kept"]], False)
        if last != "truncated" and source.kept is not None:
            resumed = _resumed(_all_rows(source))
        rows = Log(
            states=states,
            actions=actions,
            state=state,
            action=action,
            next_state=np.broadcast_to(UNRECORDED, len(state)),
            reward=roles["reward"][0].numbers(optional=True) if "reward" in roles else None,
            terminated=flags(roles, "terminated"),
            episode=episode,
            count=None,
            origins=(roles["action"][0].origin,),
            skipped=source.skipped,
            notes=tuple(notes),
            state_columns=tuple(column.name for column in roles["state"]),
        )
        columns = roles["action"][0].name, roles["reward"][0].name if "reward" in roles else ""
        return cls(rows, names, times, "time" in roles, flags(roles, "truncated"), resumed, last, columns)

    def continued(self, other: "Panel", notes: list[str]) -> Log | None:
        """The log of both, if one takes up where the other ends."""
        first, then = sorted((self, other), key=lambda panel: panel.times.values.min())
        if first.times.dated != then.times.dated:
            return None
        codes, names = pd.factorize(objects(key(plain(name)) for panel in (first, then) for name in panel.names))
        episode = np.concatenate([codes[first.rows.episode], codes[len(first.names) :][then.rows.episode]])
        if first.last != then.last or first.times.values.max() >= then.times.values.min():
            if first.times.dated and (shared := len(first.names) + len(then.names) - len(names)):
                notes.append(
                    f"The joined logs share {plural(shared, 'episode name')}, but overlap in time or differ in `last`. "
                    "So those episodes are not linked, and a row that is in both counts twice. Read both with one "
                    "`last`, and join them in time order without the dates that they share."
                )
            return None
        return replace(
            then,
            rows=replace(Log.concatenated([first.rows, then.rows]), episode=episode),
            names=names,
            times=Times(np.concatenate([first.times.values, then.times.values]), first.times.dated),
            truncated=np.concatenate([first.truncated, then.truncated]),
            resumed=np.concatenate([first.resumed, then.resumed]),
        ).log()

    def log(self) -> Log:
        """Pair each row with the next of its episode."""
        rows, notes = self.rows, list(self.rows.notes)
        assert rows.episode is not None
        if self.timed:
            sorted_rows, calendar = time_order(rows.episode, self.names, self.times, rows.place)
        else:
            sorted_rows, calendar = np.argsort(rows.episode, kind="stable"), False
        order = np.arange(len(rows.state)) if sorted_rows is None else sorted_rows
        time, same = self.times.values[order], np.diff(rows.episode[order]) == 0
        step = np.diff(time)[same].min(initial=np.inf) if self.timed else 1.0
        follows, final = np.append(same & (np.diff(time) < _GAP * step), False), np.append(~same, True)
        if self.timed and (gaps := same.sum() - follows.sum()) > same.sum() / 2:
            notes.append(_uneven(gaps, step / 86_400 if self.times.dated else step, self.times.dated))

        truncated = self.truncated[order]
        stops = final & ~truncated & ~self.resumed[order] & ~rows.terminated[order]
        at_the_end = stops & (time >= time.max() - (step / 2 if step < np.inf else 0))
        ends = stops & ~(at_the_end & (self.last == "churn")) & (self.last != "truncated")
        if calendar and self.last == "terminated" and at_the_end.sum() > 1:
            notes.append(
                f"{plural(at_the_end.sum(), 'episode')} of {final.sum():,} are still there at the log's last time, and "
                "last='terminated' ends them too. If the export merely stops there, use last='churn'."
            )
        early = stops.sum() - at_the_end.sum()
        if calendar and self.last == "truncated" and early > 1 and not rows.terminated.any():
            notes.append(
                f"{plural(early, 'episode')} of {final.sum():,} stop before the log's last time, and are read as cut "
                "short, so nothing ever ends. If they left for good, use last='churn' (--last churn)."
            )
        # A row with no action only says where the step before it led. Any other after an ending starts afresh.
        leads_to_bare = follows & (np.roll(rows.action[order], -1) < 0)
        terminated = rows.terminated[order] | ends
        terminated |= leads_to_bare & np.roll(terminated, -1)
        follows &= ~(terminated | truncated) | leads_to_bare
        outcome = np.roll(leads_to_bare & (terminated | truncated), 1)
        used = np.flatnonzero((follows | terminated) & ~outcome)
        if calendar:
            used = used[np.argsort(time[used], kind="stable")]
        if len(rows.origins) > 1:
            bounds = np.cumsum([len(origin.numbers) for origin in rows.origins])
            used = used[np.argsort(np.searchsorted(bounds, order[used], side="right"), kind="stable")]
        log = replace(
            rows.take(order[used]),
            next_state=np.where(follows, np.roll(rows.state[order], -1), np.int32(UNRECORDED))[used],
            terminated=terminated[used],
            episode=by_appearance(np.cumsum(np.append(False, ~follows[:-1]))[used])[0],
            skipped={k: n for k, n in {**rows.skipped, "with no next state": len(order) - len(used)}.items() if n},
            notes=tuple(notes),
        )
        self._require_values(log)
        log = log.pruned()
        object.__setattr__(log, "panel", self if self.timed else None)
        return log

    def _require_values(self, log: Log) -> None:
        """An unused row needs no action and no reward."""
        missing = log.action < 0, np.zeros(0, dtype=bool) if log.reward is None else np.isnan(log.reward)
        for bad, name, needed in zip(missing, self.columns, ("a label", "a finite number"), strict=True):
            if bad.any():
                raise LogError(
                    f"{log.place(int(bad.argmax()))}, column {name!r}: the value is missing (empty or NaN), where "
                    f"{needed} is needed. Correct or remove that row ({bad.sum():,} like it in all)."
                )


def _all_rows(source: Rows) -> pd.DataFrame:
    """The episode and time of every row, and whether the filter kept it. A row that it removed may hold anything."""
    roles = source.unfiltered or source.roles
    frame = pd.DataFrame({"kept": np.ones(len(roles["action"][0]), dtype=bool) if source.kept is None else source.kept})
    frame["episode"] = 0
    if "episode" in roles:
        named = np.flatnonzero(~roles["episode"][0].is_empty())
        episode: Ints = np.full(len(frame), -1)
        episode[named] = identifiers(roles["episode"][0].take(named))[0]
        frame["episode"] = episode
    time: Floats = (
        roles["time"][0].times([], optional=True).values if "time" in roles else frame.groupby("episode").cumcount()
    )
    return frame.assign(time=time)


def _resumed(rows: pd.DataFrame) -> Bools:
    """If an episode's name and time recur, names are only unique within what the filter keeps, and say nothing."""
    kept = rows[rows["kept"]]
    if rows.dropna().duplicated(["episode", "time"]).any():
        return np.zeros(len(kept), dtype=bool)
    return (kept["time"] < rows.groupby("episode")["time"].transform("max")[rows["kept"]]).to_numpy()


def _uneven(gaps: int, step: float, dated: bool) -> str:
    return (
        f"The times are uneven. One step is taken to last {step:.4g}{' days' * dated}, the shortest interval, so "
        f"{plural(gaps, 'longer one')} count as gaps, and the rows before those are unused. If every row is the next "
        "step, number each episode's rows and give that as `time`."
    )
