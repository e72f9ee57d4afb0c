"""The best single action, which is what targeting has to beat."""

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.data.task import for_each_action
from pbppl.study.budget import Budget
from pbppl.study.eligible import first_eligible
from pbppl.study.scores import Scorer
from pbppl.study.space import Space

#: Over many steps each single action takes a plan's work to judge, so only those that the policy takes most are.
_RIVALS = 2


def for_everyone(space: Space, order: Ints, budget: Budget | None, records: Ints) -> Floats:
    """The policy that takes the first eligible action in this order, at random as far as a budget goes."""
    eligible = space.eligible

    def policy(order: Ints) -> Floats:
        return space.with_chances(np.eye(len(order), dtype=np.float32)[first_eligible(order, eligible)] * eligible)

    wanted = policy(order)
    if budget is None:
        return wanted
    uses = for_each_action(budget.uses, space.actions)
    sparing = policy(order[np.argsort(uses[order], kind="stable")])
    least, most = (space.logged_use(each, uses, records) for each in (sparing, wanted))
    if most <= max(budget.limit, least):
        return wanted
    return sparing + max(budget.limit - least, 0) / (most - least) * (wanted - sparing)


def best_order(space: Space, scorer: Scorer, fold: int, policy: Floats, budget: Budget | None) -> Ints:
    """The actions from the best for everyone on, by what a fold's policy was learned from.

    If that policy takes one action wherever it can, it is its own best single action.
    """
    records = np.flatnonzero(scorer.folds.without(fold)) if space.study.log.episode is not None else _all(space)
    state = space.places(space.study.log)[0][records]
    chances = space.chances(policy)[:, state].mean(axis=0)
    eligible = space.eligible[state]
    taken = chances.sum(axis=0) / np.maximum(eligible.sum(axis=0), 1)
    order = np.argsort(-taken, kind="stable")
    order = order[np.argsort(eligible.sum(axis=0)[order] == 0, kind="stable")]
    if budget is None and np.array_equal(chances > 0, np.eye(len(order))[first_eligible(order, eligible)] * eligible):
        return order
    count = len(order) if space.task.horizon == 1 else min(_RIVALS + (budget is not None), len(order))
    firsts = [np.append(order[j], np.delete(order, j)) for j in range(count)]
    values = [scorer.foreseen(fold, for_everyone(space, each, budget, records)) for each in firsts]
    return np.append(order[:count][np.argsort(-np.array(values), kind="stable")], order[count:])


def _all(space: Space) -> Ints:
    """Counts are split among the folds, so each fold has a share of every record."""
    return np.arange(len(space.study.log.state))


def best_single(
    space: Space, scorer: Scorer, policies: list[Floats], budget: Budget | None
) -> tuple[list[Floats], int]:
    """Each fold's best single action as a policy, and the action that most of them picked."""
    orders = [best_order(space, scorer, fold, policy, budget) for fold, policy in enumerate(policies)]
    commonest = int(np.bincount([order[0] for order in orders]).argmax())
    return [for_everyone(space, order, budget, _all(space)) for order in orders], commonest
