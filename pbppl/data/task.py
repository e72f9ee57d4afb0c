"""What is known for certain about a decision problem."""

import math
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pbppl.core import checks, limits
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import InputError, TaskError
from pbppl.core.labels import Label, Labels, plain
from pbppl.data.answers import as_pandas, is_unnamed
from pbppl.data.offsets import successors_by_offsets


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Task:
    """A decision problem with S states and A actions, apart from its transition probabilities.

    Only `gamma` or `horizon` is required. `select` fills in the rest from the prior and the log, and returns
    the result as ``fit.task``.

    Args:
        gamma: The discount, from 0 to 1. It may be 1 when episodes end. With a horizon it is 1 by default.
        horizon: The number of decisions. With 1, every row of the log is one decision. With more, a policy may
            change with the step, and gains a first axis for it.
        states, actions: A count or a list of labels. Every array follows this order, and a data frame is matched
            by its index and its columns.
        reward: (S, A) or (S, A, S). Left out, it is estimated from the log.
        start: A label, a label-to-probability mapping or an (S,) distribution.
        terminal: The labels of the states that end an episode. Their value is 0.
        allowed: (S, A) mask of the actions that may be chosen; or "logged", for only the pairs that the log holds.
        successors: (S, A, K) indices of the states that can follow, padded with −1. `T` and
            `reward` then have K in place of their last S.
        tied: (S, A) ids from 0 to G − 1. Pairs with one id share one distribution over their slots.
        reward_range: (low, high) bounds on one reward, or on one `loss`, as it is logged.
        return_range: (low, high) bounds on the return from any state, net of any cost.
        cost: Maps an action to what it costs, in the reward's units. Values and gains are net of it.

    Example:
        >>> Task(0.9, states=["new", "worn"], actions=["run", "fix"], reward=[[5, -1], [2, -3]])
        Task(gamma=0.9, states=2, actions=2, reward=(2, 2))
    """

    gamma: float
    horizon: int | None
    states: Labels | None
    actions: Labels | None
    reward: Floats | None
    start: Any
    terminal: Labels | None
    allowed: Any
    successors: Ints | None
    tied: Ints | None
    reward_range: tuple[float, float] | None
    return_range: tuple[float, float] | None
    cost: dict[Label, float] | None

    def __init__(
        self,
        gamma: float | None = None,
        *,
        horizon: int | None = None,
        states: int | Iterable[Label] | None = None,
        actions: int | Iterable[Label] | None = None,
        reward: ArrayLike | None = None,
        start: Label | Mapping[Any, float] | ArrayLike | None = None,
        terminal: Iterable[Label] | Label | None = None,
        allowed: ArrayLike | None = None,
        successors: ArrayLike | None = None,
        tied: ArrayLike | None = None,
        reward_range: tuple[float, float] | None = None,
        return_range: tuple[float, float] | None = None,
        cost: Mapping[Any, float] | None = None,
    ) -> None:
        if gamma is None and horizon is None:
            raise TaskError(
                "The task needs a gamma (γ) from 0 to 1, a `horizon` or both. For one-step decisions give horizon=1."
            )
        gamma = 1 if gamma is None else gamma
        axes = [_labels(states, "states"), _labels(actions, "actions")]
        reward, axes = _by_label(reward, "reward", axes)
        allowed, axes = _by_label(allowed, "allowed", axes)
        tied, axes = _by_label(tied, "tied", axes)
        vars(self).update(
            horizon=None if horizon is None else _horizon(horizon),
            gamma=checks.number(gamma, "gamma (γ)", "a number from 0 to 1", lambda g: 0 <= g <= 1, TaskError),
            states=axes[0],
            actions=axes[1],
            reward=_array(reward, "reward", partial(checks.floats, spread=False), {2: "(S, A)", 3: "(S, A, S)"}),
            terminal=_terminal(terminal),
            allowed=_allowed(allowed),
            successors=_array(successors, "successors", _indices, {3: "(S, A, K)"}),
            tied=_array(tied, "tied", checks.integers, {2: "(S, A)"}),
            reward_range=_range(reward_range, "reward_range"),
            return_range=_range(return_range, "return_range"),
            cost=None if cost is None else amounts_by_action(cost, "cost", TaskError) or None,
        )
        refuse_unknown_actions(self.cost, self.actions, "cost", TaskError)
        _check_shapes(self)
        _check_reward(self)
        if self.states is not None:
            start = None if start is None else _start(start, self.states)
            for label in self.terminal or ():
                if self.states.find(label) < 0:
                    raise TaskError(f"terminal names an {self.states.unknown(label, 'state')}")
        vars(self).update(start=start)

    @classmethod
    def from_offsets(
        cls,
        gamma: float | None,
        offsets: Mapping[Any, Any],
        *,
        states: int | Iterable[Label],
        tied: bool = False,
        **fields: Any,
    ) -> "Task":
        """A task whose actions move a few places along the list of states. It builds `successors` and `tied`.

        Args:
            offsets: Maps each action to its K or fewer moves from the present state, as in ``[0, 1, 2]``. A mapping
                gives those as ``"by"``, and may add ``"from"``, the state that they start from instead, and
                ``"wrap"``, to go round the list. Otherwise a move stops at its end.
            tied: Whether an action's moves have the same chances in every state. `T` may then be (A, K).
            fields: The other fields of `Task`. `actions` is by default the keys of `offsets`.

        Example:
            >>> moves = {"run": [0, 1], "fix": {"from": 0, "by": [0]}}
            >>> Task.from_offsets(0.9, moves, states=3, tied=True).successors[1:].tolist()
            [[[1, 2], [0, -1]], [[2, 2], [0, -1]]]
        """
        if not isinstance(offsets, Mapping) or not isinstance(tied, bool | np.bool_) or "successors" in fields:
            raise TaskError(
                "offsets must map actions to moves, as in {'keep': [0, 1, 2]}, and tied must then be true or false. "
                "They take the place of the arrays `successors` and `tied`."
            )
        actions = fields.pop("actions", None)
        named = cls(0, states=states, actions=list(offsets) if actions is None else actions)
        if named.states is None or named.actions is None:
            raise TaskError("offsets move along the list of states, which is missing. Give `states`.")
        successors = successors_by_offsets(offsets, named.states, named.actions)
        groups = np.broadcast_to(np.arange(len(named.actions)), successors.shape[:2]) if tied else None
        return cls(gamma, states=named.states, actions=named.actions, successors=successors, tied=groups, **fields)

    @property
    def shape(self) -> tuple[int | None, int | None]:
        """(S, A), each `None` while neither labels nor an array give it."""
        for array in (self.reward, allowed_mask(self), self.successors, self.tied):
            if array is not None:
                return array.shape[0], array.shape[1]
        return len(self.states) if self.states else None, len(self.actions) if self.actions else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would spread a broadcast reward out."""
        stored = None if self.reward is None else checks.unbroadcast(self.reward)
        return _unpickled, (vars(self) | {"reward": stored}, np.shape(self.reward))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        def brief(value: Any) -> Any:
            return len(value) if isinstance(value, Labels) else getattr(value, "shape", value)

        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        return f"Task({', '.join(f'{name}={brief(value)!r}' for name, value in given if value is not None)})"


def amounts_by_action(given: Any, name: str, error: type[InputError]) -> dict[Label, float]:
    """A mapping from actions to finite numbers, checked."""
    if not hasattr(given, "items"):
        raise error(f"{name} must map actions to amounts, as in {{'call': 5}}, but is {given!r}.")
    if repeated := Labels.of(dict(given)).repeated():
        raise error(f"{name} names the action {repeated[0]!r} twice. Give each once.")
    return {
        plain(action): checks.number(amount, f"{name}[{action!r}]", "a finite number", math.isfinite, error)
        for action, amount in given.items()
    }


def refuse_unknown_actions(
    named: Iterable[Label] | None, actions: Labels | None, name: str, error: type[InputError]
) -> None:
    """Raise if a mapping names an action that is not among these, where they are known."""
    for action in named or ():
        if actions is not None and actions.find(action) < 0:
            raise error(f"{name} names an {actions.unknown(action, 'action')}")


def for_each_action(amounts: Mapping[Label, float] | None, actions: Labels) -> Floats:
    """(A,) a mapping's amounts, with 0 for an action that it leaves out."""
    each = np.zeros(len(actions) + 1)
    for action, amount in (amounts or {}).items():
        each[actions.find(action)] = amount
    return each[:-1]


def net_reward_range(task: Task) -> tuple[float, float] | None:
    """What the task declares of one reward less its cost. With one step, a return is that."""
    if task.reward_range is None:
        return task.return_range if task.horizon == 1 else None
    costs = [0.0, *(task.cost or {}).values()]
    return task.reward_range[0] - max(costs), task.reward_range[1] - min(costs)


def with_range_negated(task: Task) -> Task:
    """From a task whose `reward_range` is of a loss to one whose range is of its negative, or back."""
    if task.reward_range is None or task.reward is not None:
        return task
    return replace(task, reward_range=(0 - task.reward_range[1], 0 - task.reward_range[0]))


def task_tree(task: Task) -> dict[str, Any]:
    """Its fields, as a saved file can hold them."""
    return vars(task) | {"cost": task.cost and list(task.cost.items())}


def task_fields(tree: dict[str, Any]) -> dict[str, Any]:
    """The arguments of the task that `task_tree` gave."""
    return tree | {"cost": {plain(action): amount for action, amount in tree.get("cost") or ()}}


def _unpickled(stored: dict[str, Any], reward_shape: tuple[int, ...]) -> Task:
    task = object.__new__(Task)
    vars(task).update(stored, reward=np.broadcast_to(stored["reward"], reward_shape) if reward_shape else None)
    return task


def _labels(value: Any, name: str) -> Labels | None:
    if value is None:
        return None
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        value = range(value)
    if isinstance(value, Sized):
        size = (value.stop - value.start) // value.step if isinstance(value, range) else len(value)
        (limits.STATES if name == "states" else limits.PAIRS).check(size, "The task has", limits.COARSER)
    if isinstance(value, str | set | frozenset) or not isinstance(value, Iterable):
        raise TaskError(f"{name} must be a count or an ordered list of labels, but is {value!r}.")
    labels = Labels.of(value)
    if not labels:
        raise TaskError(f"{name} is empty. Give at least one.")
    if repeated := labels.repeated():
        raise TaskError(f"{name} lists {repeated[0]!r} twice. Give each label once.")
    return labels


def _by_label(table: Any, name: str, axes: list[Labels | None]) -> tuple[Any, list[Labels | None]]:
    """A data frame in the order of the states and the actions; and those, which it supplies if the task has none."""
    if not isinstance(table := as_pandas(table, ()), pd.DataFrame):
        return table, axes
    axes = list(axes)
    for axis, (own, kind) in enumerate(zip(table.axes, ("state", "action"), strict=True)):
        labels = axes[axis]
        if is_unnamed(own) and (labels is None or (labels.find_all(own) < 0).any()):
            continue
        labels = axes[axis] = labels or Labels.of(own)
        if (found := labels.find_all(own)).min(initial=0) < 0:
            raise TaskError(f"{name} names an {labels.unknown(own[found.argmin()], kind)}")
        if len(set(found)) < len(found):
            raise TaskError(f"{name} names one {kind} twice. Give each once.")
        table = table.take(np.argsort(found), axis)
    return table, axes


def _horizon(value: Any) -> int:
    rule = "a whole number of steps, at least 1"
    steps = int(checks.number(value, "horizon", rule, lambda steps: steps >= 1 and steps.is_integer(), TaskError))
    limits.HORIZON.check(steps, "The horizon is", "Give `gamma` in its place.")
    return steps


def _allowed(value: Any) -> Any:
    if not isinstance(value, str):
        return _array(value, "allowed", _mask, {2: "(S, A)"})
    if value != "logged":
        raise TaskError(f"allowed must be an (S, A) mask or 'logged', but is {value!r}.")
    return value


def allowed_mask(task: Task) -> Bools | None:
    """The (S, A) mask that is known without a log."""
    return None if isinstance(task.allowed, str) else task.allowed


def _terminal(value: Any) -> Labels | None:
    if value is None:
        return None
    labels = Labels.of([value] if isinstance(value, str) or not isinstance(value, Iterable) else value)
    if len(labels) > 1 and all(isinstance(label, bool) for label in labels):
        raise TaskError("terminal looks like a mask. Give the labels of the terminal states instead.")
    return labels


def _mask(value: Any, name: str, error: type[TaskError]) -> Bools:
    array = checks.floats(value, name, error)
    bad = (array != 0) & (array != 1)
    if bad.any():
        index = checks.first(bad)
        raise error(f"{name} must be a mask of True and False, but has {array[index]:g} at {list(index)}.")
    return array == 1


def _indices(value: Any, name: str, error: type[TaskError]) -> Ints:
    limits.SPARSE_ENTRIES.check(
        getattr(value, "size", 0), f"{name} has", "List fewer successors a pair, or use fewer states."
    )
    if isinstance(value, np.ndarray) and value.dtype == np.int64 and not np.ma.is_masked(value):
        return np.asarray(value)
    return checks.integers(value, name, error)


def _array(value: Any, name: str, convert: Any, shapes: dict[int, str]) -> Any:
    if value is None:
        return None
    array = convert(value, name, TaskError)
    if array.ndim not in shapes or not array.size:
        raise TaskError(f"{name} has shape {array.shape}. Give it shape {' or '.join(shapes.values())}.")
    return checks.frozen(array)


def _range(value: Any, name: str) -> tuple[float, float] | None:
    if value is None:
        return None
    ends = checks.floats(value, name, TaskError)
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] > ends[1]:
        raise TaskError(f"{name} must be two finite numbers (low, high), but is {value!r}.")
    return float(ends[0]), float(ends[1])


def check_size(S: int, A: int, allowed: Bools | None, horizon: int | None = None) -> None:
    """Refuse a task that is too large to plan."""
    limits.STATES.check(S, "The task has", limits.COARSER)
    pairs = S * A if allowed is None else int(np.count_nonzero(allowed))
    mend = "Bin or merge the states or the actions, or rule some pairs out with `allowed`."
    limits.PAIRS.check(pairs, f"{S:,} states and {A:,} actions make", mend)
    subject = f"A policy for {horizon or 1:,} steps and {pairs:,} pairs has"
    limits.DENSE_ENTRIES.check((horizon or 1) * pairs, subject, "Shorten `horizon`, or give `gamma` in its place.")


def _check_shapes(task: Task) -> None:
    S, A = task.shape
    if S is None or A is None:
        return
    S = len(task.states or range(S))
    A = len(task.actions or range(A))
    check_size(S, A, allowed_mask(task), task.horizon)
    K = S if task.successors is None else task.successors.shape[2]
    for name in ("successors", "reward", "allowed", "tied"):
        array = getattr(task, name)
        if isinstance(array, np.ndarray) and array.shape != (S, A, K)[: array.ndim]:
            raise TaskError(
                f"{name} has shape {array.shape}, but the task has {S} states and {A} actions"
                f"{'' if task.successors is None else f', with {K} successors a pair'}. "
                f"Give it shape {(S, A, K)[: array.ndim]}."
            )
    if task.successors is not None and (bad := (task.successors < -1) | (task.successors >= S)).any():
        raise TaskError(
            f"successors has {task.successors[checks.first(bad)]} at {list(checks.first(bad))}. "
            f"Use state indices from 0 to {S - 1}, and −1 for padding."
        )


def _check_reward(task: Task) -> None:
    if task.reward is None or np.isfinite(checks.unbroadcast(task.reward)).all():
        return
    limits.DENSE_ENTRIES.check(task.reward.size, "reward, which is not all finite, has", limits.SPARSER)
    bad = ~np.isfinite(task.reward)
    if (allowed := allowed_mask(task)) is not None:
        bad[~allowed] = False
    if task.successors is not None and bad.ndim == 3:
        bad[task.successors < 0] = False
    if bad.any():
        value = task.reward[checks.first(bad)]
        raise TaskError(
            f"reward is {'NaN' if np.isnan(value) else value} at {list(checks.first(bad))}. "
            "Give a finite reward, or rule the action out with `allowed`."
        )


def _start(start: Any, states: Labels) -> Floats:
    weights: Floats = np.zeros(len(states))
    if hasattr(start, "items"):
        pairs = list(start.items())
    elif (not isinstance(start, list | tuple) and np.ndim(start) == 0) or (
        isinstance(start, tuple) and isinstance(states[0], tuple)
    ):
        pairs = [(plain(start), 1.0)]
    else:
        pairs = []
        weights = checks.floats(start, "start", TaskError)
        if weights.shape != (len(states),):
            raise TaskError(
                f"start has shape {weights.shape}, but the task has {len(states)} states. "
                "Give one label, a label-to-probability mapping or one probability for each state."
            )
    for label, weight in pairs:
        if states.find(label) < 0:
            raise TaskError(f"start names an {states.unknown(label, 'state')}")
        weights[states.find(label)] += checks.floats(weight, "start", TaskError)
    return checks.frozen(checks.distributions(weights, "start", TaskError, lambda i: f"state {states[i[0]]!r}"))
