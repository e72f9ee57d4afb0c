"""A prior must be fixed without the log that it is fitted to. This refuses the overlaps that can be seen."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pbppl.core.arrays import Ints
from pbppl.core.errors import PriorError
from pbppl.core.labels import plural
from pbppl.data import Log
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
    """How two logs can be seen to overlap: they share lines of a file, are equal, or hold copies of an episode."""
    for ours in log.origins:
        for theirs in other.origins:
            if ours.identity is None or ours.identity != theirs.identity:
                continue
            if ours.kept is not None and theirs.kept is not None:
                if _covers(ours.kept, theirs.kept) or _covers(theirs.kept, ours.kept):
                    return f"both hold rows of {ours.name}"
            elif (shared := np.intersect1d(ours.numbers, theirs.numbers)).size:
                return f"both hold {plural(len(shared), ours.unit)} of {ours.name}, from {ours.unit} {shared[0]}"
    if log.fixed_sizes != other.fixed_sizes:
        return None
    # Two one-step experiments may share their whole design, and only their rewards tell them apart.
    if one_step and not np.array_equal(log.reward, other.reward):  # type: ignore[arg-type]
        return None
    log, other = (replace(each, reward=None, spread=None) for each in (log, other))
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


def _covers(wide: Mapping[str, frozenset[Hashable]], narrow: Mapping[str, frozenset[Hashable]]) -> bool:
    """Whether one filter keeps every row that another does."""
    return all(name in narrow and narrow[name] <= values for name, values in wide.items())


def _surprise_of_copies(pair: Ints, step: Ints, episode: Ints, n: int) -> float:
    """−ln of the chance that independent logs would share as much as the first n steps and the rest do."""
    steps = pd.DataFrame({"pair": pair, "step": step, "episode": episode})
    seen = steps.groupby("step")["step"].transform("size") / steps.groupby("pair")["pair"].transform("size")
    steps["position"] = steps.groupby("episode").cumcount()
    steps["hash"] = pd.util.hash_pandas_object(steps[["step", "position"]], index=False)
    episodes = steps.assign(surprise=-np.log(seen)).groupby("episode")[["hash", "surprise"]].sum()
    ours = episodes.index <= episode[:n].max()
    copies = episodes[ours & episodes["hash"].isin(episodes["hash"][~ours])].drop_duplicates("hash")
    # Each copy could have matched any of the other log's episodes, and only what is left over is surprising.
    excess = copies["surprise"].to_numpy() - np.log(ours.sum()) - np.log((~ours).sum())
    return float(excess[excess > 0].sum())
