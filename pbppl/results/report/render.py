"""Filling in the templates, which escape everything."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core.formatting import amounts, rounded_down
from pbppl.core.labels import percent, text
from pbppl.results.budget import plot_curve
from pbppl.results.forest import forest, forest_height
from pbppl.results.parameters import Parameters
from pbppl.results.ranking import ranking_note, ranking_rows
from pbppl.results.rules import Rules
from pbppl.results.summary import sections
from pbppl.results.wording import hidden_cause_text, interval_text
from pbppl.study.answers import Estimate, Improvement, width
from pbppl.study.learned import Learned, Section
from pbppl.trials.trial import Trial

_MEANINGS = {
    "guaranteed better": "The log shows that the recommended policy beats the baseline, even if the prior is wrong.",
    "probably better": "Records that did not choose the recommended policy indicate that it beats the baseline. "
    "That is an estimate, and the log is not enough for a guarantee.",
    "not shown": "The log does not show that the recommended policy beats the baseline.",
    "worse": "The log points to the recommended policy doing worse than the baseline. Keep the baseline.",
}


def _template(name: str) -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("pbppl.results.report", "templates")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True).get_template(name)


def _ranking(entries: Mapping[str, Assessment], table: pd.DataFrame | None) -> dict[str, Any] | None:
    if table is None:
        return None
    failures = [(name, error) for name, error in table["error"].items() if error]
    return {"rows": ranking_rows(table, entries), "note": ranking_note(table), "failures": failures}


def _kind_of(error: str) -> str:
    """An error without its message, which may quote a row or a path."""
    kind = re.search(r"\b[A-Z]\w*Error\b", error or "")
    return error and f"{f'It raised {kind[0]}. ' if kind else ''}The comparison's printout says why."


def snippet(
    entries: Mapping[str, Assessment], table: pd.DataFrame | None, lines: list[tuple[str, str]], warned: list[str]
) -> str:
    """The printout, for a notebook."""
    lines = [*lines, *(("Warning", warning) for warning in warned)]
    return str(_template("snippet.html").render(lines=lines, ranking=_ranking(entries, table)))


def page(entries: Mapping[str, Assessment], table: pd.DataFrame | None, subject: str) -> bytes:
    """The report on the first entry. With a `table`, the others are its rivals."""
    name, best = next(iter(entries.items()))
    learned = best.learned
    gain = best.improvement
    trial = Trial(best, None)
    lines = {title: learned.withheld(line) if title in ("Policy", "Task") else line for title, line in sections(best)}
    parameters = {
        name: Parameters(entry.learned.site_draws.shared(), entry.options.delta) for name, entry in entries.items()
    }
    misfits = {name: entry.learned.misfit() for name, entry in entries.items()}
    html = _template("report.html").render(
        subject=subject,
        verdict=gain.verdict if gain else None,
        conditional=bool(gain and gain.verdict.endswith("better") and hidden_cause_text(gain)),
        meaning=_meaning(best),
        cards=_cards(best),
        discounted=learned.task.gamma != 1,
        winner=None if table is None else name,
        lines=lines,
        warnings=[learned.withheld(warning, quoted=True) for warning in best.warnings],
        sections=[*learned.sections(lines), *_rules(best)],
        trial_lines=trial._lines(),
        trial_rows=[row | {key: learned.withheld(row[key]) for key in row if key == "State"} for row in trial._rows()],
        plain_assumptions=_assumptions(best),
        ranking=_ranking(entries, None if table is None else table.assign(error=table["error"].map(_kind_of))),
        budget=None if best.budget_curve is None else _picture(partial(plot_curve, best)),
        forest=_picture(partial(forest, entries), forest_height(len(entries) + 1)),
        figures=[(title, _picture(draw)) for title, draw in learned.figures()],
        parameters=[
            (name, each.rows(), each.size, _picture(each.plot, each.height))
            for name, each in parameters.items()
            if each.size
        ],
        equations=[(name, rows) for name, entry in entries.items() if (rows := entry.learned.equations())],
        priors=[(name, misfit[0], _picture(misfit[1])) for name, misfit in misfits.items() if misfit],
        checks=[_check_row(check.name, check.p_value, check.warning) for check in best.checks],
        samplers=[_sampler_row(name, entry.learned) for name, entry in entries.items()],
        level=f"{100 * (1 - best.options.delta):g}%",
        guarantee=best.guarantee,
        provenance=best.provenance,
    )
    return str(html).encode(errors="backslashreplace")


def _rules(assessment: Assessment) -> list[Section]:
    """Rules that mimic the policy, if it can have any."""
    if "rules" in assessment.learned.lacks or (assessment.safe is not None and not assessment.safe.passed):
        return []
    rules = Rules.of(assessment, 3)
    rows = [
        {"If": condition, "Recommended": text(action), "Logged rows": percent(share)}
        for condition, action, share in rules.table().itertuples(index=False)
    ]
    words = "These rules mimic the policy, and can be followed by hand. Below them is how they would do in its place."
    return [Section("Rules to follow by hand", words, rows, rules.lines())]


def _meaning(assessment: Assessment) -> str:
    gain = assessment.improvement
    if gain is None:
        return "There is no baseline to compare the recommended policy with."
    if assessment.safe and not assessment.safe.passed:
        return "The log can't guarantee that any change beats the baseline, so the baseline is recommended."
    if gain.method == "posterior" and gain.verdict != "guaranteed better":
        return "This verdict is the model's own belief, and was never checked on held-out data."
    assumed = hidden_cause_text(gain)
    return f"{_MEANINGS[gain.verdict]} This assumes that {assumed}." if assumed else _MEANINGS[gain.verdict]


def _assumptions(assessment: Assessment) -> list[str]:
    """What the estimates take for granted, in plain words."""
    found = []
    if assessment.space.task.horizon != 1:
        found.append("The recorded state holds everything that matters for what happens next.")
    if assessment.space.balance.chances_known:
        found.append("Each logged action was drawn at random, with the chance that is stated for it.")
    else:
        found.append(
            "No hidden confounding: past decisions did not rest on unrecorded information that also affected the "
            "outcome. The log can't reveal this, so ask those who made the decisions."
        )
    return [
        *found,
        "The system works now as it did while the log was kept.",
        "No records were left out because of how they turned out.",
        "The rewards capture what you care about.",
    ]


def _cards(assessment: Assessment) -> list[tuple[str, str, str]]:
    """The headline numbers: a title, the number and a remark."""
    gain = assessment.improvement
    guarantee = assessment.guarantee
    delta = assessment.options.delta
    estimates = {"Gain": gain, "Value": assessment.value}
    cards = [_card(title, estimate, delta) for title, estimate in estimates.items() if estimate]
    remark = f"With {100 * (1 - delta):g}% confidence, even if the prior is wrong"
    if gain is not None and gain.lower is not None and gain.verdict == "guaranteed better":
        return [*cards, ("Guaranteed gain", f"≥ {rounded_down(gain.lower, width(gain))}", remark)]
    if gain is not None and gain.needed is not None:
        cards.append(("To show that gain", f"{gain.needed:,}", "Rows like these would, four times in five"))
    if guarantee.lower is None or guarantee.vacuous:
        why = guarantee.reason or "This log gives none"
        return [*cards, ("Guaranteed value", "None", why)]
    return [*cards, ("Guaranteed value", f"≥ {rounded_down(guarantee.lower, width(assessment.value))}", remark)]


def _card(title: str, estimate: Estimate | Improvement, delta: float) -> tuple[str, str, str]:
    """The interval stands out, since the estimate alone would look surer than it is."""
    mean, remark = interval_text(estimate, delta)
    if estimate.reason is not None or not width(estimate):
        return title, mean, remark
    ends = " to ".join(amounts(estimate.interval, width(estimate)))
    return title, ends, f"{100 * (1 - delta):g}% interval. The best guess is {mean}"


def _check_row(name: str, p_value: float | None, warning: str | None) -> dict[str, str]:
    result = "Too few repeats to test" if p_value is None else "Failed" if warning else "Passed"
    return {"Check": name, "Result": result, "p-value": "" if p_value is None else f"{p_value:.2g}"}


def _sampler_row(name: str, learned: Learned) -> dict[str, str]:
    return {
        "Fit": name,
        "Engine": learned.engine.replace("nuts", "NUTS").replace("svi", "SVI"),
        "Draws": f"{np.asarray(learned.believed_value.draws).size:,}",
        "Error of the KL, in nats": f"{learned.kl_se:.2g}",
        "Warnings from fitting": learned.withheld(" ".join(learned.fitting_warnings), quoted=True)
        or ("None; the sampler's checks passed" if learned.engine.endswith(("nuts", "svi")) else "None"),
    }


def _picture(draw: Callable[[Any], Any], height: float = 2.7) -> str:
    """A plot as a data URL. Its text stays text, so the browser's fonts show any script."""
    import matplotlib
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pbppl", "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
