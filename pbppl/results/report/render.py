"""Filling in the templates, which escape everything."""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core.labels import Label
from pbppl.results import plots
from pbppl.results.formatting import interval_text, rounded_down, width
from pbppl.results.parameters import Parameters
from pbppl.results.privacy import rare_states, withheld
from pbppl.results.ranking import ranking_note, ranking_rows
from pbppl.results.report.tables import changed_decisions, postponed_decisions, worst_pairs
from pbppl.results.summary import sections
from pbppl.results.trial import Trial
from pbppl.results.warnings import all_warnings
from pbppl.tabular.priors.reading import site_draws

_MEANINGS = {
    "guaranteed better": "The log shows that the recommended policy beats the baseline, even if the prior is wrong.",
    "probably better": "Records that did not choose the recommended policy indicate that it beats the baseline. "
    "That is an estimate, and the log is not enough for a guarantee.",
    "not shown": "The log does not show that the recommended policy beats the baseline.",
    "worse": "The log points to the recommended policy doing worse than the baseline. Keep the baseline.",
}
_PLAIN_ASSUMPTIONS = (
    "The recorded state holds everything that matters for what happens next.",
    "No hidden confounding: past decisions did not rest on unrecorded information that also affected the outcome. "
    "The log can't reveal this, so ask those who made the decisions.",
    "The system works now as it did while the log was kept.",
    "No records were left out because of how they turned out.",
    "The rewards capture what you care about.",
)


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


def page(entries: Mapping[str, Assessment], table: pd.DataFrame | None, subject: str, trial: Trial) -> bytes:
    """The report on the first entry. With a `table`, the others are its rivals."""
    best = next(iter(entries.values()))
    rare = best.problem.layout.states.take(np.flatnonzero(rare_states(best)))
    changes, changed = changed_decisions(best, 8)
    postponed, waiting = postponed_decisions(best, 8)
    priors = {name: assessment for name, assessment in entries.items() if assessment.prior_name is not None}
    has_curve = best.prior_name is not None and not all(math.isnan(s.objective) for s in best.known_curve.values())
    figures = [
        (
            "The recommended action" + (" at each step" if best.problem.layout.horizon else " over what the log did"),
            partial(plots.policy, best),
        ),
        ("How often each action was tried", partial(plots.coverage, best)),
        *[("The bound that chooses trust, and its two terms. It is not the guarantee", partial(plots.bound, best))]
        * has_curve,
    ]
    return filled(
        "report.html",
        entries,
        table,
        subject,
        trial,
        [(title, withheld(line, rare) if title in ("Policy", "Task") else line) for title, line in sections(best)],
        [withheld(warning, rare, quoted=True) for warning in all_warnings(best)],
        figures,
        {name: Parameters(site_draws(entry.posterior), entry.options.delta) for name, entry in entries.items()},
        rare,
        discounted=best.problem.task.gamma != 1,
        changes=changes,
        changed=changed,
        postponed=postponed,
        waiting=waiting,
        decisions=int((~best.problem.layout.terminal).sum()),
        priors=[
            (name, worst_pairs(assessment), _picture(partial(plots.trust, assessment)))
            for name, assessment in priors.items()
        ],
        checks=[_check_row(check.name, check.p_value, check.warning) for check in best.checks],
        samplers=[_sampler_row(name, assessment) for name, assessment in entries.items()],
    )


def filled(
    template: str,
    entries: Mapping[str, Assessment],
    table: pd.DataFrame | None,
    subject: str,
    trial: Trial,
    lines: list[tuple[str, str]],
    warned: list[str],
    figures: Sequence[tuple[str, Callable[[Any], Any]]],
    parameters: Mapping[str, Parameters],
    rare: Sequence[Label] = (),
    **own: Any,
) -> bytes:
    """A report with what every state space has, and with the first entry's `own`. It names no `rare` state."""
    name, best = next(iter(entries.items()))
    gain = best.improvement
    html = _template(template).render(
        subject=subject,
        verdict=gain.verdict if gain else None,
        meaning=_meaning(best),
        cards=_cards(best),
        winner=None if table is None else name,
        lines=dict(lines),
        warnings=warned,
        trial_lines=trial._lines(),
        trial_rows=[row | {"State": withheld(row["State"], rare)} if rare else row for row in trial._rows()],
        plain_assumptions=_PLAIN_ASSUMPTIONS,
        ranking=_ranking(entries, None if table is None else table.assign(error=table["error"].map(_kind_of))),
        forest=_picture(partial(plots.forest, entries), plots.forest_height(len(entries) + 1)),
        figures=[(title, _picture(draw)) for title, draw in figures],
        parameters=[
            (name, each.rows(), each.size, _picture(each.plot, each.height))
            for name, each in parameters.items()
            if each.size
        ],
        level=f"{100 * (1 - best.options.delta):g}%",
        guarantee=best.guarantee,
        provenance=best.provenance | {"Log": PureWindowsPath(best.provenance["Log"]).name},  # Old fits name folders.
        **own,
    )
    return str(html).encode(errors="backslashreplace")


def _meaning(assessment: Assessment) -> str:
    gain = assessment.improvement
    if gain is None:
        return "There is no baseline to compare the recommended policy with."
    if assessment.climb and not assessment.climb.passed:
        return "The log can't guarantee that any change beats the baseline, so the baseline is recommended."
    if gain.method == "posterior" and gain.verdict != "guaranteed better":
        return "This verdict is the model's own belief, and was never checked on held-out data."
    return _MEANINGS[gain.verdict]


def _cards(assessment: Assessment) -> list[tuple[str, str, str]]:
    """The headline numbers: a title, the number and a remark."""
    gain = assessment.improvement
    guarantee = assessment.guarantee
    delta = assessment.options.delta
    estimates = {"Estimated gain": gain, "Estimated value": assessment.value}
    cards = [(title, *interval_text(estimate, delta)) for title, estimate in estimates.items() if estimate]
    remark = f"With {100 * (1 - delta):g}% confidence, even if the prior is wrong"
    if gain is not None and gain.lower is not None and gain.verdict == "guaranteed better":
        return [*cards, ("Guaranteed gain", f"≥ {rounded_down(gain.lower, width(gain))}", remark)]
    if gain is not None and gain.needed is not None:
        cards.append(("Guaranteed gain", "None", _needed(gain.needed, gain.method)))
    if guarantee.lower is None or guarantee.vacuous:
        why = guarantee.reason or _needed(guarantee.needed, assessment.value.method)
        return [*cards, ("Guaranteed value", "None", why)]
    return [*cards, ("Guaranteed value", f"≥ {rounded_down(guarantee.lower, width(assessment.value))}", remark)]


def _needed(transitions: int | None, method: str) -> str:
    """Why there is no guarantee, for a reader who does not know the options."""
    if transitions is None:
        return "This log gives none"
    aside = ", with half set aside to test on" * (method == "cross-fitted")
    return f"One would take roughly {transitions:,} transitions{aside}"


def _check_row(name: str, p_value: float | None, warning: str | None) -> dict[str, str]:
    result = "Too few repeats to test" if p_value is None else "Failed" if warning else "Passed"
    return {"Check": name, "Result": result, "p-value": "" if p_value is None else f"{p_value:.2g}"}


def _sampler_row(name: str, assessment: Assessment) -> dict[str, str]:
    sampling = assessment.posterior.sampling
    return {
        "Fit": name,
        "Engine": assessment.posterior.engine.replace("nuts", "NUTS").replace("svi", "SVI"),
        "Draws": f"{assessment.draws:,}",
        "Error of the KL, in nats": f"{assessment.posterior.kl_se:.2g}",
        "Warnings from fitting": " ".join(assessment.fitting_warnings)
        or ("None; the sampler's checks passed" if sampling else "None"),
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
