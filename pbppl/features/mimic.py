"""`Mimic`: a tree of rules beside the logged steps, which says what it chooses there and at new rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.labels import Label
from pbppl.data.column import objects
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.policies import choosing
from pbppl.features.rules import Tree, trimmed
from pbppl.study.eligible import first_eligible


@dataclass(frozen=True, eq=False)
class Mimic:
    """`Rules` describes its members."""

    beliefs: FeatureBeliefs
    tree: Tree
    otherwise: Ints

    @classmethod
    def of(cls, beliefs: FeatureBeliefs, policy: Floats, seen: Bools, depth: int) -> "Mimic":
        """Grow the tree from a (T, O, A) policy at the steps that are `seen`, and trim it to any budget."""
        steps = beliefs.steps
        stage = steps.stage[seen]
        frame = steps.frame.iloc[steps.state[seen]]
        chances = policy[stage, steps.state[seen]]
        uses = beliefs.uses
        tree = Tree.of(beliefs.plan.policy.encoding, frame, stage, chances.argmax(axis=1), depth)
        mimic = cls(beliefs, tree, np.lexsort((-chances.sum(axis=0), uses)))
        budget = beliefs.options.budget
        if budget is None or (steps.task.horizon != 1 and not beliefs.prices.high):
            return mimic
        weight = beliefs.study.log.relative_weight[seen]
        weight = weight / weight.sum()
        # Over many steps the policy goes elsewhere than the log did, so its own use at these rows stands for the limit.
        return mimic._within(budget.limit if steps.task.horizon == 1 else weight @ chances @ uses, frame, stage, weight)

    def _within(self, limit: float, frame: pd.DataFrame, stage: Ints, weight: Floats) -> "Mimic":
        """The rule that uses least in all gives up rows to the most sparing action, and then the next does."""
        uses = self.beliefs.uses
        sparing = first_eligible(self.otherwise, self.beliefs.steps.flags.eligible(frame, len(uses)))
        chosen = self.choose(frame, stage)
        excess = float(weight @ uses[chosen]) - limit
        saving = weight * (uses[chosen] - uses[sparing])
        leaf = self.tree.leaf(frame, stage)
        totals = np.bincount(leaf, saving, len(self.tree.rules))
        rules = [[rule] for rule in self.tree.rules]
        for j in np.argsort(totals):
            if excess > 1e-9 and totals[j] > 0:
                own = leaf == j
                rules[j] = trimmed(self.tree.rules[j], frame[own], saving[own], excess, int(self.otherwise[0]))
                excess -= totals[j]
        return replace(self, tree=replace(self.tree, rules=[rule for each in rules for rule in each]))

    def choose(self, frame: pd.DataFrame, stage: Ints | int) -> Ints:
        """(n,) each row's rule's action; or if that is not eligible, the first of `otherwise` that is."""
        chosen = self.tree.choose(frame, stage)
        eligible = self.beliefs.steps.flags.eligible(frame, len(self.otherwise))
        return np.where(eligible[np.arange(len(chosen)), chosen], chosen, first_eligible(self.otherwise, eligible))

    @cached_property
    def policy(self) -> Floats:
        """(T, O, A) at each stage and observation."""
        steps = self.beliefs.steps
        return choosing(np.array([self.choose(steps.frame, stage) for stage in range(steps.stages)]), steps.n_actions)

    @property
    def decisions(self) -> Ints:
        """(N,) its action at each logged step."""
        return self.policy[self.beliefs.steps.stage, self.beliefs.steps.state].argmax(axis=1)

    @property
    def fallback(self) -> list[Label]:
        """The actions to try in turn where a rule's own is not eligible, if that can happen."""
        steps = self.beliefs.steps
        flagged = {action for action, _ in steps.flags.of_action}
        if not any(action in flagged for _, action in self.tree.rules):
            return []
        last = next((j for j, action in enumerate(self.otherwise) if action not in flagged), len(self.otherwise))
        return self.beliefs.actions.take(self.otherwise[: last + 1])

    def table(self) -> pd.DataFrame:
        steps = self.beliefs.steps
        leaves = list(self.tree.leaves())
        covered = pd.Series(self.tree.leaf(steps.frame.iloc[steps.state], steps.stage)).value_counts(normalize=True)
        return pd.DataFrame(
            {
                "condition": [" and ".join(conditions) or "always" for conditions, _ in leaves],
                "action": objects(self.beliefs.actions[action] for _, action in leaves),
                "share": covered.reindex(range(len(leaves)), fill_value=0.0),
            }
        )

    def act(self, frame: Any, step: int | str, encoding: str | None) -> pd.Series:
        rows = self.beliefs.rows(frame, step, None, encoding)
        return rows.answer(self.beliefs.actions, self.choose(rows.state, rows.step))["action"]
