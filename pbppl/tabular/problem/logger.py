"""What is known of the policy that made a log, checked against the log."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.errors import PolicyError
from pbppl.core.labels import percent
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.tabular.problem.infer import align
from pbppl.tabular.problem.layout import Layout
from pbppl.tabular.problem.policies import Baseline, by_label, logged_frequencies, pair_probabilities

#: A disagreement gets a warning below this p-value.
_LEVEL = 1e-3


@dataclass(frozen=True, eq=False)
class Logger:
    """A policy over the whole log's labels. It may take actions that the task no longer allows.

    Attributes:
        table: (S, A) probabilities, or (H, S, A) if they change with the step.
    """

    layout: Layout
    table: Floats

    @classmethod
    def of(cls, policy: Any, log: Log, resolved: Layout) -> "Logger":
        """From any form of policy. One under which a logged action is impossible raises."""
        task = resolved.task
        bare = Task(task.gamma, horizon=task.horizon, states=task.states, actions=task.actions, terminal=task.terminal)
        layout = Layout.of(bare, resolved.state_columns)
        policy = by_label(policy)
        if hasattr(policy, "items"):  # It may know of states that this log never met.
            policy = {state: choice for state, choice in policy.items() if layout.states.find(state) >= 0}
        try:
            chances = pair_probabilities(layout, policy, partial=True)
        except PolicyError as error:
            raise PolicyError(f"logger is not a policy for this log. {error}") from None
        table = np.zeros((*chances.shape[:-1], *layout.pair_of.shape))
        table[..., layout.state, layout.action] = chances
        state, action, _ = align(log, layout.states, layout.actions)
        possible = table.reshape(-1, *layout.pair_of.shape).any(axis=0) | layout.terminal[:, None]
        if (bad := ~possible[state, action]).any():
            i = int(bad.argmax())
            raise PolicyError(
                f"{log.place(i)} takes {layout.name(layout.pair_of[state[i], action[i]])}, to which the logger gives "
                f"probability 0 ({log.weights[bad].sum():,} like it in all). Give the policy that really made the "
                "log, or leave `logger` out."
            )
        return cls(layout, table)

    def as_baseline(self, layout: Layout, *, held_out: bool) -> Baseline:
        """The logger, kept to the pairs of another layout. With nothing `held_out`, the whole log may set those."""
        state = self.layout.states.find_all(layout.states)[layout.state]
        action = self.layout.actions.find_all(layout.actions)[layout.action]
        chances = self.table[..., state, action]
        policy = np.apply_along_axis(lambda step: logged_frequencies(layout, step), -1, chances)
        decided = np.take(self.table.sum(axis=-1), state, axis=-1) > 0
        if np.allclose(policy[decided], chances[decided]):
            return Baseline(policy, "given", "the logger that was given")
        description = "the logger that was given, kept to the actions that may be chosen here"
        return Baseline(policy, "given" if held_out else "fit", description)

    def warnings(self, log: Log) -> tuple[str, ...]:
        """Where it disagrees with the log's propensities, or by Pearson's test with the log's frequencies."""
        if self.table.ndim == 3 or log.fixed_sizes:
            return ()
        layout = self.layout
        state, action, _ = align(log, layout.states, layout.actions)
        mend = "Guarantees and the baseline rely on it. Correct the logger, or leave it out."
        if log.propensity is not None and (bad := np.abs(self.table[state, action] / log.propensity - 1) > 0.02).any():
            i = int(bad.argmax())
            return (
                f"The logger gives {log.place(i)} the probability {self.table[state[i], action[i]]:g}, but its "
                f"propensity is {log.propensity[i]:g} ({bad.sum():,} like it in all). {mend}",
            )
        counts = _table(layout, state, action, log.weights)
        n = counts.sum(axis=1)
        possible = (self.table > 0) & (n > 0)[:, None]
        expected = np.where(possible, n[:, None] * self.table, np.inf)
        misses = (counts - n[:, None] * self.table) ** 2 / expected
        k = np.maximum(possible.sum(axis=1), 1)
        mean = (k - 1).sum()
        variance = (2 * (k - 1) + (1 / expected).sum(axis=1) - (k > 1) * (k**2 + 2 * k - 2) / np.maximum(n, 1))[
            k > 1
        ].sum()
        if variance < 1e-9 or gammaincc(mean**2 / variance, misses.sum() * mean / variance) >= _LEVEL:
            return ()
        s, a = np.unravel_index(misses.argmax(), misses.shape)
        taken = percent(float(counts[s, a] / n[s]))
        return (
            f"The log's frequencies disagree with the logger, most at {layout.name(layout.pair_of[s, a])}: "
            f"{taken} of {n[s]:,.0f} decisions against {percent(float(self.table[s, a]))}. {mend}",
        )


def propensity_warnings(log: Log, layout: Layout) -> tuple[str, ...]:
    """Weighted by 1/propensity, each action's rows should stand for all rows of a state, and for no more of the log.

    They stand for fewer if the logger sometimes ruled the action out, so only a constant propensity is held to that.
    """
    if log.propensity is None:
        return ()
    known = ~np.isnan(log.propensity)
    state, action, _ = (column[known] for column in align(log, layout.states, layout.actions))
    weight = 1 / log.propensity[known]
    sums = np.array([_table(layout, state, action, weight**power) for power in range(3)])
    count, total, squares = np.concatenate([sums, sums.sum(axis=1, keepdims=True)], axis=1)
    rows = count.sum(axis=1, keepdims=True)
    # The total is about `unit` times a Poisson count, which varies more than the real one.
    unit = np.where(count > 0, squares / np.maximum(total, 1), 1)
    too_many = np.where(count > 0, gammainc(np.maximum(total / unit, 1), rows / unit), 1)
    constant = (count > 0) & np.isclose(total**2, count * squares, rtol=1e-4)
    constant[-1] = False
    p = np.minimum(too_many, np.where(constant & (count >= 5), gammaincc(count + 1, rows / unit), 1))
    if p.min() * 2 * np.count_nonzero(rows) * p.shape[1] >= _LEVEL:
        return ()
    s, a = np.unravel_index(p.argmin(), p.shape)
    where = f"in state {layout.states[s]!r}" if s < len(layout.states) else "in all"
    taken = percent(float(count[s, a] / rows[s, 0]))
    return (
        f"The propensities disagree with the log's frequencies, most for action {layout.actions[a]!r} {where}: it was "
        f"taken in {taken} of {rows[s, 0]:,.0f} decisions, and its propensities say about "
        f"{percent(count[s, a] / total[s, a])}. Guarantees rely on them. Correct the column, or leave it out.",
    )


def _table(layout: Layout, state: Ints, action: Ints, values: Any) -> Floats:
    """(S, A) totals."""
    S, A = layout.pair_of.shape
    return sum_by(state.astype(np.int64) * A + action, values, S * A).reshape(S, A)
