"""`Trial`: what `Fit.explore` returns."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core import checks
from pbppl.core.arrays import Floats, sum_by
from pbppl.core.formatting import amounts, laid_out, printable
from pbppl.core.labels import percent, plural, text
from pbppl.study.acting import FIRST_STEP, generator
from pbppl.study.design import Cost
from pbppl.study.outlook import Outlook

_POWER = 0.8
#: The printout and the report list this many pairs.
_SHOWN = 5
#: Why a pair is worth trying, by whether the policy takes it and by what its value rests on.
_REASONS = {
    (True, "data"): "recommended, but may be worse than it looks",
    (True, "prior"): "recommended on the prior alone",
    (True, "none"): "recommended, but never tried",
    (False, "data"): "may beat the recommended action",
    (False, "prior"): "passed over on the prior alone",
    (False, "none"): "never tried",
}


class Trial:
    """A randomised policy for the next period, which tries what could change the decision. Print it for a summary.

    Example:
        >>> import pbppl
        >>> chain = pbppl.domains.chain()
        >>> trial = pbppl.select(chain.sample(steps=200), chain.task, draws=40).explore()
        >>> trial.policy.shape, list(trial.assign(pd.DataFrame({"state": [0, 3]})))
        ((10, 3), ['action', 'propensity'])
    """

    def __init__(self, assessment: Assessment, max_cost: float | None) -> None:
        if max_cost is not None:
            max_cost = checks.number(max_cost, "max_cost", "a loss of value of at least 0, or None", lambda c: c >= 0)
        self._assessment = assessment
        self._design = assessment.learned.design()
        self._max_cost = max_cost
        self._shares = self._design.shares(max_cost)

    @property
    def policy(self) -> Floats:
        """(S, A) the chance of each action, 0 in terminal states; (H, S, A) with a horizon above 1."""
        return self._design.table(self._shares)

    @property
    def cost(self) -> float:
        """The expected loss of value against the baseline while it runs, in the units of `fit.value`.

        It is negative if the trial is expected to beat the baseline. With no baseline, it is against the fit's policy.
        """
        return self._cost.mean + 0.0  # Never −0.

    @property
    def warnings(self) -> list[str]:
        """What to know before running it. Each names its mend."""
        stopped = "No trial fits within max_cost, so this is the baseline and tries nothing new. Raise max_cost."
        return [*[stopped] * (not self._shares.draws), *self._design.warnings]

    def table(self) -> pd.DataFrame:
        """The pairs that the trial tries and that could change the decision, the most worth trying first.

        The columns are `state`, or for measurements a `condition` on them; the `action`; its `probability` there, over
        all steps of a horizon; the `visits` that inform it; its `worth`, the gain in value that is expected from
        knowing it exactly; and the `reason`.
        """
        outlook = self._outlook
        table, row = self._design.options(outlook)

        def by_row(values: Floats) -> Floats:
            return sum_by(row, values, len(table))

        pairs = np.maximum(by_row(np.ones(len(row))), 1)
        recommended = (by_row(outlook.policy) / pairs >= 0.5).tolist()
        table.insert(2, "probability", by_row(outlook.trial) / pairs)
        table["worth"] = by_row(outlook.worth)
        table["reason"] = [_REASONS[case] for case in zip(recommended, table.pop("basis"), strict=True)]
        table = table[(table["worth"] > 0) & (table["probability"] > 0)]
        return table.sort_values("worth", ascending=False, kind="stable", ignore_index=True)

    def assign(
        self,
        frame: Any,
        seed: int | None = None,
        *,
        step: int | str = FIRST_STEP,
        columns: str | Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """The columns `action` and `propensity` for today's rows, with the frame's index. Log both.

        Both are missing for a terminal state, and for one that the task does not know.

        Args:
            frame, step, columns, encoding: As for `Fit.act`.
            seed: Leave it out, and each call draws afresh. A seed that is used twice gives the same rows the same
                luck, and so makes the propensities false.
        """
        return self._design.assign(self._shares, generator(seed), frame, step, columns, encoding)

    def episodes_needed(self, power: float = _POWER) -> int | None:
        """About how many episodes of this trial would give a verdict of "better", with the chance `power`.

        It is rough. It supposes that the gain which the model expects is real, that episodes are as long as the logged
        ones, and that the joined log is fitted as this one was. It is 0 if the verdict is "better" already, and `None`
        if no gain is expected or there is no baseline.
        """
        episodes = self._episodes(power)
        return None if episodes is None else _roughly(episodes)

    @cached_property
    def _cost(self) -> Cost:
        return self._design.cost(self._shares)

    @cached_property
    def _outlook(self) -> Outlook:
        return self._design.outlook(self._shares)

    def _episodes(self, power: float) -> float | None:
        power = checks.number(power, "power", "a number between 0 and 1", lambda chance: 0 < chance < 1)
        assessment = self._assessment
        if assessment.improvement is None:
            return None
        if assessment.improvement.method != "posterior" and assessment.improvement.verdict.endswith("better"):
            return 0.0
        gain = assessment.held_out.gain
        delta = assessment.options.delta / assessment.rivals
        return self._outlook.episodes_needed(None if gain is None or gain.reason else gain, delta, power)

    def _lines(self, power: float = _POWER) -> list[tuple[str, str]]:
        return [("Trial", self._shares_text()), ("Cost", self._cost_text()), ("Length", self._length_text(power))]

    def _shares_text(self) -> str:
        shares = self._shares
        drawing = f"{percent(shares.draws)} of the decisions take each action with the chance that it is the best"
        if self._assessment.baseline is None:
            return f"{drawing}, and the rest follow the policy"
        return f"{drawing}, {percent(shares.policy)} follow the policy, and {percent(shares.baseline)} the baseline"

    def _cost_text(self) -> str:
        cost = self._cost
        against = "the policy, as there is no baseline" if self._assessment.baseline is None else "the baseline"
        mean, upper = amounts([abs(cost.mean), cost.upper], 2 * cost.sd)
        change = "an expected loss" if cost.mean >= 0 else "none on average, but an expected gain"
        expected = f"{change} of {mean} in value against {against}"
        worst = f"; a loss above {upper} is unlikely" * (cost.upper > 0)
        cap = "" if self._max_cost is None else f" (max_cost is {self._max_cost:g})"
        return expected + worst + cap

    def _length_text(self, power: float) -> str:
        episodes = self._episodes(power)
        if self._assessment.baseline is None:
            return "there is no baseline, and so no verdict to wait for"
        if episodes is None:
            return "no gain is expected that a trial like this could show"
        if not episodes:
            return "the verdict is settled; a trial can only improve the policy further"
        steps = _roughly(episodes * self._outlook.length)
        size = plural(steps, "more decision")
        if episodes > 1 and self._outlook.length > 1.01:
            size = f"{plural(_roughly(episodes), 'more episode')} ({plural(steps, 'decision')})"
        return f"if the gain that the model expects is real, roughly {size} would show it ({percent(power)} power)"

    def _rows(self) -> list[dict[str, str]]:
        """The start of the table, as people read it."""
        table = self.table()[:_SHOWN]
        worths = amounts(table["worth"].tolist(), table["worth"].max())
        return [
            {
                str(table.columns[0]).capitalize(): text(where),
                "Action": text(action),
                "Chance": percent(probability),
                "Visits": f"{visits:,}",
                "Worth": worth,
                "Why": reason,
            }
            for (where, action, probability, visits, _, reason), worth in zip(table.to_numpy(), worths, strict=True)
        ]

    def _printout(self, power: float) -> str:
        lines = laid_out([*self._lines(power), *(("Warning", warning) for warning in self.warnings)])
        if not (rows := self._rows()):
            return lines
        return f"{lines}\n\n{pd.DataFrame(rows).map(printable, most=70).to_string(index=False)}"

    def __repr__(self) -> str:
        return self._printout(_POWER)


def _roughly(count: float) -> int:
    """Rounded up to two digits."""
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / unit) * unit
