"""`safe=True`: ever larger changes to the baseline, tested in turn on the holdout."""

import numpy as np

from pbppl.assessment.guarantees import Guarantees
from pbppl.bounds.betting import Aim
from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError
from pbppl.data.task import for_each_action
from pbppl.study.answers import Baseline, SafeChoice
from pbppl.study.options import Options
from pbppl.study.space import NoGuarantee, Space

#: The share of δ at which each candidate is tested. The rest buys the returned one's own bound.
TESTING = 0.8


def refuse_baseline_over_budget(space: Space, options: Options, baseline: Baseline | None) -> None:
    """A safe fit may return its baseline, so that must keep within the budget too."""
    if not (options.safe and options.budget and baseline):
        return
    uses = for_each_action(options.budget.uses, space.actions)
    log = space.study.log
    used = float(np.average(uses[space.places(log)[1]], weights=log.weights))
    if baseline.policy is not None:
        used = space.logged_use(baseline.policy, uses, np.arange(len(log.state)))
    if used > options.budget.limit * (1 + 1e-6):
        raise OptionError(
            f"safe=True may keep the baseline, which uses {used:.3g} for each decision, past the budget's limit of "
            f"{options.budget.limit:g}. Give a baseline within it, or pass holdout=0.5 in place of `safe`."
        )


def safe_choice(guarantees: Guarantees, baseline: Baseline, delta: float) -> SafeChoice:
    """The last candidate that passes, before the first that fails. Testing in a fixed order costs no more δ."""
    try:
        return _tested(guarantees, baseline, delta)
    except NoGuarantee as reason:
        return SafeChoice(baseline.policy, reason=str(reason))


def _tested(guarantees: Guarantees, baseline: Baseline, delta: float) -> SafeChoice:
    orders = guarantees.orders(baseline)
    candidates = guarantees.space.candidates(guarantees.learned, baseline.policy)
    lined_up = _lined_up([(policy, gain, orders[0].aim(policy, baseline.policy)) for policy, gain in candidates])
    if not lined_up:
        return SafeChoice(baseline.policy)

    least = min(lined_up[0][1].mean / 50, lined_up[0][1].se / 10)
    passed = []
    for policy, _ in lined_up:
        bets = [order.bets(policy, baseline.policy) for order in orders]
        if not all(each.rejects(np.array([least]), TESTING * delta)[0] for each in bets):
            break
        passed.append(bets)
    if not passed:
        return SafeChoice(baseline.policy, candidates=len(lined_up))
    lower = min(each.lower((1 - TESTING) * delta / len(lined_up)) for each in passed[-1])
    return SafeChoice(lined_up[len(passed) - 1][0], max(least, lower), len(lined_up), len(passed))


def _lined_up(candidates: list[tuple[Floats, float, Aim]]) -> list[tuple[Floats, Aim]]:
    """From the likeliest to pass, those that are expected to gain more than all before them."""
    lined_up = []
    best = 0.0
    for policy, gain, aim in sorted(candidates, key=lambda each: -each[2].growth()):
        if aim.mean > 0 and gain > best + 1e-9 * aim.span:
            lined_up.append((policy, aim))
            best = gain
    return lined_up
