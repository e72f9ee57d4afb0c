"""A comparison's table in words."""

import math
from collections.abc import Mapping

import pandas as pd

from pbppl.evaluation.assessment import Assessment
from pbppl.evaluation.estimates import StudentT
from pbppl.labels import percent
from pbppl.results.formatting import rounded_down


def ranking_note(table: pd.DataFrame) -> str:
    """What the entries are ranked by."""
    if "cv_value" in table:
        return "By cross-validated value, since the evidence for Q-values can't be compared between entries."
    if table["weight"].notna().any():
        return "By evidence: how well each prior predicted the log. That says nothing of a policy's value by itself."
    return "By the objective of the chosen bound."


def _checked(estimate: StudentT | None) -> float:
    return math.nan if estimate is None or estimate.reason else estimate.mean


def ranking_rows(table: pd.DataFrame, entries: Mapping[str, Assessment]) -> list[dict[str, str]]:
    """The entries that have a fit, without the columns that none has."""
    fitted = table.loc[list(entries)].assign(
        gain=[_checked(entry.held_out and entry.held_out.gain) for entry in entries.values()],
        estimate=[_checked(entry.held_out and entry.held_out.value) for entry in entries.values()],
    )
    fitted.loc[[entry.guarantee.vacuous for entry in entries.values()], "guarantee"] = math.nan
    fitted = fitted.dropna(axis="columns", how="all")
    scale = fitted["value"].abs().max() or 1
    decimals = max(0, 3 - math.floor(math.log10(scale)))
    columns = {
        "gain": ("Gain", lambda x: f"{x:,.{decimals}f}"),
        "estimate": ("Value", lambda x: f"{x:,.{decimals}f}"),
        "cv_value": ("CV value", lambda x: f"{x:,.{decimals}f}"),
        "objective": ("Objective", lambda x: f"{x:,.1f}" if abs(x) >= 10 else f"{x:.3f}"),
        "behind": ("Behind", lambda x: f"{x:,.1f}" if x >= 1 or x == 0 else f"{x:.3f}"),
        "weight": ("Weight", lambda x: percent(max(x, 1e-9))),
        "trust": ("Trust", "{:.2f}".format),
        "kl": ("KL", "{:,.1f}".format),
        "predictive": ("Predictive", "{:.3f}".format),
        "value": ("Belief", lambda x: f"{x:,.{decimals}f}"),
        "guarantee": ("Guarantee", lambda x: rounded_down(x, 10.0 ** (1 - decimals))),
        "agreement": ("Agrees", percent),
    }
    return [
        {"Prior": name}
        | {
            title: "" if math.isnan(row[key]) else show(row[key])
            for key, (title, show) in columns.items()
            if key in row
        }
        for name, row in fitted.iterrows()
    ]
