"""Records from rows that hold no next state, such as one row for each customer and month."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.arrays import Bools
from pbppl.data.column import Times, objects
from pbppl.data.dates import DAY
from pbppl.data.labelling import by_appearance, identifiers, label_indices, state_indices
from pbppl.data.records import UNRECORDED, Records, added
from pbppl.data.rows import Rows
from pbppl.data.transitions import time_order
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

    rows: Records
    names: NDArray[Any]
    times: Times
    timed: bool
    truncated: Bools
    resumed: Bools
    last: str
    columns: tuple[str, str]

    @classmethod
    def of(cls, source: Rows, last: str) -> "Panel":
        roles = source.roles
        for column in roles["state"]:
            column.require_values()
        states, (state,) = state_indices(roles["state"])
        actions, (action,) = label_indices(*roles["action"])
        episode, names = source.episodes()
        # Rows are counted before filtering, so that one filtered out leaves a gap.
        times = source.times() or Times(_unfiltered(source).query("kept")["time"].to_numpy(float), False)
        resumed = np.zeros(len(state), dtype=bool)
        if last != "truncated" and source.kept is not None:
            resumed = _resumed(_unfiltered(source))
        reward = roles["reward"][0].numbers(optional=True) if "reward" in roles else None
        terminated = source.flags("terminated")
        truncated = source.flags("truncated")
        rows = Records(
            states=states,
            actions=actions,
            state=state,
            action=action,
            next_state=np.broadcast_to(UNRECORDED, len(state)),
            reward=reward,
            terminated=terminated,
            episode=episode,
            count=None,
            origins=(source.origin,),
            skipped=source.skipped,
            reading_warnings=source.warnings + times.warnings,
            state_columns=tuple(column.name for column in roles["state"]),
            propensity=source.propensities(needed=(action >= 0) & (reward is None or ~np.isnan(reward))),
            named_episodes="episode" in roles,
            assumed_one_run=not ({"episode", "time"} & roles.keys() or terminated.any() or truncated.any()),
        )
        columns = roles["action"][0].name, roles["reward"][0].name if "reward" in roles else ""
        return cls(rows, names, times, "time" in roles, truncated, resumed, last, columns)

    def linked(self, other: "Panel") -> tuple["Panel | None", tuple[str, ...]]:
        """The rows of both, if one takes up where the other ends. If not, a warning where they seem meant to."""
        first, then = sorted((self, other), key=lambda panel: panel.times.values.min())
        if not (first.timed and then.timed and first.times.dated == then.times.dated):
            return None, ()
        codes, names = pd.factorize(objects(key(plain(name)) for panel in (first, then) for name in panel.names))
        shared = len(codes) - len(names)
        if first.last != then.last or first.times.values.max() >= then.times.values.min():
            warning = (
                f"The joined logs share {plural(shared, 'episode name')}, but overlap in time or differ in `last`. "
                "So those episodes are not linked, and a row that is in both counts twice. Read both with one "
                "`last`, and join them in time order without the dates that they share."
            )
            return None, (warning,) if first.times.dated and shared else ()
        episode = np.concatenate([codes[first.rows.episode], codes[len(first.names) :][then.rows.episode]])
        both = replace(
            then,
            rows=replace(Records.concatenated([first.rows, then.rows]), episode=episode),
            names=names,
            times=Times(np.concatenate([first.times.values, then.times.values]), first.times.dated),
            truncated=np.concatenate([first.truncated, then.truncated]),
            resumed=np.concatenate([first.resumed, then.resumed]),
        )
        return both, ()

    def decisions(self) -> Records:
        """Every row that has an action and its reward, in the source's order unless a calendar gives another."""
        rows = self.rows
        assert rows.episode is not None
        acted = rows.action >= 0
        complete = acted if rows.reward is None else acted & ~np.isnan(rows.reward)
        used = np.flatnonzero(complete)
        if self.timed and (not rows.named_episodes or time_order(rows.episode, self.names, self.times, rows.place)[1]):
            used = used[np.lexsort((self.times.values[used], rows.source_of(used)))]
        skipped = {"with no action": int((~acted).sum()), "with no reward": int((acted & ~complete).sum())}
        episode = by_appearance(rows.episode[used])[0]
        return replace(rows.take(used), episode=episode, skipped=added(rows.skipped, skipped)).decisions()

    def transitions(self) -> Records:
        """Pair each row with the next of its episode."""
        rows = self.rows
        assert rows.episode is not None
        if self._may_be_single_decisions() and pd.Index(self.times.values).has_duplicates:
            warning = (
                f"Times repeat in {rows.origins[0].name} and no episode is named, so no row has a next one. Unless "
                "each row is a decision on its own, name the column that tells episodes apart as `episode`."
            )
            skipped = added(rows.skipped, {"with no next state": len(rows.state)})
            nothing = rows.take(np.arange(0)).pruned()
            return replace(nothing, skipped=skipped, reading_warnings=(*rows.reading_warnings, warning))
        if self.timed:
            order, calendar = time_order(rows.episode, self.names, self.times, rows.place)
        else:
            order = np.argsort(rows.episode, kind="stable")
            calendar = False
        time = self.times.values[order]
        same = np.diff(rows.episode[order]) == 0
        step = np.diff(time)[same].min(initial=np.inf) if self.timed else 1.0
        follows = np.append(same & (np.diff(time) < _GAP * step), False)
        final = np.append(~same, True)
        warnings = self._uneven_times(int(same.sum()), int(follows.sum()), step)

        truncated = self.truncated[order]
        stops = final & ~truncated & ~self.resumed[order] & ~rows.terminated[order]
        at_the_end = stops & (time >= time.max() - (step / 2 if step < np.inf else 0))
        ends = stops & ~(at_the_end & (self.last == "churn")) & (self.last != "truncated")
        if calendar:
            warnings += self._doubtful_last(int(stops.sum()), int(at_the_end.sum()))
        # A row with no action only says where the step before it led. Any other after an ending starts afresh.
        leads_to_bare = follows & (np.roll(rows.action[order], -1) < 0)
        terminated = rows.terminated[order] | ends
        terminated |= leads_to_bare & np.roll(terminated, -1)
        follows &= ~(terminated | truncated) | leads_to_bare
        outcome = np.roll(leads_to_bare & (terminated | truncated), 1)
        used = np.flatnonzero((follows | terminated) & ~outcome)
        if calendar:
            used = used[np.argsort(time[used], kind="stable")]
        used = used[np.argsort(rows.source_of(order[used]), kind="stable")]
        records = replace(
            rows.take(order[used]),
            next_state=np.where(follows, np.roll(rows.state[order], -1), np.int32(UNRECORDED))[used],
            terminated=terminated[used],
            episode=by_appearance(np.cumsum(np.append(False, ~follows[:-1]))[used])[0],
            skipped=added(rows.skipped, {"with no next state": len(order) - len(used)}),
            reading_warnings=rows.reading_warnings + warnings,
        )
        self._require_values(records)
        return records.pruned()

    def _may_be_single_decisions(self) -> bool:
        return self.rows.reward is not None and not self.rows.named_episodes and self.last == "truncated"

    def _uneven_times(self, intervals: int, steps: int, step: float) -> tuple[str, ...]:
        if not self.timed or steps >= intervals / 2:
            return ()
        length = f"{step / DAY:.4g} days" if self.times.dated else f"{step:.4g}"
        return (
            f"The times are uneven. One step is taken to last {length}, the shortest interval, so "
            f"{plural(intervals - steps, 'longer one')} count as gaps, and the rows before those are unused. If every "
            "row is the next step, number each episode's rows and give that as `time`.",
        )

    def _doubtful_last(self, stops: int, at_the_end: int) -> tuple[str, ...]:
        """A warning if the episodes that stop with no flag suggest another `last`."""
        if self.last == "terminated" and at_the_end > 1:
            return (
                f"{plural(at_the_end, 'episode')} of {len(self.names):,} are still there at the log's last time, and "
                "last='terminated' ends them too. If the export merely stops there, use last='churn'.",
            )
        if self.last == "truncated" and stops - at_the_end > 1 and not self.rows.terminated.any():
            return (
                f"{plural(stops - at_the_end, 'episode')} of {len(self.names):,} stop before the log's last time, and "
                "are read as cut short, so nothing ever ends. If they left for good, use last='churn' (--last churn).",
            )
        return ()

    def _require_values(self, records: Records) -> None:
        """An unused row needs no action and no reward."""
        missing = records.action < 0, np.isnan([] if records.reward is None else records.reward)
        for bad, name, needed in zip(missing, self.columns, ("a label", "a finite number"), strict=True):
            if bad.any():
                raise LogError(
                    f"{records.place(int(bad.argmax()))}, column {name!r}: the value is missing (empty or NaN), where "
                    f"{needed} is needed. Correct or remove that row ({bad.sum():,} like it in all)."
                )


def _unfiltered(source: Rows) -> pd.DataFrame:
    """The episode and time of every row, and whether the filter kept it. A row that it removed may hold anything."""
    roles = source.unfiltered or source.roles
    episode = np.zeros(len(roles["action"][0]), dtype=np.int32)
    if "episode" in roles:
        named = np.flatnonzero(~roles["episode"][0].is_empty())
        episode[named] = 1 + identifiers(roles["episode"][0].take(named))[0]
    frame = pd.DataFrame({"episode": episode, "kept": True if source.kept is None else source.kept})
    if "time" in roles:
        return frame.assign(time=roles["time"][0].times(source.date_format, optional=True).values)
    return frame.assign(time=frame.groupby("episode").cumcount())


def _resumed(rows: pd.DataFrame) -> Bools:
    """If an episode's name and time recur, names are only unique within what the filter keeps, and say nothing."""
    kept = rows[rows["kept"]]
    if rows.dropna().duplicated(["episode", "time"]).any():
        return np.zeros(len(kept), dtype=bool)
    return (kept["time"] < rows.groupby("episode")["time"].transform("max")[rows["kept"]]).to_numpy()
