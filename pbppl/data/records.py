"""The arrays of a log, and what can be done with them whatever they were read from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pbppl.core import limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import LogError
from pbppl.core.labels import Label, Labels
from pbppl.data.column import present
from pbppl.data.features import rows_of, stacked
from pbppl.data.labelling import by_appearance
from pbppl.data.origin import Origin
from pbppl.data.spelling import united

#: The next state of a terminated step whose source does not say where it led.
UNRECORDED = -1
#: The fields that have an entry for each record, `adjust` aside.
_ARRAYS = (
    *("state", "action", "next_state", "reward", "terminated", "episode"),
    *("count", "spread", "propensity", "cluster", "time", "missed", "weight", "flags", "next_flags"),
)
#: The one state of a log that has nothing to decide on.
EVERYONE = "all"


@dataclass(frozen=True, eq=False, repr=False)
class Records:
    """N records. The readers make these, and `Log` adds what users call, and describes the public attributes.

    Attributes:
        count: (N,) how often each record happened. `None` unless the log holds counts.
        origins: Where the records came from, run by run.
        reading_warnings: What had to be assumed in reading them.
        state_columns, action_column: The names of the columns that the state and the action were read from.
        reduced: Whether they are counts of logged steps, whose totals were not fixed in advance.
        spread: (N, 3) if reduced, the least, the greatest and the variance of the rewards that `reward` averages.
        named_episodes: Whether the source said which rows share an episode. If not, that was inferred.
        assumed_one_run: Whether nothing in the source marked an episode, a time or a next state.
        selection_bias: If steps were kept or lost by their outcomes, the cause and the mend. No guarantee then holds.
        clusters, cluster_column: The labels that `cluster` points into, and the name of the column that held them.
        exact: Whether their labels keep their own spellings when they are joined to others.
        only_dropouts: Whether all of the `unseen` steps were paid, and lack only the state that they led to.
        dated: Whether `time` holds dates.
        missed: (N,) how many earlier steps of its episode are among the `unseen`, or for one of those, are not.
        outcome_column, is_loss: What the rewards were read from, and whether they are that column's negative.
        eligible: The name of the column of flags of each action that has one.
        flags, next_flags: (N, F) those columns, in the order of `flag_names`, before and after each step.
        patterns: Into how many states each one was split by those flags.
    """

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    next_state: Ints
    reward: Floats | None
    terminated: Bools
    episode: Ints | None
    count: Ints | None
    origins: tuple[Origin, ...]
    skipped: Mapping[str, int] = field(default_factory=dict)
    reading_warnings: tuple[str, ...] = ()
    state_columns: tuple[str, ...] = ()
    action_column: str = "action"
    reduced: bool = False
    spread: Floats | None = None
    propensity: Floats | None = None
    named_episodes: bool = True
    assumed_one_run: bool = False
    selection_bias: str | None = None
    features: pd.DataFrame | None = None
    cluster: Ints | None = None
    clusters: Labels = field(default_factory=Labels)
    cluster_column: str | None = None
    adjust: pd.DataFrame | None = None
    time: Floats | None = None
    dated: bool = False
    exact: bool = True
    unseen: "Records | None" = None
    unseen_at: Ints | None = None
    missed: Ints | None = None
    only_dropouts: bool = False
    outcome_column: str = "reward"
    is_loss: bool = False
    weight: Floats | None = None
    eligible: Mapping[Label, str] = field(default_factory=dict)
    flags: Bools | None = None
    next_flags: Bools | None = None
    patterns: int = 1

    @classmethod
    def of(cls, records: "Records") -> Self:
        """The same records, as this class."""
        return cls(**{each.name: getattr(records, each.name) for each in fields(Records)})

    @classmethod
    def concatenated(cls, parts: Sequence["Records"]) -> Self:
        """Records of one kind, end to end. Their episodes stay apart, and what only some of them hold is dropped."""
        if any(part.unseen is not None for part in parts):
            return cls.concatenated([replace(part.with_unseen(), missed=None) for part in parts]).set_aside()
        exact = all(part.exact for part in parts)
        frames = [part.features for part in parts if part.features is not None]
        features = stacked(frames, exact=exact) if frames else None
        actions, moved_actions = united([part.actions for part in parts], exact=exact)
        clusters, moved_clusters = united([part.clusters for part in parts], exact=exact)
        if features is None:
            states, moved_states = united([part.states for part in parts], exact=exact)
        else:
            states = Labels(features.index)
            moved_states = np.split(np.arange(len(states)), np.cumsum([len(frame) for frame in frames])[:-1])
        if parts[0].fixed_sizes:  # Counts meet a task by position, so their labels must keep their order.
            states = Labels(dict.fromkeys(label for part in parts for label in part.states))
            actions = Labels(dict.fromkeys(label for part in parts for label in part.actions))
            moved_states = [states.find_all(part.states) for part in parts]
            moved_actions = [actions.find_all(part.actions) for part in parts]
        aligned = []
        episodes = 0
        for i, part in enumerate(parts):
            part = part._relabelled(states, moved_states[i], actions, moved_actions[i])
            if part.episode is not None:
                episode = part.episode + episodes
                episodes = int(episode.max(initial=episodes - 1)) + 1
                part = replace(part, episode=episode)
            if part.propensity is None and any(other.propensity is not None for other in parts):
                part = replace(part, propensity=np.full(len(part.state), np.nan))
            if part.cluster is not None:
                part = replace(part, cluster=_reindexed(part.cluster, moved_clusters[i]))
            aligned.append(part)
        arrays: dict[str, Any] = {}
        for name in _ARRAYS:
            each = [getattr(part, name) for part in aligned]
            arrays[name] = None if any(array is None for array in each) else np.concatenate(each)
        if len({part.dated for part in parts}) > 1:
            arrays["time"] = None
        adjust = [part.adjust for part in parts if part.adjust is not None]
        alike = len(adjust) == len(parts) and len({frozenset(frame) for frame in adjust}) == 1
        return replace(
            cls.of(aligned[0]),
            **arrays,
            features=features,
            clusters=clusters,
            adjust=stacked(adjust, limits.LEVELS, exact=exact) if alike else None,
            origins=tuple(origin for part in parts for origin in part.origins),
            skipped=added(*(part.skipped for part in parts)),
            reading_warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.reading_warnings)),
            state_columns=next((part.state_columns for part in reversed(parts) if part.state_columns), ()),
            only_dropouts=all(part.only_dropouts for part in parts),
            named_episodes=any(part.named_episodes for part in parts),
            assumed_one_run=any(part.assumed_one_run for part in parts),
            selection_bias=next((part.selection_bias for part in parts if part.selection_bias), None),
        )

    @property
    def weights(self) -> Ints:
        """(N,) how many transitions each record stands for."""
        return np.ones(len(self.state), dtype=np.int64) if self.count is None else self.count

    @property
    def sign(self) -> int:
        """What the logged outcome is multiplied by to give a reward."""
        return -1 if self.is_loss else 1

    @property
    def flag_names(self) -> list[str]:
        return sorted(set(self.eligible.values()))

    @property
    def unequal_weights(self) -> bool:
        return self.weight is not None and bool(len(self.weight) and np.ptp(self.weight))

    @property
    def relative_weight(self) -> Floats:
        """(N,) how much of the population each record stands for, with a mean of 1. None is quite 0."""
        if self.weight is None or not self.unequal_weights:
            return np.ones(len(self.state))
        return np.maximum(self.weight / self.weight.mean(), 1e-9)

    @property
    def step(self) -> Ints:
        """(N,) how many steps of its episode come before each, seen or not. Counts have no episodes, and no steps."""
        assert self.episode is not None
        return _earlier_alike(self.episode) + (0 if self.missed is None else self.missed)

    @property
    def fixed_sizes(self) -> bool:
        """Whether they are an array of counts, with each pair's total fixed in advance and positions for labels."""
        return self.count is not None and not self.reduced

    def next_state_in(self, states: Labels) -> Ints:
        """`next_state` as indices into other labels; −1 where unrecorded or not among them."""
        return _reindexed(self.next_state, states.find_all(self.states))

    def place(self, record: int) -> str:
        """Where a record stands in its source."""
        if self.reduced:
            return " or ".join(dict.fromkeys(origin.name for origin in self.origins))
        for origin in self.origins[:-1]:
            if record < len(origin.numbers):
                return origin.place(record)
            record -= len(origin.numbers)
        return self.origins[-1].place(record)

    def source_of(self, records: Ints) -> Ints:
        """Which of the `origins` each of these records is from."""
        return np.searchsorted(np.cumsum([len(origin.numbers) for origin in self.origins]), records, side="right")

    def take(self, records: Ints) -> Self:
        """Some of the records, in the order given. Episodes and clusters keep their numbers.

        An unseen step goes with the record that it stood before, or with the last record if it stood after all.
        """
        if self.unseen_at is None:
            return self._take(records)
        # With the unseen steps put back, each record brings the rows from `starts` up to `stops`.
        n = len(self.state)
        stops = np.arange(1, n + 1) + np.searchsorted(self.unseen_at, np.arange(n), side="right")
        stops[-1:] = n + len(self.unseen_at)
        sizes = np.diff(stops, prepend=0)[records]
        rows = np.repeat(stops[records] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        return self.with_unseen()._take(rows)._parted()

    def _take(self, records: Ints) -> Self:
        arrays = {name: array[records] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        if self.adjust is not None:
            arrays["adjust"] = self.adjust.iloc[records].reset_index(drop=True)
        if self.reduced:
            return replace(self, **arrays)
        source = self.source_of(records)
        if (np.diff(source) < 0).any():
            return replace(self, origins=(Origin("the joined log", "index", records),), **arrays)
        starts = np.cumsum([0, *(len(origin.numbers) for origin in self.origins)])
        origins = (origin.take(records[source == i] - starts[i]) for i, origin in enumerate(self.origins))
        return replace(self, origins=tuple(origins), **arrays)

    def set_aside(self) -> Self:
        """With the steps whose reward is NaN moved to `unseen`. Episodes that have no other step are numbered last."""
        if self.reward is None or not (missing := np.isnan(self.reward)).any():
            return self
        assert self.episode is not None
        seen_first = np.argsort(missing, kind="stable")
        episode = np.empty(len(missing), dtype=np.int32)
        episode[seen_first] = by_appearance(self.episode[seen_first])[0]
        missed = _earlier_alike(episode) - _earlier_alike(2 * episode + missing)
        return replace(self, episode=episode, missed=missed)._parted()

    def _parted(self) -> Self:
        """With the steps whose reward is NaN as `unseen`, and nothing renumbered."""
        assert self.reward is not None
        missing = np.isnan(self.reward)
        if not missing.any():
            return self
        unseen = Records.of(self)._take(np.flatnonzero(missing))
        return replace(self._take(np.flatnonzero(~missing)), unseen=unseen, unseen_at=np.cumsum(~missing)[missing])

    def with_unseen(self) -> Self:
        """With the unseen steps back in their places, as records whose reward is NaN."""
        unseen = self.unseen
        if unseen is None or self.unseen_at is None:
            return self
        n = len(self.state)
        order = np.insert(np.arange(n), self.unseen_at, n + np.arange(len(self.unseen_at)))
        names = [name for name in _ARRAYS if getattr(self, name) is not None]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(unseen, name)])[order] for name in names
        }
        if self.adjust is not None:
            arrays["adjust"] = pd.concat([self.adjust, unseen.adjust]).iloc[order].reset_index(drop=True)
        numbers = np.concatenate([origin.numbers for origin in (*self.origins, *unseen.origins)])[order]
        sizes = [len(ours.numbers) + len(its.numbers) for ours, its in zip(self.origins, unseen.origins, strict=True)]
        runs = np.split(numbers, np.cumsum(sizes)[:-1])
        origins = tuple(replace(origin, numbers=run) for origin, run in zip(self.origins, runs, strict=True))
        return replace(self, **arrays, origins=origins, unseen=None, unseen_at=None)

    def require_whole_episodes(self) -> None:
        """Refuse a named episode that lies in two clusters."""
        if self.cluster is None or self.episode is None or not self.named_episodes:
            return
        first = pd.Series(self.cluster).groupby(self.episode).transform("first").to_numpy()
        if (moved := self.cluster != first).any():
            row = int(moved.argmax())
            raise LogError(
                f"{self.place(row)}, column {self.cluster_column!r}: found {self.clusters[self.cluster[row]]!r}, but "
                f"its episode began in the cluster {self.clusters[first[row]]!r} ({moved.sum():,} like it in all). "
                "Give each episode one cluster, such as its first. If each cluster numbers its own episodes, give "
                "them ids that differ."
            )

    def pruned(self) -> Self:
        """Without the labels and observations that no record uses. A log from an array of counts keeps its shape."""
        if self.fixed_sizes:
            return self
        if self.unseen is not None:
            return self.with_unseen().pruned()._parted()
        S = len(self.states)
        seen = present(self.state, S) | present(self.next_state, S + 1)[:S]
        kept = np.flatnonzero(seen)
        features = None if self.features is None else rows_of(self.features, kept)
        states = Labels(self.states.take(kept) if features is None else features.index)
        taken = present(self.action, len(self.actions))
        actions = Labels(self.actions.take(np.flatnonzero(taken)))
        return replace(self._relabelled(states, np.cumsum(seen) - 1, actions, np.cumsum(taken) - 1), features=features)

    def decisions(self) -> "Records":
        """Each record as a decision on its own, which ends at once. Only an episode that was named holds several."""
        whole = self.with_unseen()
        n = len(whole.state)
        decisions = replace(
            whole,
            next_state=np.full(n, UNRECORDED, dtype=np.int32),
            terminated=np.ones(n, dtype=bool),
            episode=whole.episode if self.named_episodes or self.episode is None else np.arange(n),
            missed=None,
            named_episodes=True,
            assumed_one_run=False,
        )
        return decisions.pruned().set_aside()

    def _relabelled(self, states: Labels, moved: Ints, actions: Labels, moved_actions: Ints) -> Self:
        """With other labels. `moved` and `moved_actions` are each present label's index among the new ones."""
        return replace(
            self,
            states=states,
            actions=actions,
            state=_reindexed(self.state, moved),
            action=_reindexed(self.action, moved_actions),
            next_state=_reindexed(self.next_state, moved),
        )


def added(*skipped: Mapping[str, int]) -> dict[str, int]:
    """The total for each reason that has any rows."""
    return dict(sum(map(Counter, skipped), Counter[str]()))


def _earlier_alike(codes: Ints) -> Ints:
    """How many earlier entries equal each."""
    return pd.Series(codes).groupby(codes).cumcount().to_numpy()


def _reindexed(indices: Ints, moved: Ints) -> Ints:
    """Where each index has moved. −1 stays −1."""
    return np.append(moved, -1).astype(np.int32)[indices]
