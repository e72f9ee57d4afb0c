"""The log of past decisions."""

import hashlib
from collections.abc import Iterable, Mapping, Set
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from pbppl.core import checks, limits
from pbppl.core.errors import LimitError, LogError
from pbppl.core.labels import Labels, plural, text
from pbppl.data.answers import aligned
from pbppl.data.column import Column, objects
from pbppl.data.features import rows_of, values_of
from pbppl.data.labelling import by_appearance
from pbppl.data.origin import Origin
from pbppl.data.panel import Panel
from pbppl.data.records import Records
from pbppl.data.reduction import reduce_logs
from pbppl.data.rows import Request, Rows, beside
from pbppl.data.transitions import from_transitions


@dataclass(frozen=True, eq=False, repr=False)
class Log(Records):
    """N records of a state, the action taken and the state that followed.

    Make one with `read_log`, `Log.from_arrays` or `Log.from_counts`. ``len(log)`` is the number
    of transitions, and ``log + later`` joins two logs by label. If both were read from rows with no next
    state, and one starts after the other ends, their episodes link up as if they were one file.

    Attributes:
        states, actions: The labels that the index arrays point into.
        features: `None` for a log of labels. Otherwise a data frame with a row for each observation, and columns of
            floats or categories. `states` then numbers its rows.
        state, action, next_state: (N,) indices, in time order. A terminated step's next state may be −1.
        reward: (N,), or `None` if rewards were not logged. It is the negative of a `loss`.
        terminated: (N,) whether the step ended its episode for good.
        episode: (N,) episode numbers from 0, in order of their first step. `None` for counts.
        propensity: (N,) the chance that each action had, or `None`. NaN where it is unknown.
        cluster: (N,) codes from 0, shared by the records that are not independent; or `None`.
        weight: (N,) how much of the population each record stands for, or `None`.
        adjust: A data frame of floats and categories with a row for each record, or `None`.
        time: (N,) the time of each decision, in seconds for dates; or `None`.
        unseen: The M steps whose reward is missing, with these same attributes and labels; or `None`.
        unseen_at: (M,) the index of the record that each of those stood before.
        skipped: How many rows of the source gave no record, by reason.

    Besides those, `weights`, `n_episodes`, `warnings` and `to_frame` are public. The other members are
    pbppl's own, and may change.

    Example:
        >>> log = Log.from_arrays(["new", "worn"], ["run", "fix"], ["worn", "new"])
        >>> len(log + log), log.states, log.next_state.tolist()
        (4, ('new', 'worn'), [1, 0])
    """

    #: What it was paired or joined from, where that holds more than its records. A log derived from it has none.
    parts: tuple[Panel | Records, ...] = field(default=(), init=False)

    @classmethod
    def from_arrays(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        *,
        reward: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        episode: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
        time: ArrayLike | None = None,
        spellings: str | None = None,
        after_end: str | None = None,
    ) -> "Log":
        """A log from (N,) arrays in time order. States, actions and episodes are labels.

        Without `episode`, one begins after a terminated or truncated step, and wherever `state`
        is not the last `next_state`. `propensity` is the chance that each action had. Steps that share a `cluster`
        are not independent. With `time`, the steps may come in any order. pandas' rows are matched by their index.
        `spellings` and `after_end` are as for `read_log`.

        Example:
            >>> Log.from_arrays(["new", "worn"], ["run", "fix"], ["worn", "new"], reward=[5, -3])
            <Log: 2 transitions in 1 episode, 2 states, 2 actions, with rewards>
        """
        arrays = {"state": state, "action": action, "next_state": next_state}
        optional = {
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "episode": episode,
            "propensity": propensity,
            "cluster": cluster,
            "time": time,
        }
        arrays |= {name: array for name, array in optional.items() if array is not None}
        lengths = {name: _length(array, name) for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise LogError(f"The arrays differ in length: {lengths}. Give one entry for each transition.")
        if not lengths["state"]:
            raise LogError("The log is empty: its arrays have length 0. Give at least one transition.")
        limits.TRANSITIONS.check(lengths["state"], "The arrays hold", limits.AS_COUNTS)
        arrays = aligned(arrays)
        origin = Origin("the log's arrays", "index", range(lengths["state"]))
        # Copies, so that a later change to the arrays can't reach the log.
        copies = {name: array if isinstance(array, list | tuple) else copy(array) for name, array in arrays.items()}
        roles = {name: [replace(Column.of(array, name, origin), spellings=spellings)] for name, array in copies.items()}
        return cls.of(from_transitions(Rows(roles, Request({}, {}, spellings=spellings, after_end=after_end))))

    @classmethod
    def from_panel(cls, panel: Panel) -> "Log":
        return cls.of(panel.decisions() if panel.standalone else panel.transitions())._made_of(panel)

    def _made_of(self, *parts: Panel | Records) -> "Log":
        object.__setattr__(self, "parts", parts)
        return self

    @classmethod
    def from_counts(cls, counts: ArrayLike) -> "Log":
        """A log from an (S, A, S) array of counts, whose total for each pair was fixed in advance.

        Its states and actions are numbered from 0, in the task's order.

        Example:
            >>> Log.from_counts([[[3, 1]], [[0, 4]]])
            <Log: 8 transitions as counts, 2 states, 1 action>
        """
        table = checks.floats(counts, "counts", LogError)
        if table.ndim != 3 or table.shape[0] != table.shape[2]:
            raise LogError(f"counts has shape {table.shape}. Give it shape (S, A, S).")
        checks.non_negative(table, "counts", LogError)
        with np.errstate(over="ignore"):
            total = table.sum()
        if total > limits.MOST_COUNTED:
            raise LimitError(
                f"The counts add up to {total:.3g}, past the limit of {limits.MOST_COUNTED:.0e}, beyond which sums of "
                "them are not exact. If the transitions are as good as known, give their probabilities to `solve`."
            )
        table_of_ints = checks.integers(table, "counts", LogError)
        if not table_of_ints.any():
            raise LogError("The log is empty: every count is 0. Give at least one transition.")
        state, action, next_state = np.nonzero(table_of_ints)
        return cls(
            states=Labels(range(table.shape[0])),
            actions=Labels(range(table.shape[1])),
            state=state,
            action=action,
            next_state=next_state,
            reward=None,
            terminated=np.zeros(len(state), dtype=bool),
            episode=None,
            count=table_of_ints[state, action, next_state],
            origins=(Origin("counts", "nonzero entry", np.arange(len(state))),),
        )

    def __len__(self) -> int:
        return len(self.state) if self.count is None else int(self.count.sum())

    @property
    def n_episodes(self) -> int:
        """The number of episodes; 0 for a log of counts."""
        return 0 if self.episode is None else int(np.count_nonzero(np.bincount(self.episode)))

    @property
    def warnings(self) -> list[str]:
        """What was assumed in reading it. A fit repeats them."""
        return [*filter(None, [self.selection_bias]), *map(self.without_folders, self.reading_warnings)]

    def place(self, record: int) -> str:
        return self.without_folders(super().place(record))

    def without_folders(self, words: str) -> str:
        """With the log's files by their names alone, for words that may go into a report."""
        for origin in self.origins:
            words = words.replace(origin.name, Path(origin.name).name)
        return words

    def decisions(self) -> "Log":
        """The log as one-step decisions, with the rows that gave no transition for want of a next state."""
        if self.parts:
            return Log.concatenated([part.decisions() for part in self.parts])
        decisions = Log.of(super().decisions())
        return reduce_logs([decisions]) if self.reduced else decisions

    def until(self, horizon: int | None) -> "Log":
        """The log as a task of many steps sees it, in which each row leads to the next.

        The rows at which its episodes reach the `horizon` end them, and so need no next state.
        """
        standalone = any(isinstance(part, Panel) and part.standalone for part in self.parts)
        if not (standalone or (self.parts and horizon)):
            return self
        return Log.concatenated([part.transitions(horizon) if isinstance(part, Panel) else part for part in self.parts])

    def to_frame(self) -> pd.DataFrame:
        """The records as a data frame, one row a step, seen or not, which `read_log` reads back.

        Where a feature has the name of another column, such as `reward`, that one is called `logged_reward`.
        """
        if self.unseen is not None:
            return self.with_unseen().to_frame()
        limits.TRANSITIONS.check(len(self), "The data frame would have", "Use the log's arrays and `count` instead.")
        if self.features is None:
            before = pd.DataFrame({"state": self.states.take(self.state)})
            after = pd.DataFrame({"state": objects([*self.states, None])[self.next_state]}, dtype=object)
        else:
            before = rows_of(self.features, self.state)
            after = rows_of(self.features, self.next_state)
        features = [] if self.features is None else list(self.features)
        if self.adjust is not None:
            adjust = self.adjust.rename(columns=lambda name: beside(name, before.columns))
            before = pd.concat([before, adjust], axis=1)
            features += list(adjust)
        others = {
            "episode": self.episode,
            "action": self.actions.take(self.action),
            **after.add_prefix("next_"),
            "loss" if self.is_loss else "reward": None if self.reward is None else self.sign * self.reward + 0,
            "terminated": self.terminated,
            "propensity": self.propensity,
            "time": pd.to_datetime(self.time, unit="s") if self.dated and self.time is not None else self.time,
            "cluster": None if self.cluster is None else self.clusters.take(self.cluster),
            "weight": self.weight,
        }
        if self.flags is not None and self.next_flags is not None:
            for name, flag, next_flag in zip(self.flag_names, self.flags.T, self.next_flags.T, strict=True):
                others |= {} if name in features else {name: flag, f"next_{name}": next_flag}
        frame = pd.DataFrame({beside(name, features): each for name, each in others.items() if each is not None})
        place = int(self.episode is not None)
        frame = pd.concat([frame.iloc[:, :place], before, frame.iloc[:, place:]], axis=1)
        return frame.loc[frame.index.repeat(self.weights)].reset_index(drop=True)

    def __add__(self, later: "Log") -> "Log":
        if not isinstance(later, Log):
            return NotImplemented
        if (self.reward is None) != (later.reward is None):
            raise LogError("One log has rewards and the other has none. Give rewards to both or to neither.")
        if self.fixed_sizes != later.fixed_sizes:
            raise LogError(
                "A log of counts has no time order, so it can't be joined to a log of episodes. "
                "Add the episodes' transitions to the counts instead."
            )
        ours = self.state_columns
        theirs = later.state_columns
        if (self.features is None) != (later.features is None):
            raise LogError("One log has `features` and the other a `state` of labels. Read both in the same way.")
        if self.features is not None and sorted(ours) != sorted(theirs):
            raise LogError(f"One log's features are {ours} and the other's {theirs}. Name the same columns in both.")
        if len(ours) > 1 and ours != theirs and sorted(ours) == sorted(theirs):
            raise LogError(f"One log's state is {ours} and the other's {theirs}. Name the columns in one order.")
        for role in ("cluster", "weight"):
            if (getattr(self, role) is None) != (getattr(later, role) is None):
                raise LogError(f"One log has a `{role}` and the other has none. Name its column in both or in neither.")
        if self.is_loss != later.is_loss:
            raise LogError("One log has a `loss` and the other a `reward`. Read both in the same way.")
        if self.eligible != later.eligible:
            raise LogError(f"One log's `eligible` is {self.eligible} and the other's {later.eligible}. Give both one.")
        first_has, later_has = ([] if log.adjust is None else sorted(log.adjust) for log in (self, later))
        if first_has != later_has:
            raise LogError(f"One log's `adjust` is {first_has} and the other's {later_has}. Name the same in both.")
        if self.reduced or later.reduced:
            return reduce_logs([self.until(None), later.until(None)])
        limits.TRANSITIONS.check(len(self.state) + len(later.state), "The joined log has", limits.AS_COUNTS)
        if self.features is not None:
            limits.check_features(len(self) + len(later), self.features.shape[1], "the joined log")
        parts = [part for log in (self, later) for part in log.parts or [log]]
        warnings: tuple[str, ...] = ()
        match parts:
            case [Panel() as first, Panel() as second]:
                linked, warnings = first.linked(second)
                if linked:
                    return Log.from_panel(linked)
        joined = Log.concatenated([self, later])
        joined = replace(joined, reading_warnings=joined.reading_warnings + warnings)
        alike = not (self.parts or later.parts) and self.named_episodes == later.named_episodes
        return joined if alike else joined._made_of(*parts)

    def digest(self) -> str:
        """A SHA-256 of the labels and records, whatever they were read from."""
        if (paired := self.until(None)) is not self and len(paired):  # Saved fits hold the digest of paired rows.
            return paired.digest()
        if self.unseen is not None:
            return replace(self, unseen=None, unseen_at=None).pruned().digest()
        labels: list[Any] = [self.states, self.actions]
        steps: Iterable[Any] = (self.state, self.action, self.next_state)
        if self.features is not None:  # By value, since the observations' order depends on the source.
            seen = rows_of(self.features, np.concatenate([self.state, self.next_state]))
            categories = [seen[name].cat.categories for name in seen.select_dtypes("category")]
            labels = [seen.columns, *categories, self.actions]
            # Adding 0 makes one number of 0 and −0, and no feature is infinite.
            steps = chain([self.action], (np.nan_to_num(values_of(seen[name]), nan=np.inf) + 0 for name in seen))
        digest = hashlib.sha256(ascii([list(map(text, group)) for group in labels]).encode())
        for array in chain(steps, (self.reward, self.terminated, self.episode, self.count)):
            digest.update(b"none" if array is None else np.asarray(array, dtype="<f8").tobytes())
        for array in (self.propensity, self.weight, self.flags):
            digest.update(b"" if array is None else np.asarray(array, dtype="<f8").tobytes())
        if self.cluster is not None:
            digest.update(by_appearance(self.cluster)[0].astype("<f8").tobytes())
        if self.adjust is not None:
            digest.update(pd.util.hash_pandas_object(self.adjust, index=False).to_numpy("<u8").tobytes())
        return digest.hexdigest()

    def describe(self) -> str:
        """For example "4,292 transitions in 37 episodes"."""
        form = "as counts" if self.episode is None else f"in {plural(self.n_episodes, 'episode')}"
        form = "reduced to counts, which leaves the Bellman guarantee only" if self.reduced else form
        return f"{plural(len(self), 'transition')} {form}"

    def account(self) -> list[str]:
        """What was read, and then each kind of row that was passed over."""
        return [self.describe(), *(f"{plural(n, 'more row')} {reason}" for reason, n in self.skipped.items())]

    def __repr__(self) -> str:
        states = (
            plural(len(self.states), "state") if self.features is None else plural(self.features.shape[1], "feature")
        )
        parts = [self.describe(), states, plural(len(self.actions), "action")]
        parts += ["with rewards"] * (self.reward is not None)
        parts += [f"{plural(n, 'row')} {reason}" for reason, n in self.skipped.items()]
        return "\n".join([f"<Log: {', '.join(parts)}>", *(f"Warning: {warning}" for warning in self.warnings)])


def _length(array: Any, name: str) -> int:
    ordered = hasattr(array, "__len__") and not isinstance(array, str | bytes | Mapping | Set)
    if not ordered or issparse(array) or getattr(array, "ndim", 1) == 0:
        raise LogError(f"{name} must be a dense array with one entry for each transition, but is {array!r:.80}.")
    return len(array)
