"""A prior must be fixed without the log that it is fitted to. This refuses the overlaps that can be seen."""

import numpy as np
import pandas as pd

from pbppl.errors import PriorError
from pbppl.labels import plural
from pbppl.log import Log

#: A shared run counts as a copy once chance would repeat it less often than e to the minus this.
_SURPRISE = 40.0
_MEND = (
    "A prior made from the data it is fitted to always looks right, and voids every bound. "
    "Make it from other episodes, for example with `where` or --prior-where."
)


def refuse_overlap(log: Log, other: Log) -> None:
    """Raise if the prior's log shares lines of a file with the fitted log, equals it, or copies its episodes."""
    for ours in log.origins:
        for theirs in other.origins:
            same_file = ours.identity is not None and ours.identity == theirs.identity
            if same_file and (shared := np.intersect1d(ours.numbers, theirs.numbers)).size:
                raise PriorError(
                    f"The prior's log overlaps the fitted log: both hold {plural(len(shared), 'line')} of "
                    f"{ours.name}, from line {shared[0]}. {_MEND}"
                )
    if (log.count is None) != (other.count is None):
        return
    both, n = log + other, len(log.state)
    pair = both.state.astype(np.int64) * len(both.actions) + both.action
    step = pair * (len(both.states) + 1) + both.next_state + 1
    if np.array_equal(step[:n], step[n:]) and np.array_equal(log.weights, other.weights):
        raise PriorError(f"The prior's log is the same as the fitted log. {_MEND}")
    if both.episode is not None and _surprise_of_copies(pair, step, both.episode, n) > _SURPRISE:
        raise PriorError(f"The prior's log overlaps the fitted log: it repeats its episodes step for step. {_MEND}")


def _surprise_of_copies(pair: np.ndarray, step: np.ndarray, episode: np.ndarray, n: int) -> float:
    """−ln of the chance that the logs would share their least likely common episode, if they were independent."""
    steps = pd.DataFrame({"pair": pair, "step": step, "episode": episode})
    seen = steps.groupby("step")["step"].transform("size") / steps.groupby("pair")["pair"].transform("size")
    steps["position"] = steps.groupby("episode").cumcount()
    steps["hash"] = pd.util.hash_pandas_object(steps[["step", "position"]], index=False)
    episodes = steps.assign(surprise=-np.log(seen)).groupby("episode")[["hash", "surprise"]].sum()
    ours = episodes.index <= episode[:n].max()
    copies = episodes[ours & episodes["hash"].isin(episodes["hash"][~ours])]
    return float(np.max(copies["surprise"].to_numpy(), initial=0) - np.log(ours.sum()) - np.log((~ours).sum()))
