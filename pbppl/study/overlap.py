"""A prior or a certified policy must be fixed without the log. This finds the overlaps that can be seen."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pbppl.core.arrays import Ints
from pbppl.core.errors import PriorError
from pbppl.core.labels import plural, text
from pbppl.data import Log
from pbppl.data.column import objects
from pbppl.data.features import is_category
from pbppl.data.reduction import reduce_logs

#: A shared run counts as a copy once chance would repeat it less often than e to the minus this.
_SURPRISE = 40.0


def refuse_overlap(log: Log, other: Log, one_step: bool = False) -> None:
    """Raise if a prior's log overlaps the fitted log."""
    if how := overlap(log, other, one_step):
        raise PriorError(
            f"The prior's log overlaps the fitted log: {how}. A prior made from the data it is fitted to always looks "
            "right, and voids every bound. Make it from other episodes, for example with `where` or --prior-where."
        )


def overlap(log: Log, other: Log, one_step: bool = False) -> str | None:
    """How two logs can be seen to overlap: they share lines of a file, are equal, or hold copies of rows."""
    for ours in log.origins:
        for theirs in other.origins:
            if ours.identity is None or ours.identity != theirs.identity:
                continue
            if ours.kept is not None and theirs.kept is not None:
                if _covers(ours.kept, theirs.kept) or _covers(theirs.kept, ours.kept):
                    return f"both hold rows of {ours.name}"
            elif (shared := np.intersect1d(ours.numbers, theirs.numbers)).size:
                return f"both hold {plural(len(shared), ours.unit)} of {ours.name}, from {ours.unit} {shared[0]}"
    if log.fixed_sizes != other.fixed_sizes or (log.features is None) != (other.features is None):
        return None
    if log.features is not None:
        return _shared_rows(log, other)
    # Two one-step experiments may share their whole design, and only their rewards tell them apart.
    if one_step and log.count is None and other.count is None:
        return _shared_rows(log, other)
    if one_step and not np.array_equal(log.reward, other.reward):  # type: ignore[arg-type]
        return None
    log, other = (replace(each, reward=None, spread=None, unseen=None, unseen_at=None) for each in (log, other))
    if log.reduced or other.reduced:
        if len(log) != len(other):
            return None
        log = reduce_logs([log])
        other = reduce_logs([other])
    both = Log.concatenated([log, other])
    n = len(log.state)
    pair = both.state.astype(np.int64) * len(both.actions) + both.action
    step = pair * (len(both.states) + 1) + both.next_state + 1
    if np.array_equal(step[:n], step[n:]) and np.array_equal(log.weights, other.weights):
        return "the two are the same"
    if both.episode is not None and _surprise_of_copies(pair, step, both.episode, n) > _SURPRISE:
        return "one repeats the other's episodes step for step"
    return None


def _shared_rows(log: Log, other: Log) -> str | None:
    """Whether two logs have the same rows in any order, or share more rows than each repeats of its own."""
    if log.features is not None and other.features is not None and set(log.features) != set(other.features):
        return None
    first = _rows(log)
    then = _rows(other)
    ours = pd.Series(first).value_counts()
    theirs = pd.Series(then).value_counts()
    shared = ours.index.intersection(theirs.index)
    # Two logs may count a few kinds of row alike by chance, but hardly many.
    if ours.sort_index().equals(theirs.sort_index()) and np.log(1 + 4 * np.pi * ours).sum() > _SURPRISE / 2:
        return "the two are the same"
    short = min(len(first), len(then))
    luck = (ours[shared] * theirs[shared]).sum() / (len(first) * len(then))
    if luck and -short * np.log(luck) > _SURPRISE and _is_stretch(first, then):
        return "one is a stretch of the other's rows"
    # Independent logs share rows about as often as each repeats its own.
    repeats = sum(int((each * (each - 1)).sum()) for each in (ours, theirs))
    pairs = sum(n * (n - 1) for n in (len(first), len(then)))
    expected = len(first) * len(then) * repeats / max(pairs, 1)
    copies = int(ours[shared].sum())
    return f"{plural(copies, 'row')} of one are in the other" if copies > 5 + 3 * expected else None


def _is_stretch(one: Ints, other: Ints) -> bool:
    """Whether the shorter of two arrays stands unbroken within the longer."""
    shorter, longer = sorted((one.tobytes(), other.tobytes()), key=len)
    return shorter in longer


def _rows(log: Log) -> Ints:
    """(N,) a hash of each record's state or features, action and reward."""
    columns = [objects(map(text, log.actions))[log.action], log.reward]
    if log.features is None:
        columns.append(objects(map(text, log.states))[log.state])
    else:
        for _, column in log.features.sort_index(axis=1).items():
            values = column.astype(object).map(text) if is_category(column) else column
            columns.append(values.to_numpy()[log.state])
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False).to_numpy()


def _covers(wide: Mapping[str, frozenset[Hashable]], narrow: Mapping[str, frozenset[Hashable]]) -> bool:
    """Whether one filter keeps every row that another does."""
    return all(name in narrow and narrow[name] <= values for name, values in wide.items())


def _surprise_of_copies(pair: Ints, step: Ints, episode: Ints, n: int) -> float:
    """−ln of the chance that independent logs would share as much as the first n steps and the rest do."""
    steps = pd.DataFrame({"pair": pair, "step": step, "episode": episode})
    seen = steps.groupby("step")["step"].transform("size") / steps.groupby("pair")["pair"].transform("size")
    steps["position"] = steps.groupby("episode").cumcount()
    steps["hash"] = pd.util.hash_pandas_object(steps[["step", "position"]], index=False)
    if _is_stretch(step[:n], step[n:]):  # Its episodes may be too short to be surprising one by one.
        return float(min(-np.log(part).sum() for part in np.split(seen.to_numpy(), [n])) - np.log(len(step)))
    episodes = steps.assign(surprise=-np.log(seen)).groupby("episode")[["hash", "surprise"]].sum()
    ours = episodes.index <= episode[:n].max()
    copies = episodes[ours & episodes["hash"].isin(episodes["hash"][~ours])].drop_duplicates("hash")
    # Each copy could have matched any of the other log's episodes, and only what is left over is surprising.
    excess = copies["surprise"].to_numpy() - np.log(ours.sum()) - np.log((~ours).sum())
    return float(excess[excess > 0].sum())
