"""Records from rows that hold no next state, such as one row for each customer and month."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.core.arrays import Bools, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import key, plain, plural
from pbppl.data.censoring import Timeline, ages, common_breaks, end_together, goes_by_action
from pbppl.data.column import Times, objects
from pbppl.data.labelling import by_appearance, identifiers
from pbppl.data.records import UNRECORDED, Records, added
from pbppl.data.rows import Rows
from pbppl.data.spelling import respelled
from pbppl.data.transitions import LATE, after_endings, time_order

#: A feature recurs if its values fill this many rows each, on average.
_RECURS = 10
_UNEVEN = (
    "The times are uneven, so each row is read as its episode's next step, however long after it came. If rows are "
    "missing in between, add them, or give each row its `next_state`."
)


@dataclass(frozen=True, eq=False)
class Panel:
    """N rows as they were read. A log keeps them, so that a later one can supply the last rows' next states.

    Attributes:
        rows: A record for each row, with no next state yet, and with −1 and NaN for an empty action and reward.
            Its `episode` indexes `names`.
        timed: Whether the times are a column. If not they count each episode's rows.
        resumed: (N,) rows whose episode's next row was removed by a filter.
    """

    rows: Records
    names: NDArray[Any]
    times: Times
    timed: bool
    truncated: Bools
    resumed: Bools
    last: str
    after_end: str | None

    @classmethod
    def of(cls, source: Rows, last: str) -> "Panel":
        episode, names = source.episodes()
        logged = source.times()
        rows = source.records(episode, logged)
        # Rows are counted before filtering, so that one filtered out leaves a gap.
        times = logged or Times(_unfiltered(source).query("kept")["time"].to_numpy(float), False)
        resumed = np.zeros(len(episode), dtype=bool) if source.kept is None else _resumed(_unfiltered(source))
        truncated = source.flags("truncated")
        marked = rows.named_episodes or logged is not None or rows.terminated.any() or truncated.any()
        rows = replace(rows, assumed_one_run=not marked)
        return cls(
            rows, names, times, logged is not None, truncated, resumed, last, source.request.after_end
        )._settled()

    def _settled(self) -> "Panel":
        """Without the steps after an ending, if those are to be dropped. Any that stay start afresh."""
        late = after_endings(self.rows, self.after_end)
        if self.after_end != "drop" or not late.any():
            return self
        kept = np.flatnonzero(~late)
        rows = replace(self.rows.take(kept), skipped=added(self.rows.skipped, {LATE: int(late.sum())}))
        times = self.times._replace(values=self.times.values[kept])
        return replace(self, rows=rows, times=times, truncated=self.truncated[kept], resumed=self.resumed[kept])

    def linked(self, other: "Panel") -> tuple["Panel | None", tuple[str, ...]]:
        """The rows of both, if one takes up where the other ends. If not, a warning where they seem meant to."""
        first, then = sorted((self, other), key=lambda panel: panel.times.values.min())
        if not (first.timed and then.timed and first.times.dated == then.times.dated):
            return None, ()
        later_names = then.names if then.rows.exact else respelled(then.names, map(plain, first.names))
        codes, names = pd.factorize(objects(key(plain(name)) for name in (*first.names, *later_names)))
        shared = len(codes) - len(names)
        if first.last != then.last or first.times.values.max() >= then.times.values.min():
            warning = (
                f"The joined logs share {plural(shared, 'episode name')}, but overlap in time or differ in `last`. "
                "So those episodes are not linked, and a row that is in both counts twice. Read both with one "
                "`last`, and join them in time order without the dates that they share."
            )
            return None, (warning,) if first.times.dated and shared else ()
        episode = np.concatenate([codes[first.rows.episode], codes[len(first.names) :][then.rows.episode]])
        truncated = first.truncated.copy()
        if not shared and first.last != "terminated":  # The later log is of others, and can't say who left.
            timeline = first._timeline()
            truncated[timeline.order[timeline.last_period & timeline.final]] = True
        both = replace(
            then,
            rows=replace(Records.concatenated([first.rows, then.rows]), episode=episode),
            names=names,
            times=Times(np.concatenate([first.times.values, then.times.values]), first.times.dated),
            truncated=np.concatenate([truncated, then.truncated]),
            resumed=np.concatenate([first.resumed, then.resumed]),
        )
        return both._settled(), ()

    @cached_property
    def standalone(self) -> bool:
        """Whether each row looks like a decision on its own: it has a reward, and nothing ties it to another.

        That is so where times repeat and no episode is named, and for features with no episode, time or flag.
        """
        rows = self.rows
        if rows.reward is None or rows.named_episodes or self.last != "truncated":
            return False
        return rows.features is not None if rows.assumed_one_run else pd.Index(self.times.values).has_duplicates

    def decisions(self) -> Records:
        """Every row that has an action, in the source's order unless a calendar gives another."""
        rows = self.rows
        assert rows.episode is not None
        time = self.times.values
        acted = rows.action >= 0
        unpaid = acted & (rows.reward is not None and np.isnan(rows.reward))
        paid = acted & ~unpaid
        # If only the latest period lacks rewards, all of it goes, since those that came in may be of one kind.
        first_unpaid = time[unpaid].min(initial=np.inf)
        earlier = paid & (time < first_unpaid)
        pending = self.timed and earlier.any() and time[paid].max() <= first_unpaid
        used = np.flatnonzero(earlier if pending else acted)
        if self.timed and (not rows.named_episodes or self._timeline().calendar):
            used = used[np.lexsort((time[used], rows.source_of(used)))]
        skipped = {
            "with no action": int((~acted).sum()),
            "with no reward": int(unpaid.sum()),
            "as recent as those with no reward": int((paid & ~earlier).sum()) if pending else 0,
        }
        return replace(
            rows.take(used),
            episode=by_appearance(rows.episode[used])[0],
            skipped=added(rows.skipped, skipped),
        ).decisions()

    def transitions(self, horizon: int | None = None) -> Records:
        """Pair each row with the next of its episode. If none has more rows than the `horizon`, that row needs none."""
        rows = self.rows
        rows.require_whole_episodes()
        if self.standalone and not rows.assumed_one_run:
            return self._unpaired()
        timeline = self._timeline()
        order = timeline.order
        truncated = self.truncated[order]
        stops = timeline.final & ~truncated & ~self.resumed[order] & ~rows.terminated[order]
        ends = stops & (self.last != "truncated") & ~(timeline.last_period & (self.last == "churn"))
        # A row with no action only says where the step before it led. Any other after an ending starts afresh.
        acted = rows.action[order] >= 0
        leads_to_bare = timeline.followed & ~np.roll(acted, -1)
        terminated = rows.terminated[order] | (ends & acted)
        terminated |= leads_to_bare & np.roll(terminated | ends, -1)
        paired = timeline.followed & (~(terminated | truncated) | leads_to_bare)
        complete = (paired | terminated) & ~np.roll(leads_to_bare & (terminated | truncated), 1)

        age = np.where(acted, ages(paired), -1)
        closing = (age == age.max()) & (age + 1 == horizon) & ~paired
        complete |= closing
        terminated, ends, stops = (flag & ~closing for flag in (terminated, ends, stops))
        censored = acted & ~paired & ~terminated & ~closing
        breaks = common_breaks(timeline, paired, censored)
        if self._truncates_whatever_the_outcome() and (censored & truncated).any():
            breaks |= truncated & ~paired
        # Without the source's very last row, the log merely stops a step sooner.
        lost = censored & ~breaks & (order < len(order) - 1)
        oldest = age == age.max()
        if lost.any() and (oldest & (timeline.final | truncated))[lost].all():  # A limit on the episodes' length.
            breaks |= oldest
            lost &= ~oldest
        bias = self._false_endings(timeline, ends, terminated, age)
        bias = bias or self._lost_steps(timeline, lost, stops, terminated)
        self._refuse_restarting_times(timeline)
        warnings = self._common_jumps(timeline) if timeline.even else (_UNEVEN,)
        warnings += () if bias else self._doubtful_last(timeline, stops)

        kept = complete & ~(breaks & terminated.any())
        unpaid = np.zeros_like(kept) if rows.reward is None else np.isnan(rows.reward[order])
        dropouts = lost & ~oldest
        dropouts &= rows.reward is not None and goes_by_action(
            dropouts[acted & ~oldest], rows.action[order][acted & ~oldest]
        )
        used = np.flatnonzero(kept | (lost & unpaid) | dropouts)
        if timeline.calendar:
            used = used[np.argsort(timeline.time[used], kind="stable")]
        used = used[np.argsort(rows.source_of(order[used]), kind="stable")]
        skipped = {
            "with no next state": int((~complete).sum()),
            "left out where the log breaks off, so as not to favour endings": int((complete & ~kept).sum()),
            "with no reward": int((kept & unpaid).sum()),
        }
        begins = np.append(False, ~paired[:-1])
        if rows.cluster is not None:
            begins[1:] |= np.diff(rows.cluster[order]) != 0
        records = replace(
            rows.take(order[used]),
            next_state=np.where(paired, np.roll(rows.state[order], -1), np.int32(UNRECORDED))[used],
            reward=None if rows.reward is None else np.where(dropouts, np.nan, rows.reward[order])[used],
            next_flags=None if rows.flags is None else rows.flags[np.where(paired, np.roll(order, -1), order)[used]],
            only_dropouts=not unpaid[used].any(),
            terminated=(terminated | closing)[used],
            episode=by_appearance(np.cumsum(begins)[used])[0],
            skipped=added(rows.skipped, skipped),
            reading_warnings=rows.reading_warnings + warnings,
            selection_bias=rows.selection_bias or bias,
        )
        if (idle := records.action < 0).any():
            raise LogError(
                f"{records.place(int(idle.argmax()))}, column {rows.action_column!r}: the value is missing (empty or "
                f"NaN), where a label is needed. Correct or remove that row ({idle.sum():,} like it in all)."
            )
        return records.pruned().set_aside()

    def _timeline(self) -> Timeline:
        episode = self.rows.episode
        assert episode is not None
        if self.timed:
            order, calendar = time_order(episode, self.names, self.times, self.rows.place)
        else:
            order = np.argsort(episode, kind="stable")
            calendar = False
        time = self.times.values[order]
        return Timeline.of(order, time, episode[order], self.resumed[order], timed=self.timed, calendar=calendar)

    def _unpaired(self) -> Records:
        rows = self.rows
        warning = (
            f"Times repeat in {rows.origins[0].name} and no episode is named, so no row has a next one. Unless "
            "each row is a decision on its own, name the column that tells episodes apart as `episode`."
        )
        return replace(
            rows.take(np.arange(0)).pruned(),
            skipped=added(rows.skipped, {"with no next state": len(rows.state)}),
            reading_warnings=(*rows.reading_warnings, warning),
        )

    def _truncates_whatever_the_outcome(self) -> bool:
        """It does if some endings are marked truncated too, or if endings are known only by who is absent."""
        endings = self.truncated[self.rows.terminated]
        return bool(endings.any() and not endings.all()) if len(endings) else self.last == "churn"

    def _false_endings(self, timeline: Timeline, ends: Bools, terminated: Bools, age: Ints) -> str | None:
        """What is wrong if `last` takes for endings the rows at which observation stops."""
        if not ends.any():
            return None
        width = len(self.rows.actions) + 1
        pairs = [(state.astype(np.int64) * width + self.rows.action)[timeline.order] for state in self._groupings()]
        for rows, place, mend in (
            (timeline.last_period & (age >= 0), "at the log's last time", "use last='churn'"),
            (age == age.max(), f"after {plural(age.max() + 1, 'step')}", "mark those rows in a column `truncated`"),
        ):
            if (rows & ends).any() and all(end_together(rows, terminated, pair) for pair in pairs):
                return (
                    f"With last={self.last!r}, all {plural(rows.sum(), 'episode')} still there {place} end at once, "
                    f"which their states don't explain and which biases the log. If observation merely stops there, "
                    f"{mend}. If they do end then, make the step part of the state."
                )
        return None

    def _groupings(self) -> list[Ints]:
        """Ways to group rows of like states. Observations don't recur, so each feature that does gives one way."""
        features = self.rows.features
        if features is None:
            return [self.rows.state]
        codes = (pd.factorize(features[name], use_na_sentinel=False)[0] for name in features)
        recurring = [code[self.rows.state] for code in codes if code.max() < len(features) / _RECURS]
        return [np.zeros_like(self.rows.state), *recurring]

    def _lost_steps(self, timeline: Timeline, lost: Bools, stops: Bools, terminated: Bools) -> str | None:
        """What is wrong if the rows that lack a next state may do so because of their outcome."""
        order = timeline.order
        if (filtered := lost & self.resumed[order]).any():
            return (
                f"Steps are left out because `where` removes the row that they led to "
                f"({self._instances(order[filtered])}), which biases the log. Filter on whole episodes or on `time`, "
                "or give each row its `next_state` first."
            )
        if terminated.any() and (gaps := lost & ~timeline.final & ~self.truncated[order]).any():
            return (
                f"Steps before a gap in time are left out ({self._instances(order[gaps])}), but never one that ended, "
                "which biases the log towards endings. Add the missing rows, or give each row its `next_state`. "
                "If an episode ended there and came back, mark that row in a column `terminated`."
            )
        if terminated.any() and lost.any():
            return (
                f"Episodes are cut off at different times, and their last steps are left out "
                f"({self._instances(order[lost])}) unless they ended, which biases the log towards endings. Name a "
                "column of dates as `time`; or mark as `truncated` each row at which observation stopped, even if it "
                "ended; or give each row its `next_state`."
            )
        if timeline.calendar and (early := lost & stops).sum() > 1:
            return (
                f"Episodes stop before the log's last time, and their last steps are left out "
                f"({self._instances(order[early])}), which biases the log if they ended. If they left for good, use "
                "last='churn' (--last churn). If they were only cut short, mark those rows in a column `truncated`."
            )
        return None

    def _instances(self, rows: Ints) -> str:
        return f"{len(rows):,}, the first at {self.rows.place(int(rows.min()))}"

    def _common_jumps(self, timeline: Timeline) -> tuple[str, ...]:
        """A warning of a gap that all episodes have at once, as numbers such as 2412 and 2501 make."""
        gaps = np.flatnonzero(~timeline.final & ~timeline.followed & ~self.resumed[timeline.order])
        if not (self.timed and len(gaps)):
            return ()
        time = timeline.time
        gaps = gaps[~np.isin(time[gaps], time[timeline.followed])]
        jumps, counts = np.unique(np.column_stack([time[gaps], time[gaps + 1]]), axis=0, return_counts=True)
        common = counts >= min(2, len(self.names))
        if not common.any():
            return ()
        before, after = (pd.Timestamp(end, unit="s") if self.times.dated else end for end in jumps[common][0])
        return (
            f"No episode has a row one step after the time {plain(before)}: they go on at {plain(after)}. That "
            f"counts as a gap ({common.sum():,} like it in all), and the rows before it are unused. If no step is "
            "missing there, as at New Year or a weekend, give the times' format with date_format= (--date-format), "
            "as in '%y%m'; or number the periods, and give that as `time`.",
        )

    def _refuse_restarting_times(self, timeline: Timeline) -> None:
        """Refuse rows that are in order but for falling from the last time to the first, as months' numbers do."""
        if self.times.dated or (np.diff(timeline.order)[~timeline.final[:-1]] > 0).all():
            return
        assert self.rows.episode is not None
        given = np.argsort(self.rows.episode, kind="stable")
        change = np.diff(self.times.values[given])[np.diff(self.rows.episode[given]) == 0]
        falls = change[change < 0]
        if len(falls) < len(change) / 2 and (falls == -np.ptp(timeline.time)).all():
            raise LogError(
                f"The times of {self.rows.origins[0].name} fall from {timeline.time.max():g} back to "
                f"{timeline.time.min():g} within an episode, as if they start again each year or day. Give whole dates "
                'as `time`. Or keep the rows\' order, with "time": None (--column time=). Or else sort them.'
            )

    def _doubtful_last(self, timeline: Timeline, stops: Bools) -> tuple[str, ...]:
        """A warning if the episodes that stop with no flag suggest another `last`."""
        late = int((stops & timeline.last_period).sum())
        early = int(stops.sum()) - late
        if timeline.calendar and self.last == "terminated" and late > 1:
            return (
                f"{plural(late, 'episode')} of {len(self.names):,} are still there at the log's last time, and "
                "last='terminated' ends them too. If the export merely stops there, use last='churn'.",
            )
        if timeline.calendar and self.last == "truncated" and early > 1 and not self.rows.terminated.any():
            return (
                f"{plural(early, 'episode')} of {len(self.names):,} stop before the log's last time, and "
                "are read as cut short, so nothing ever ends. If they left for good, use last='churn' (--last churn).",
            )
        return ()


def _unfiltered(source: Rows) -> pd.DataFrame:
    """The episode and time of every row, and whether the filter kept it. A row that it removed may hold anything."""
    roles = source.unfiltered or source.roles
    episode = np.zeros(len(roles["action"][0]), dtype=np.int32)
    if "episode" in roles:
        named = np.flatnonzero(~roles["episode"][0].is_empty())
        episode[named] = 1 + identifiers(roles["episode"][0].take(named))[0]
    frame = pd.DataFrame({"episode": episode, "kept": True if source.kept is None else source.kept})
    if "time" in roles:
        return frame.assign(time=roles["time"][0].times(source.request.date_format, optional=True).values)
    return frame.assign(time=frame.groupby("episode").cumcount())


def _resumed(rows: pd.DataFrame) -> Bools:
    """If an episode's name and time recur, names are only unique within what the filter keeps, and say nothing."""
    if rows.dropna().duplicated(["episode", "time"]).any():
        return np.zeros(rows["kept"].sum(), dtype=bool)
    next_kept = rows.dropna().sort_values("time").groupby("episode")["kept"].shift(-1, fill_value=True)
    return ~next_kept.reindex(rows.index[rows["kept"]], fill_value=True).to_numpy(bool)
