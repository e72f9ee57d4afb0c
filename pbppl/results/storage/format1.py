"""Format 1, which release 0.1.0 wrote, as format 2.

Format 1 holds a task and a log, and release 0.1.0 resolved them again on loading. This module repeats that release's
arithmetic and imports none of today's, so that no later change can alter what an old file means.
"""

from typing import Any

import numpy as np

from pbppl.core.labels import Labels

_RENAMED = {
    "rows": "pairs",
    "prior": "prior_name",
    "bound": "bound_name",
    "lam": "lam_option",
    "gain": "guaranteed_gain",
    "values": "value_draws",
    "notes": "warnings",
    "ladder": "tempering",
    "row_trust": "pair_trust",
}
_BASELINES = {"the policy given": "given", "another fit's policy": "fit"}


def upgraded(tree: dict[str, Any]) -> dict[str, Any]:
    """One fit's tree."""
    lacking = {"state_columns": (), "action_column": "action", "reduced": False, "spread": None, "propensity": None}
    log = lacking | tree["log"]
    baseline = tree["baseline"]
    return _renamed(tree) | {
        "log": log,
        "held_out": None,
        "climb": None,
        "rivals": 1,
        "options": {"delta": tree["delta"], "seed": tree["seed"], "holdout": 0, "split": "time", "safe": False},
        "problem": _Resolved(tree["task"], log).tree() | {"start_source": tree["start_source"]},
        "belief": _renamed(tree["belief"]) | {"moving": False, "known_gain": None, "declared": None},
        "sampling": tree["sampling"] and _sampling(tree),
        "prior_replicates": None,
        "log_prior": [],
        "misfits": None,
        "baseline": baseline and [baseline[0], _BASELINES.get(baseline[1], "logged"), baseline[1]],
        "mean_values": tree["values"][0].mean(axis=0)[None],
    }


def _sampling(tree: dict[str, Any]) -> dict[str, Any]:
    engine, chains, latents, stats = tree["sampling"]
    drawn = {name: draws for name, _, draws in tree["prior_draws"]}
    prior = [[name, drawn[name]] for name, _ in latents if name in drawn and name != "J"]
    return {
        "engine": engine,
        "chains": chains,
        "latents": latents,
        "stats": stats,
        "plates": [],
        "prior_latents": prior,
    }


def _renamed(tree: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(key, key): value for key, value in tree.items()}


class _Resolved:
    """A saved task's P pairs, and the N records of its log that fall on one."""

    def __init__(self, task: dict[str, Any], log: dict[str, Any]) -> None:
        states = Labels.of(task["states"])
        actions = Labels.of(task["actions"])
        terminal = np.zeros(len(states) + 1, dtype=bool)
        terminal[states.find_all(task["terminal"])] = True
        allowed = np.ones((len(states), len(actions)), dtype=bool) if task["allowed"] is None else task["allowed"]
        self.live = allowed & ~terminal[:-1, None]
        self.task = task
        self.S = len(states)
        self.P = int(self.live.sum())
        self.successors = None if task["successors"] is None else task["successors"][self.live]
        self.width = self.S if self.successors is None else self.successors.shape[1]
        tied = np.arange(self.P) if task["tied"] is None else task["tied"][self.live]
        self.group = np.unique(tied, return_inverse=True)[1]

        by_position = log["count"] is not None and not log["reduced"]
        state_of = np.arange(self.S) if by_position else states.find_all(Labels.of(log["states"]))
        action_of = np.arange(len(actions)) if by_position else actions.find_all(Labels.of(log["actions"]))
        pair_of = np.where(self.live, np.cumsum(self.live).reshape(self.live.shape) - 1, -1)
        pair = pair_of[state_of[log["state"]], action_of[log["action"]]]
        kept = pair >= 0
        self.pair = pair[kept]
        self.entered = np.append(state_of, -1)[log["next_state"][kept]]
        self.ended = log["terminated"][kept] & ~terminal[self.entered]
        self.weight = np.ones(len(self.pair)) if log["count"] is None else 1.0 * log["count"][kept]
        self.reward: Any = None if log["reward"] is None else log["reward"][kept]
        self.spread = None if log["spread"] is None else log["spread"][kept]
        self.slot = self.entered
        if self.successors is not None:
            self.slot = (self.successors[self.pair] == self.entered[:, None]).argmax(axis=1)

    def tree(self) -> dict[str, Any]:
        counted = ~self._ambiguous()[self.pair]
        outcome = np.where(self.ended, self.width, self.slot)
        rewards = self._logged_rewards() if self.task["reward"] is None else self._declared_rewards()
        return {
            "task": self.task | {"horizon": None},
            "counts": [self.weight[counted], self.group[self.pair[counted]], outcome[counted]],
            "visits": self._total(1),
            "rewards": dict.fromkeys(("unseen", "se", "dof", "pool", "shared")) | {"final": False} | rewards,
        }

    def _total(self, values: Any) -> Any:
        return np.bincount(self.pair, self.weight * values, self.P)

    def _ambiguous(self) -> Any:
        """(P,) the pairs that list a state twice, in slots that another pair of their group tells apart."""
        ambiguous = np.zeros(self.P, dtype=bool)
        if self.successors is None or self.task["tied"] is None:
            return ambiguous
        for first, second in zip(*np.triu_indices(self.width, 1), strict=True):
            same = (self.successors[:, first] == self.successors[:, second]) & (self.successors[:, first] >= 0)
            ambiguous |= same & (np.bincount(self.group, ~same) > 0)[self.group]
        return ambiguous

    def _declared_rewards(self) -> dict[str, Any]:
        reward = self.task["reward"]
        if reward.ndim == 3 and not reward.strides[2]:
            reward = reward[..., 0]
        by_next_state = reward.ndim == 3 and reward.strides[:2] == (0, 0) and self.successors is None
        values = reward[0, :1] if by_next_state else reward[self.live]
        if values.ndim == 2 and self.successors is not None:
            listed = values[np.arange(self.P), (self.successors >= 0).argmax(axis=1)]
            values = np.where(self.successors >= 0, values, listed[:, None])
        bounds = self.task["reward_range"] or (values.min(), values.max())
        if values.ndim == 1 or (values == values[:, :1]).all():
            values = np.broadcast_to(values.reshape(len(values), -1)[:, 0], self.P).copy()
            return {"by": "pair", "values": values, "ended": values, "bounds": bounds}
        # An ending pays the mean reward of the slots that its group's endings entered.
        table = np.broadcast_to(values, (self.P, self.width))
        ended = np.zeros(self.P)
        for group in np.unique(self.group[self.pair[self.ended]]):
            slots = self.slot[self.ended & (self.group[self.pair] == group)]
            ended[self.group == group] = table[self.group == group][:, slots].mean(axis=1)
        if self.successors is None and (values == values[0]).all():
            return {"by": "next state", "values": values[0], "ended": ended, "bounds": bounds}
        return {"by": "outcome", "values": values, "ended": ended, "bounds": bounds}

    def _logged_rewards(self) -> dict[str, Any]:
        spread = np.column_stack([self.reward, self.reward, 0 * self.reward]) if self.spread is None else self.spread
        low, high, variance = spread.T
        bounds = self.task["reward_range"] or (low.min(), high.max())
        entered = np.where(self.ended, self.S, self.entered)
        values = np.full(self.S + 1, bounds[0])
        values[entered] = self.reward
        source = np.zeros(self.S + 1, dtype=int)
        source[entered] = self.pair
        if (values[entered] == self.reward).all() and (low == high).all() and (source[entered] != self.pair).any():
            unseen = np.bincount(entered, minlength=self.S + 1)[:-1] == 0
            ended = np.full(self.P, values[-1])
            return {"by": "next state", "values": values[:-1], "ended": ended, "bounds": bounds, "unseen": unseen}
        n = self._total(1)
        mean = np.where(n > 0, self._total(self.reward) / np.maximum(n, 1), bounds[0])
        squares = self._total((self.reward - mean[self.pair]) ** 2 + variance)
        repeats = np.maximum(n - 1, 0)
        pooled = squares.sum() / repeats.sum() if repeats.any() else self.reward.var()
        dof = repeats + 2
        se = np.sqrt((squares + 2 * pooled) / dof / np.maximum(n, 1))
        return {"by": "pair", "values": mean, "ended": mean, "bounds": bounds, "unseen": n == 0, "se": se, "dof": dof}
