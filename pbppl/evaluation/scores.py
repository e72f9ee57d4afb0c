"""Scores that put different priors on one footing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pbppl.data import Log
from pbppl.learning import learn
from pbppl.options import Options
from pbppl.planning.chain import policy_values
from pbppl.posterior import Belief, DirichletMixture
from pbppl.priors.base import Prior
from pbppl.problem import resolve
from pbppl.problem.policies import choosing
from pbppl.problem.steps import Steps
from pbppl.problem.study import Study

FOLDS = 3
_MOST_LISTED = 5_000_000


def predictive_score(study: Study, belief: Belief) -> float:
    """The mean log probability of a held-out transition, or else of one left out. NaN for a prior on Q."""
    if study.cut is None:
        return belief.predictive(None)
    # Only what the fitted part allows for can be scored, and that is the same for every prior.
    layout = study.problem.layout
    later = study.cut.later
    if later.count is None:
        state = layout.states.find_all(later.states)[later.state]
        known = (state >= 0) & ~layout.terminal[state] & (layout.actions.find_all(later.actions)[later.action] >= 0)
        later = later.take(np.flatnonzero(known & ((later.next_state_in(layout.states) >= 0) | (later.next_state < 0))))
    return belief.predictive(Steps.of(later.pruned(), layout, may_be_empty=True).counts(layout))


def cross_validated_value(study: Study, model: Prior | None, options: Options) -> float:
    """The mean over folds of the value, in one fold's model, of the policy fitted to the others."""
    task = study.problem.task
    values = []
    for fitted, held in _folds(study.fitted_log.pruned(), np.random.default_rng([options.seed, 3])):
        pairs = learn(resolve(task, fitted), model, options).pairs
        mdp = DirichletMixture.of_log(resolve(task, held)).mean_model(with_reference=False)
        values.append(policy_values(mdp, choosing(pairs, len(mdp.state)))[0] @ task.start)
    return float(np.mean(values))


def _folds(log: Log, rng: np.random.Generator) -> Iterator[tuple[Log, Log]]:
    """Each pair's transitions are dealt out in turn, so that every fold covers as many pairs as it can.
    Counts that are too many to list are dealt at random.
    """
    if len(log) > max(len(log.state), _MOST_LISTED):
        dealt = list(rng.multinomial(log.weights, np.full(FOLDS, 1 / FOLDS)).T)
    else:
        record = rng.permutation(np.repeat(np.arange(len(log.state)), log.weights))
        record = record[np.lexsort((log.action[record], log.state[record]))]
        dealt = [np.bincount(record[fold::FOLDS], minlength=len(log.state)) for fold in range(FOLDS)]
    for held in dealt:
        fitted, tested = (
            replace(log, count=None if log.count is None else n).take(np.flatnonzero(n))
            for n in (log.weights - held, held)
        )
        yield fitted, tested
