"""The changes to the baseline that `safe=True` tests, from the surest to the whole learned policy."""

from collections.abc import Iterator

import numpy as np

from pbppl.core.arrays import Bools, Floats, sum_by
from pbppl.tabular.guarantees.certifier import Certifier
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
_SWEEPS = 5


def candidates(certifier: Certifier, learned: Floats, baseline: Floats) -> list[tuple[Floats, float]]:
    """Distinct policies, each with the gain that the fitted part's model expects of it."""
    model = certifier.model
    assert model is not None
    start = certifier.fitted.task.start
    baseline = np.broadcast_to(baseline, learned.shape).copy()
    policies = {policy.tobytes(): policy for policy in _policies(certifier, learned, baseline)}
    usual = policy_values(model, baseline)[0] @ start
    return [(policy, float(policy_values(model, policy)[0] @ start - usual)) for policy in policies.values()]


def _policies(certifier: Certifier, learned: Floats, baseline: Floats) -> Iterator[Floats]:
    problem = certifier.fitted
    declared = certifier.declared(1)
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
