"""A comparison's table in words."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import StudentT
from pbppl.core.formatting import amounts, printable, rounded_down
from pbppl.core.labels import listing, percent

#: Two entries are told apart if they differ by more than this many standard errors.
STANDARD_ERRORS = 2
#: Evidence must also differ by more than this many nats, as priors that are nearly alike have a tiny standard error.
_LEAST_NATS = 1.0


def comparable(entries: Mapping[str, Assessment]) -> list[str]:
    """The largest group of entries that predict the same parts of the log, so that evidence can rank them."""
    groups: dict[Hashable, list[str]] = {}
    for name, entry in entries.items():
        if (predicted := entry.learned.evidence_of) is not None:
            groups.setdefault(predicted, []).append(name)
    return max(groups.values(), key=len, default=[])


def ranking_note(table: pd.DataFrame) -> str:
    """What the entries are ranked by, and which can't be told apart."""
    by = "By the objective of the chosen bound."
    if table["weight"].notna().any():
        by = "By evidence: how well each prior predicted the log. That says nothing of a policy's value by itself."
    without_evidence = table["behind"][table["error"] == ""].isna()
    if without_evidence.all() and np.isfinite(table["objective"].iloc[0]):
        by = "By held-out value, since the evidence for Q-values can't be compared between entries."
    elif without_evidence.any() and not without_evidence.all():
        by += (
            " An entry that predicts its own Q-values, or other columns, has none that compares. It leads only if "
            "its held-out value beats their winner's by two standard errors."
        )
    ties = []
    if close := _close(table.dropna(subset="behind"), "behind", _LEAST_NATS * table["weight"].notna().any()):
        ties.append(f"The evidence can't tell {close}.")
    if close := _close(table, "value_behind"):
        ties.append(f"In held-out value the log can't tell {close}.")
    return " ".join([by, *ties])


def _close(table: pd.DataFrame, column: str, least: float = 0.0) -> str:
    """The entries that are within the margin of the first, in words; or nothing."""
    rest = table.iloc[1:].dropna(subset=f"{column}_se")
    margin = (STANDARD_ERRORS * rest[f"{column}_se"]).clip(lower=least)
    close = rest.index[~(rest[column].abs() > margin)]
    if close.empty:
        return ""
    return f"{listing(repr(printable(name)) for name in close)} from {printable(table.index[0])!r}"


def _with_error(difference: float, se: float) -> str:
    if math.isnan(difference):
        return ""
    if not (0 < se < math.inf and math.isfinite(difference)):
        return amounts([difference], abs(difference) / 10)[0]
    return " ± ".join(amounts([difference, se], se))


def _checked(estimate: StudentT | None) -> float:
    return math.nan if estimate is None or estimate.reason else estimate.mean


def ranking_rows(table: pd.DataFrame, entries: Mapping[str, Assessment]) -> list[dict[str, str]]:
    """The entries that have a fit, without the columns that none has."""
    fitted = table.loc[list(entries)].assign(gain=[_checked(entry.held_out.gain) for entry in entries.values()])
    fitted.loc[[entry.guarantee.vacuous for entry in entries.values()], "guarantee"] = math.nan
    fitted = fitted.dropna(axis="columns", how="all")
    for key in {"behind", "value_behind"}.intersection(fitted):
        errors = fitted.get(f"{key}_se", 0 * fitted[key])
        fitted[key] = [_with_error(*each) for each in zip(fitted[key], errors, strict=True)]
    scale = fitted["belief"].abs().max() or 1
    decimals = max(0, 3 - math.floor(math.log10(scale)))
    columns = {
        "gain": ("Gain", lambda x: f"{x:,.{decimals}f}"),
        "value": ("Value", lambda x: f"{x:,.{decimals}f}"),
        "value_behind": ("Value behind", str),
        "objective": ("Objective", lambda x: f"{x:,.1f}" if abs(x) >= 10 else f"{x:.3f}"),
        "behind": ("Behind", str),
        "weight": ("Weight", lambda x: percent(max(x, 1e-9))),
        "trust": ("Trust", "{:.2f}".format),
        "kl": ("KL", "{:,.1f}".format),
        "predictive": ("Predictive", "{:.3f}".format),
        "belief": ("Belief", lambda x: f"{x:,.{decimals}f}"),
        "guarantee": ("Guarantee", lambda x: rounded_down(x, 10.0 ** (1 - decimals))),
        "agreement": ("Agrees", percent),
    }
    return [
        {"Prior": name}
        | {title: "" if pd.isna(row[key]) else show(row[key]) for key, (title, show) in columns.items() if key in row}
        for name, row in fitted.iterrows()
    ]
