"""Which changes to the baseline a safe fit kept, and which it left for more data."""

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import plural


def changes(assessment: Assessment) -> tuple[Ints, Ints]:
    """(H, S) the pairs that replace the baseline, and the learned policy's where none does; else −1."""
    assert assessment.baseline is not None
    layout = assessment.problem.layout
    baseline = assessment.baseline.policy

    def departs(policy: Floats) -> Floats:
        return np.atleast_2d(layout.best(np.abs(policy - baseline)))

    kept = departs(assessment.policy) > 1e-9
    left = (departs(assessment.bold) > 1e-9) & ~kept
    return np.where(kept, assessment.likeliest, -1), np.where(left, assessment.learned.pairs, -1)


def count_changes(assessment: Assessment) -> tuple[int, int]:
    """In how many states a change was kept, and in how many one was left, at any step."""
    kept, left = (int((pairs >= 0).any(axis=0).sum()) for pairs in changes(assessment))
    return kept, left


def safe_text(assessment: Assessment) -> str:
    """What `safe=True` made of the learned policy."""
    climb = assessment.climb
    assert climb is not None
    kept, left = count_changes(assessment)
    if climb.reason is not None:
        return f"the baseline is kept, as no change can be tested. {climb.reason}"
    if not (kept or left):
        return "the baseline is kept, as the model would change nothing"
    waiting = f"changes in {plural(left, 'state')} are left for more data" if left else "none is left for more data"
    if not climb.rungs:
        return f"the baseline is kept, as the log is too thin to test any change; {waiting}"
    if not climb.passed:
        return f"the baseline is kept, as the holdout could not guarantee even the safest change; {waiting}"
    tested = f"{climb.passed} of {plural(climb.rungs, 'ever bolder candidate')} passed on the holdout"
    return f"changes in {plural(kept, 'state')} are kept, and {waiting} ({tested})"
