"""Filling in the templates, which escape everything."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbppl.evaluation.assessment import Assessment
from pbppl.results import plots
from pbppl.results.formatting import amounts, rounded_down
from pbppl.results.ranking import ranking_note, ranking_rows
from pbppl.results.report.tables import changed_decisions, worst_pairs
from pbppl.results.summary import sections
from pbppl.results.warnings import all_warnings

_MEANINGS = {
    "guaranteed better": "The log shows that the recommended policy beats the baseline, even if the prior is wrong.",
    "probably better": "The model expects a gain, but the log is not enough to guarantee one. Try it out first.",
    "not shown": "The log does not show that the recommended policy beats the baseline.",
    "worse": "The model expects the recommended policy to do worse than the baseline. Keep the baseline.",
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


def _ranking(table: pd.DataFrame | None) -> dict[str, Any] | None:
    if table is None:
        return None
    failures = [(name, error) for name, error in table["error"].items() if error]
    return {"rows": ranking_rows(table), "note": ranking_note(table), "failures": failures}


def snippet(assessment: Assessment, table: pd.DataFrame | None) -> str:
    """The printout, for a notebook."""
    lines = [*sections(assessment), *(("Warning", warning) for warning in all_warnings(assessment))]
    return str(_template("snippet.html").render(lines=lines, ranking=_ranking(table)))


def page(entries: Mapping[str, Assessment], table: pd.DataFrame | None, subject: str) -> bytes:
    """The report on the first entry. With a `table`, the others are its rivals."""
    name, best = next(iter(entries.items()))
    gain = best.improvement
    changes, changed = changed_decisions(best, 8)
    priors = {name: assessment for name, assessment in entries.items() if assessment.prior_name is not None}
    figures = [
        (
            "The recommended action" + (" at each step" if best.problem.layout.horizon else " over what the log did"),
            partial(plots.policy, best),
        ),
        ("How often each action was tried", partial(plots.coverage, best)),
        *[("The bound against trust, and its two terms", partial(plots.bound, best))] * (best.prior_name is not None),
    ]
    html = _template("report.html").render(
        subject=subject,
        verdict=gain.verdict if gain else None,
        meaning=_MEANINGS[gain.verdict] if gain else "There is no baseline to compare the recommended policy with.",
        cards=_cards(best),
        winner=None if table is None else name,
        lines=dict(sections(best)),
        changes=changes,
        changed=changed,
        decisions=int((~best.problem.layout.terminal).sum()),
        warnings=all_warnings(best),
        plain_assumptions=_PLAIN_ASSUMPTIONS,
        ranking=_ranking(table),
        forest=_picture(partial(plots.forest, entries), plots.forest_height(len(entries) + 1)),
        priors=[
            (name, worst_pairs(assessment, 5), _picture(partial(plots.trust, assessment)))
            for name, assessment in priors.items()
        ],
        figures=[(title, _picture(draw)) for title, draw in figures],
        checks=[_check_row(check.name, check.p_value, check.warning) for check in best.checks],
        samplers=[_sampler_row(name, assessment) for name, assessment in entries.items()],
        guarantee=best.guarantee,
        provenance=best.provenance,
    )
    return str(html).encode(errors="backslashreplace")


def _cards(assessment: Assessment) -> list[tuple[str, str, str]]:
    """The headline numbers: a title, the number and a remark."""
    value = assessment.value
    gain = assessment.improvement
    guarantee = assessment.guarantee
    level = f"{100 * (1 - assessment.options.delta):g}%"
    cards = []
    for title, estimate in (("Estimated gain", gain), ("Estimated value", value)):
        if estimate is not None:
            mean, low, high = amounts([estimate.mean, *estimate.interval], np.ptp(estimate.interval))
            cards.append((title, mean, f"{level} credible interval {low} to {high}, if the model is right"))
    if guarantee.lower is None:
        return [*cards, ("Guaranteed value", "None", str(guarantee.reason))]
    remark = (
        "Vacuous: it holds without any log"
        if guarantee.vacuous
        else f"With {level} confidence, even if the prior is wrong"
    )
    if gain is not None and gain.lower is not None and gain.lower > 0:
        remark += f". Guaranteed gain: {rounded_down(gain.lower, np.ptp(gain.interval))}"
    return [*cards, ("Guaranteed value", f"≥ {rounded_down(guarantee.lower, np.ptp(value.interval))}", remark)]


def _check_row(name: str, p_value: float | None, warning: str | None) -> dict[str, str]:
    result = "Too few repeats to test" if p_value is None else "Failed" if warning else "Passed"
    return {"Check": name, "Result": result, "p-value": "" if p_value is None else f"{p_value:.2g}"}


def _sampler_row(name: str, assessment: Assessment) -> dict[str, str]:
    sampling = assessment.posterior.sampling
    return {
        "Fit": name,
        "Engine": assessment.posterior.engine,
        "Draws": f"{assessment.draws:,}",
        "KL error": f"{assessment.posterior.kl_se:.2g}",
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
