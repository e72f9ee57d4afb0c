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
from pbppl.study.design import Cost, Pairs
from pbppl.trials.planning import exposure_within, sample_size, shares_within, value_of_information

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
        budget = assessment.options.budget
        exposure = 1 if max_cost is None else exposure_within(self._design, max_cost, budget)
        self._shares = shares_within(self._design, exposure, budget)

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
        return list(self._design.warnings) if self._shares.draws else [stopped, *self._design.warnings]

    def table(self) -> pd.DataFrame:
        """The pairs that the trial tries and that could change the decision, the most worth trying first.

        The columns are `state`, or for measurements a `condition` on them; the `action`; its `probability` there, over
        all steps of a horizon; the `visits` that inform it; its `worth`, the gain in value that is expected from
        knowing it exactly; and the `reason`.
        """
        table, row = self._design.listing()
        count = np.maximum(np.bincount(row, minlength=len(table)), 1)
        recommended = (sum_by(row, self._pairs.policy, len(table)) / count >= 0.5).tolist()
        table.insert(2, "probability", sum_by(row, self._pairs.trial, len(table)) / count)
        table["worth"] = sum_by(row, value_of_information(self._pairs), len(table))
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
        rows = self._assessment.learned.rows(frame, step, columns, encoding)
        return self._design.assign(self._shares, generator(seed), rows)

    def episodes_needed(self, power: float = _POWER, gain: float | None = None) -> int | None:
        """How many episodes of this trial would show that the fit's present policy gains `gain` over the baseline.

        It is a power calculation for the trial's own rows, in episodes as long as the logged ones. It is `None` if
        there is no baseline, no gain to show, or no difference between the two that this trial could test.

        Args:
            power: The chance of a verdict of "better", if the gain is real.
            gain: The smallest gain worth finding, in the units of `fit.value`. The default is the fit's held-out
                estimate, if that is positive. With that default the answer is 0 if the verdict is "better" already.
        """
        power = checks.number(power, "power", "a number between 0 and 1", lambda chance: 0 < chance < 1)
        if gain is not None:
            gain = checks.number(gain, "gain", "a gain in value above 0, or None", lambda size: size > 0)
        if (improvement := self._assessment.improvement) is None:
            return None
        if gain is None and improvement.method != "posterior" and improvement.verdict.endswith("better"):
            return 0
        episodes = self._episodes(power, gain)
        return None if episodes is None else _roughly(episodes)

    @cached_property
    def _cost(self) -> Cost:
        return self._design.cost(self._shares)

    @cached_property
    def _pairs(self) -> Pairs:
        return self._design.pairs(self._shares)

    @cached_property
    def _estimated_gain(self) -> float | None:
        """The held-out gain, if the log can tell and it is positive. For a safe fit, that of the proposed policy."""
        assessment = self._assessment
        held_out = assessment.held_out
        if assessment.safe is not None and assessment.proposed is not None:
            held_out = assessment.of_fixed(assessment.proposed)
        gain = held_out.gain
        return gain.mean if gain is not None and gain.reason is None and gain.mean > 0 else None

    def _episodes(self, power: float, gain: float | None) -> float | None:
        if (gain := gain or self._estimated_gain) is None:
            return None
        return sample_size(self._pairs, self._assessment.learned.task, gain, self._assessment.options.delta, power)

    def _lines(self, power: float = _POWER, gain: float | None = None) -> list[tuple[str, str]]:
        length = self._length_text(power, gain)
        return [("Trial", self._shares_text()), ("Cost", self._cost_text()), ("Length", length)]

    def _shares_text(self) -> str:
        shares = self._shares
        drawing = f"{percent(shares.draws)} of the decisions take each action with the chance that it is the best"
        if shares.spared:
            drawing = f"to keep within the budget, {percent(shares.spared)} use the least. Otherwise {drawing}"
        if self._assessment.baseline is None:
            return f"{drawing}, and the rest follow the policy"
        return f"{drawing}, {percent(shares.policy)} follow the policy, and {percent(shares.baseline)} the baseline"

    def _cost_text(self) -> str:
        cost = self._cost
        against = "the policy, as there is no baseline" if self._assessment.baseline is None else "the baseline"
        mean, upper = amounts([abs(cost.mean), cost.upper], cost.upper - cost.mean)
        change = "an expected loss" if cost.mean >= 0 else "none on average, but an expected gain"
        words = f"{change} of {mean} in value against {against}"
        if cost.upper > 0:
            words += f"; a loss above {upper} is unlikely"
        return words if self._max_cost is None else f"{words} (max_cost is {self._max_cost:g})"

    def _length_text(self, power: float, gain: float | None) -> str:
        if self.episodes_needed(power, gain) == 0:
            return "the verdict is settled; a trial can only improve the policy further"
        if self._assessment.baseline is None:
            return "there is no baseline, and so no verdict to wait for"
        if gain is None and self._estimated_gain is None:
            return "the log points to no gain; for a length, state the `gain` that would be worth finding"
        if (episodes := self._episodes(power, gain)) is None:
            return "this trial can't tell the policy from the baseline"
        size = plural(_roughly(episodes * self._pairs.length), "decision")
        if episodes > 1 and self._pairs.length > 1.01:
            size = f"{plural(_roughly(episodes), 'episode')} ({size})"
        target = f"the estimated gain of {self._estimated_gain:.3g}" if gain is None else f"a gain of {gain:g}"
        return f"{size} would show {target}, if it is real ({percent(power)} power)"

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

    def _printout(self, power: float = _POWER, gain: float | None = None) -> str:
        lines = laid_out([*self._lines(power, gain), *(("Warning", warning) for warning in self.warnings)])
        if not (rows := self._rows()):
            return lines
        return f"{lines}\n\n{pd.DataFrame(rows).map(printable, most=70).to_string(index=False)}"

    def __repr__(self) -> str:
        return self._printout()


def _roughly(count: float) -> int:
    """A count rounded up to two digits, and at most 10¹⁸."""
    count = min(count, 1e18)
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / unit) * unit
