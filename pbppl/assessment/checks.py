"""Tests of the log itself, for the assumptions of the guarantees that a log can contradict."""

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import percent, plural, text
from pbppl.study.answers import Check
from pbppl.study.scores import Scorer
from pbppl.study.space import Space, StepOutcomes
from pbppl.study.statistics import LEVEL, bunching, cells, centred, independence, periods, previous

DRIFT = "No drift in the outcomes"


def check_log(space: Space, scorer: Scorer) -> tuple[Check, ...]:
    """The stated chances, drift, and dependence on the past or on the step. Counts have no order to test."""
    study = space.study
    log = study.log
    checks = [space.chances_check] if space.chances_check else []
    if log.episode is None:
        return tuple(checks)
    outcomes, past, cell_name = space.outcomes(scorer)

    def check(name: str, test: tuple[float | None, int | None], finding: str, mend: str) -> Check:
        p, cell = test
        if p is None or p >= LEVEL:
            return Check(name, p)
        evidence = f"p = {p:.0e}" if p > 1e-12 else "p < 1e-12"
        evidence += "" if cell is None else f", most at {cell_name(cell)}"
        return Check(name, p, f"{finding} ({evidence}), so there is no guarantee. {mend}")

    if (time := study.time_of(log)) is not None:
        tests: list[tuple[float | None, int | None]] = [(_drift(scorer, time), None)]
        if study.clusters.kind != "clusters":  # This test takes the steps to be independent.
            tests.append(_dependence(outcomes[:1], 1 * (time > np.median(time))))
        mend = (
            "The estimates are for the log's period as a whole. Fit its recent part, or add what changed to the state."
        )
        checks.append(check(DRIFT, _least(tests), "Outcomes change along the log", mend))
    if space.task.horizon == 1:
        return tuple(checks)
    name = f"the previous {space.past_name}"
    test = _dependence(outcomes[:1], previous(past, log))
    mend = "Add the missing history or trait to the state."
    checks.append(check(f"No dependence on {name}", test, f"Outcomes depend on {name} too", mend))
    if space.task.horizon is not None:
        test = _dependence(outcomes, log.step)
        checks.append(
            check("No dependence on the step", test, "Outcomes depend on the step too", "Add it to the state.")
        )
    return tuple(checks)


def _dependence(outcomes: list[StepOutcomes], cause: Ints) -> tuple[float | None, int | None]:
    """Whether outcomes depend on an (N,) cause within their cells. A cause of −1 is unknown."""
    tests: list[tuple[float | None, int | None]] = []
    for record, cell, outcome in outcomes:
        known = cause[record] >= 0
        tests.append(independence(cell[known], cause[record][known], outcome[known]))
    return _least(tests)


def _least(tests: list[tuple[float | None, int | None]]) -> tuple[float | None, int | None]:
    """The test with the least p-value, which pays for the number of tests."""
    done = [(p, cell) for p, cell in tests if p is not None]
    if not done:
        return None, None
    p, cell = min(done, key=lambda test: test[0])
    return min(p * len(done), 1), cell


def _drift(scorer: Scorer, time: Floats) -> float | None:
    """Whether the residuals move with time at any scale, as a season would make them."""
    folds = scorer.folds
    judging = np.flatnonzero(folds.judging)
    if scorer.too_thin or not (groupings := periods(time[judging])):
        return None
    residual = scorer.residual[judging]
    cell = cells(folds.log)
    cluster = pd.factorize(folds.clusters.label[judging])[0]
    return bunching(groupings, [centred(residual, cell[judging])], cluster)


def missing_outcomes(space: Space) -> list[str]:
    """A warning, if some steps have no outcome."""
    log = space.study.log
    if log.unseen is None:
        return []
    missing = np.bincount(log.unseen.action, minlength=len(log.actions))
    shares = missing / np.maximum(missing + np.bincount(log.action, minlength=len(log.actions)), 1)
    most, least = (f"{percent(shares[a])} after {text(log.actions[a])}" for a in (shares.argmax(), shares.argmin()))
    what, mend = "reward", "If a missing reward means something, such as no sale, fill it in."
    if log.only_dropouts:
        what, mend = "next state", "If those episodes ended there, mark them as `terminated`."
    return [
        f"The {what} is missing for {plural(int(missing.sum()), 'step')}: from {least} to {most}. Like steps stand in "
        f"for those, and the gain's interval allows for the worst that one action's extra losses could hide. {mend}"
    ]
