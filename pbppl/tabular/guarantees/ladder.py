"""The ladder of `safe=True`: ever bolder changes to the baseline, tested in turn on the holdout."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pbppl.bounds.betting import Aim
from pbppl.core.arrays import Bools, Floats, sum_by
from pbppl.tabular.guarantees.certifier import Certifier
from pbppl.tabular.guarantees.declared import DeclaredTask, Undeclared
from pbppl.tabular.guarantees.guess import outcome_variances
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import advantages, policy_values, step_values
from pbppl.tabular.problem import Layout
from pbppl.tabular.problem.policies import choosing

#: A pair may replace the baseline if its advantage exceeds so many standard errors,
HURDLES = (0, 1, 2)
#: and it has this share of the fitted steps.
SHARES = (0, 1e-4, 2e-4, 4e-4, 1e-3, 3e-3, 1e-2)
#: The share of δ at which each rung is tested. The rest buys the returned rung's own bound.
TESTING = 0.8
_SWEEPS = 5


@dataclass(frozen=True, eq=False)
class Climb:
    """The last rung that passed, or else the baseline.

    Attributes:
        lower: The guarantee on its gain, which is 0 for the baseline.
        rungs, passed: How many rungs there were, and how many passed.
        reason: Why none could be tested.
        failed: The first rung, if it did not pass.
    """

    policy: Floats
    lower: float = 0.0
    rungs: int = 0
    passed: int = 0
    reason: str | None = None
    failed: Floats | None = None


def climb(certifier: Certifier, learned: Floats, baseline: Floats, delta: float) -> Climb:
    """For a `learned` policy and a baseline that were both chosen without the holdout, and have one shape."""
    try:
        return _climb(certifier, learned, baseline, delta)
    except Undeclared as missing:
        return Climb(baseline, reason=str(missing))


def _climb(certifier: Certifier, learned: Floats, baseline: Floats, delta: float) -> Climb:
    if (test := certifier.gain_test()) is None:
        raise Undeclared("The log has too many counts to replay. Leave `safe` out, and read the verdict.")
    theirs = certifier.widened(baseline, test.declared)
    policies = {policy.tobytes(): policy for policy in _candidates(certifier, test.declared, learned, baseline)}
    aims = [(policy, test.aim(certifier.widened(policy, test.declared), theirs)) for policy in policies.values()]
    rungs = _rungs(certifier, baseline, aims)
    if not rungs:
        return Climb(baseline)

    least = min(rungs[0][1].mean / 50, rungs[0][1].se / 10)
    passed = []
    for policy, _ in rungs:
        bets = test.bets(certifier.widened(policy, test.declared), theirs)
        if not bets.rejects(np.array([least]), TESTING * delta)[0]:
            break
        passed.append(bets)
    if not passed:
        return Climb(baseline, rungs=len(rungs), failed=rungs[0][0])
    lower = max(least, passed[-1].lower((1 - TESTING) * delta / len(rungs)))
    return Climb(rungs[len(passed) - 1][0], lower, len(rungs), len(passed))


def _rungs(certifier: Certifier, baseline: Floats, aims: list[tuple[Floats, Aim]]) -> list[tuple[Floats, Aim]]:
    """From the likeliest to pass, those that the model expects to gain more than all before them."""
    assert certifier.model is not None
    start = certifier.study.problem.task.start
    rungs = []
    best = policy_values(certifier.model, baseline)[0] @ start
    for policy, aim in sorted(aims, key=lambda each: -each[1].growth()):
        value = policy_values(certifier.model, policy)[0] @ start
        if aim.mean > 0 and value > best + 1e-9 * aim.span:
            rungs.append((policy, aim))
            best = value
    return rungs


def _candidates(certifier: Certifier, declared: DeclaredTask, learned: Floats, baseline: Floats) -> Iterator[Floats]:
    problem = certifier.study.problem
    model = certifier.model
    assert model is not None
    values = np.zeros(len(declared.layout.states))
    by_step = step_values(model, baseline)
    values[declared.layout.states.find_all(problem.layout.states)] = by_step[len(by_step) // 2]
    variances = outcome_variances(Sample.of(declared, certifier.study.fitted_log), values)
    visits = problem.pooled_visits
    se = np.sqrt(variances[declared.layout.pairs_like(problem.layout)] / np.maximum(visits, 1))
    yield learned
    for hurdle in HURDLES:
        for least in np.unique(np.floor(np.array(SHARES) * problem.visits.sum())):
            yield _changed(model, problem.layout, baseline, visits >= least, hurdle * se + 1e-9 * declared.width)


def _changed(model: MDP, layout: Layout, baseline: Floats, eligible: Bools, hurdle: Floats) -> Floats:
    """Policy iteration that leaves the baseline only for the best eligible pair that beats it by the hurdle."""
    policy = baseline
    for _ in range(_SWEEPS):
        Q = advantages(model, step_values(model, policy))
        usual = np.array([sum_by(layout.state, step, len(layout.states)) for step in baseline * Q])
        ahead = Q - usual[:, layout.state]
        ahead = np.where(eligible & (ahead > hurdle), ahead, 0).reshape(baseline.shape)
        best = layout.best(ahead)[..., layout.state]
        improved = np.where(best > 0, choosing(layout.first_pairs(ahead == best), layout.n_pairs), baseline)
        if (improved == policy).all():
            break
        policy = improved
    return policy
