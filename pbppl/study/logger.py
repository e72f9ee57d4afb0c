"""Checking what is said of the policy that made a log, a `logger` or a column of propensities, against the log."""

import numpy as np
from scipy.special import gammainc, gammaincc

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.errors import PolicyError
from pbppl.core.labels import percent
from pbppl.data import Log
from pbppl.study.answers import Check
from pbppl.study.clusters import Clusters
from pbppl.study.statistics import LEVEL, bunching, strata

_NAME = "The actions had the chances that are stated"
_IGNORED = "So the estimates go by the log alone, and there is no guarantee."


def refuse_impossible(log: Log, chance: Floats) -> None:
    """Raise if a logger gives a logged action the (N,) `chance` 0."""
    if (bad := chance == 0).any():
        first = int(bad.argmax())
        raise PolicyError(
            f"{log.place(first)} takes action {log.actions[log.action[first]]!r}, to which the logger gives "
            f"probability 0 there ({log.weights[bad].sum():,} like it in all). Give the policy that really made the "
            "log, or leave `logger` out."
        )


def check_logger(log: Log, clusters: Clusters, table: Floats, row: Ints, action: Ints) -> Check:
    """Compare a logger with the log's propensities, and with how often each action was taken.

    Args:
        table: (R, A) the logger's chances in some rows.
        row, action: (N,) each record's places in that table.
    """
    mend = f"{_IGNORED} Correct the logger, or leave it out."
    own = table[row, action]
    if log.propensity is not None and (bad := (np.abs(own / log.propensity - 1) > 0.02) & (own > 0)).any():
        first = int(bad.argmax())
        finding = (
            f"The logger gives {log.place(first)} the probability {own[first]:g}, but its propensity is "
            f"{log.propensity[first]:g} ({bad.sum():,} like it in all)."
        )
        return Check(_NAME, 0.0, f"{finding} {mend}")
    if log.fixed_sizes or log.unseen is not None:
        return Check(_NAME, None)
    record = np.repeat(np.arange(len(row)), log.weights * (own > 0))
    units = clusters.for_tests[record] if log.count is None else np.arange(len(record))
    p_values = []
    for each in range(table.shape[1]):
        chance = table[row[record], each].astype(float)
        # A logger may be right on average, and wrong both where it favours the action and where it does not.
        groupings = [1 * (chance > chance.mean()), 2 * strata(log)[record] + (chance > chance.mean())]
        p_values.append(bunching(groupings, [(action[record] == each) - chance], units))
    p = min(min(p_values) * len(p_values), 1)
    if p >= LEVEL:
        return Check(_NAME, p)
    each = int(np.argmin(p_values))
    group = strata(log)[record]
    excess = sum_by(group, (action[record] == each) - table[row[record], each], 0)
    worst = int((np.abs(excess) / np.sqrt(np.maximum(np.bincount(group), 1))).argmax())
    where = f", most at state {log.states[worst]!r}" if log.features is None else ""
    return Check(_NAME, p, f"The log's frequencies disagree with the logger{where}. {mend}")


def check_propensities(log: Log, clusters: Clusters) -> Check:
    """Weighted by 1/propensity, each action's rows should stand for all rows of a group, and for no more.

    They stand for fewer if the logger sometimes ruled the action out. So a shortfall counts only in a group where each
    action has one propensity throughout.
    """
    log = log.with_unseen()
    assert log.propensity is not None
    known = ~np.isnan(log.propensity)
    propensity = log.propensity[known]
    action = log.action[known]
    shape = int(strata(log).max()) + 1, len(log.actions)
    groupings = [(strata(log)[known], shape[0], True), (0 * action, 1, False)]
    if len(log.actions) == 2:  # Both chances are then stated. This shows a column that holds one action's throughout.
        groupings.append(((np.where(action, propensity, 1 - propensity) * 4 + 0.5).astype(int), 5, False))
    # Rows of one cluster may share one draw of the action.
    size = len(clusters.label) / len(np.unique(clusters.label)) if clusters.kind == "clusters" else 1

    worst = 1.0, ""
    for group, count, is_stratum in groupings:
        cell = group.astype(np.int64) * shape[1] + action
        taken, total, squares = (sum_by(cell, propensity**-k, count * shape[1]).reshape(count, -1) for k in range(3))
        rows = taken.sum(axis=1, keepdims=True)
        # The total is about `unit` times a Poisson count, which varies more than the real one.
        unit = size * np.where(taken > 0, squares / np.maximum(total, 1), 1)
        p = np.where(taken > 0, gammainc(np.maximum(total / unit, 1), rows / unit), 1)
        constant = is_stratum & np.isclose(total**2, taken * squares, rtol=1e-4).all(axis=1, keepdims=True)
        p = np.minimum(p, np.where(constant & (taken >= 5), gammaincc(taken / size + 1, rows / unit), 1))
        adjusted = float(p.min() * 2 * np.count_nonzero(rows) * shape[1])
        if adjusted < worst[0]:
            g, a = np.unravel_index(p.argmin(), p.shape)
            where = f" in state {log.states[g]!r}" if is_stratum and log.features is None else ""
            finding = (
                f"action {log.actions[a]!r}{where}: it was taken in {percent(float(taken[g, a] / rows[g, 0]))} of "
                f"{rows[g, 0]:,.0f} like decisions, and its propensities say about {percent(taken[g, a] / total[g, a])}"
            )
            worst = adjusted, finding
    if worst[0] >= LEVEL:
        return Check(_NAME, worst[0])
    mend = "Give each row the chance of the action that it took, or leave the column out."
    finding = f"The propensities disagree with the log's frequencies, most for {worst[1]}."
    return Check(_NAME, worst[0], f"{finding} {_IGNORED} {mend}")
