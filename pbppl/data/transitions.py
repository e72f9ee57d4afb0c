"""Records from rows that each hold their next state, and the time order of any rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.core.arrays import Bools, Ints
from pbppl.core.errors import LogError
from pbppl.data.column import Times, present
from pbppl.data.eligibility import with_next_rows_flags
from pbppl.data.features import equal_rows
from pbppl.data.labelling import by_appearance
from pbppl.data.records import UNRECORDED, Records, added
from pbppl.data.rows import Rows, empty_rows

LATE = "after an ending"
#: A time from here on is a year or a date's serial number, and no count of steps.
_YEAR = 1900
#: Fewer endings than this show no pattern.
_FEW_ENDINGS = 3


def from_transitions(rows: Rows) -> Records:
    """Without `episode`, one begins after a terminated or truncated row, and where the state or the cluster jumps."""
    episode, names = rows.episodes()
    times = rows.times()
    records = rows.records(episode, times)
    rows.roles["action"][0].require_values()
    records.require_whole_episodes()
    terminated = records.terminated
    unpaid = np.zeros_like(terminated) if records.reward is None else np.isnan(records.reward)
    unrecorded = _unrecorded(rows, terminated | unpaid)
    if records.features is not None:
        records = replace(records, next_state=np.where(unrecorded, UNRECORDED, records.next_state))
    over = terminated | rows.flags("truncated")
    if times:
        order: Ints = np.arange(len(over))
        calendar = True
        if records.named_episodes or not over.all():  # Decisions on their own may share a time.
            order, calendar = time_order(episode, names, times, records.place)
        if calendar:
            order = order[np.argsort(times.values[order], kind="stable")]
        records = replace(records.take(order), episode=by_appearance(episode[order])[0])
        over = over[order]
        unpaid = unpaid[order]
    late = after_endings(records, rows.request.after_end)
    skipped = added(records.skipped, {"with no reward": int(unpaid.sum())})
    if late.any() and rows.request.after_end == "drop":
        skipped = added(records.skipped, {"with no reward": int(unpaid[~late].sum()), LATE: int(late.sum())})
        records = records.take(np.flatnonzero(~late)).pruned()
        over = over[~late]
    elif late.any() and records.named_episodes:
        endings = pd.Series(records.terminated).groupby(records.episode).cumsum().to_numpy() - records.terminated
        records = replace(records, episode=by_appearance(endings * len(names) + records.episode)[0])
    records = replace(_sharing_observations(records, over), skipped=skipped)
    if not records.named_episodes:
        begins = over[:-1] | (records.state[1:] != records.next_state[:-1])
        if records.cluster is not None:
            begins |= np.diff(records.cluster) != 0
        records = replace(records, episode=np.cumsum(np.append(False, begins), dtype=np.int32))
    if "next_eligible" not in rows.roles:
        records = with_next_rows_flags(records)
    return records.set_aside()


def after_endings(records: Records, after_end: str | None) -> Bools:
    """The steps that come after their episode's ending, which are refused unless `after_end` says what they are.

    If all steps end, each is a decision on its own. A row with no action only says where an ending led.
    """
    terminated = records.terminated
    if terminated.all() or not terminated.any():
        return np.zeros_like(terminated)
    if records.named_episodes and records.episode is not None:
        time = np.arange(len(terminated)) if records.time is None else records.time
        ending = np.full(records.episode.max() + 1, np.inf)
        np.minimum.at(ending, records.episode[terminated], time[terminated])
        late = (time > ending[records.episode]) & (records.action >= 0)
    else:
        late = _resets(records)
    if late.any() and after_end is None:
        raise LogError(
            f"{records.place(int(late.argmax()))}: a step comes after its episode has ended ({late.sum():,} like it in "
            "all). If these are padding, or the steps in which an environment resets, pass after_end='drop' "
            "(--after-end drop). If they are a new episode, as when a customer comes back, pass after_end='keep'."
        )
    return late


def _resets(records: Records) -> Bools:
    """With no ids, the sign is a step that pays nothing, from a state that only endings enter, after most endings."""
    terminated = records.terminated
    after = np.flatnonzero(terminated[:-1] & (records.next_state[:-1] >= 0)) + 1
    left = records.state[after]
    entered = records.next_state[after - 1]
    after = after[left == entered if records.features is None else equal_rows(records.features, left, entered)]
    usual = len(after) >= max(_FEW_ENDINGS, terminated.sum() / 2)
    pays = records.reward is not None and np.nan_to_num(records.reward[after]).any()
    live = present(records.next_state[~terminated], len(records.states) + 1)[records.state[after]].any()
    resets = np.zeros_like(terminated)
    resets[after] = usual and not pays and not live
    return resets


def _unrecorded(rows: Rows, excused: Bools) -> Bools:
    """Only a step that ended or has no reward may leave its next state out, and then all of it."""
    columns = rows.roles["next_state"]
    empty = empty_rows(columns)
    if not rows.request.features:
        for column in columns:
            column.refuse(column.is_empty() & ~(excused & empty), "a label")
    elif not empty_rows(rows.roles["state"]).any():  # Otherwise, it is usual for an observation to be all missing.
        doubt = (
            "a step that is not terminated needs some next value. Fill it in, or turn `next_state` off in "
            "`columns`, to take the episode's next row"
        )
        columns[0].refuse(empty & ~excused, doubt=doubt)
    return excused & empty


def _sharing_observations(records: Records, over: Bools) -> Records:
    """Where a step's next features are those of the episode's next step, they are one observation."""
    if records.features is None or records.episode is None:
        return records
    order = np.argsort(records.episode, kind="stable")
    goes_on = (np.diff(records.episode[order]) == 0) & ~over[order[:-1]]
    step = order[:-1][goes_on]
    following = records.state[order[1:][goes_on]]
    same = equal_rows(records.features, records.next_state[step], following) & (records.next_state[step] >= 0)
    next_state = records.next_state.copy()
    next_state[step[same]] = following[same]
    return replace(records, next_state=next_state).pruned()


def time_order(episode: Ints, names: NDArray[Any], times: Times, place: Callable[[int], str]) -> tuple[Ints, bool]:
    """The rows by episode and then by time, and whether the episodes share a calendar.

    Episodes that each count from one origin keep their order if the rows are sorted. Otherwise their names
    order them, so that shuffling a file changes nothing. `episode` indexes `names`, in order of appearance.
    """
    time = times.values
    changes = np.diff(episode) != 0
    in_order = np.count_nonzero(changes) < len(names) and (changes | (np.diff(time) > 0)).all()
    if in_order and not _share_a_calendar(time[np.append(True, changes)], times.dated):
        return np.arange(len(time)), False
    if names.dtype == object:  # c2 comes before c10.
        texts = [str(name) for name in names]
        names = np.array(sorted(range(len(texts)), key=lambda i: (len(texts[i]), texts[i]))).argsort()
    order = np.lexsort((time, names[episode]))
    time = time[order]
    changes = np.diff(episode[order]) != 0
    if len(repeats := np.flatnonzero(~changes & (np.diff(time) == 0))):
        earlier = place(order[repeats[0]]).rpartition(", ")[2]
        raise LogError(
            f"{place(order[repeats[0] + 1])} repeats the episode and time of {earlier} ({len(repeats):,} like it in "
            "all). Remove one of them, or name the column that tells episodes apart as `episode`. "
            "If the rows are in order as they stand, turn `time` off in `columns`."
        )
    return order, _share_a_calendar(time[np.append(True, changes)], times.dated)


def _share_a_calendar(first_times: NDArray[Any], dated: bool) -> bool:
    return bool(dated or first_times[0] >= _YEAR or (first_times != first_times[0]).any())
