"""The lines of the printout that are particular to features."""

import numpy as np

from pbppl.core.formatting import amounts, printable, trust_text
from pbppl.core.labels import listing, percent, plural
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.models.record import ModelRecord
from pbppl.study.answers import Estimate, width

#: A column with less than this share of the relevance is not named.
_NEGLIGIBLE = 0.02
#: The answer names only those with this share.
_MAIN = 0.1


def lines(beliefs: FeatureBeliefs, value: Estimate) -> dict[str, str]:
    """Each line, by its title."""
    found = {
        "Policy": _policy(beliefs),
        "Task": f"{plural(len(beliefs.feature_names), 'feature')}; starts as in the log",
        "Prior": printable(beliefs.prior_name or "none", 70),
    }
    if beliefs.is_proposed:  # Otherwise these would be about a policy that is not returned.
        found["Columns"] = _columns(beliefs)
        found["Belief"] = f"the model expects a value of {amounts([beliefs.believed_value.mean], width(value))[0]}"
    if beliefs.record is not None:
        found["Prior"] += f" (engine: {beliefs.engine})"
        found["Model"] = _model(beliefs.record)
    if beliefs.prior is not None:
        found["Trust"] = _trust(beliefs)
    return found


def policy_line(beliefs: FeatureBeliefs) -> str:
    shares = beliefs.relevance if beliefs.is_proposed and len(set(beliefs.decisions)) > 1 else {}
    named = [printable(name, 24) for name, share in shares.items() if share >= _MAIN]
    return _policy(beliefs) + (f", mostly by {listing(named, 3)}" if named else "")


def prior_line(beliefs: FeatureBeliefs) -> str:
    if beliefs.prior_name is None:
        return "none"
    words = f"{trust_text(beliefs.lam)}: {printable(beliefs.prior_name, 60)}"
    worse = [printable(each.site) for each in beliefs.record.equations if each.is_worse] if beliefs.record else []
    return f"{words}, which misfits {listing(worse, 3)}" if worse else words


def action_names(beliefs: FeatureBeliefs) -> list[str]:
    actions = beliefs.steps.task.actions or ()
    return [printable(label) if isinstance(label, str) else f"action {printable(label)}" for label in actions]


def _policy(beliefs: FeatureBeliefs) -> str:
    if not beliefs.is_proposed:
        if beliefs.baseline and beliefs.baseline.policy is not None:
            return "the baseline"
        return "the baseline. Only its logged actions are known, so `act` gives none: decide as before"
    names = action_names(beliefs)
    steps = beliefs.steps
    shares = np.average(beliefs.proposed[steps.stage, steps.state], 0, beliefs.study.log.relative_weight)
    taken = [a for a in np.argsort(-shares, kind="stable") if shares[a]]
    if len(taken) == 1:
        return f"{names[taken[0]]} in every logged row"
    return f"{listing((f'{names[a]} in {percent(shares[a])}' for a in taken), 5)} of the logged rows"


def _columns(beliefs: FeatureBeliefs) -> str:
    shares = beliefs.relevance
    named = shares[shares >= _NEGLIGIBLE]
    if named.empty:
        return "none changes the choice"
    listed = listing(f"{printable(name)} ({percent(share)})" for name, share in named.items())
    rest = len(shares) - len(named)
    return f"the choice rests on {listed}" + (f", and hardly on {plural(rest, 'other')}" if rest else "")


def _trust(beliefs: FeatureBeliefs) -> str:
    how = "as given" if isinstance(beliefs.options.lam, float) else "by evidence"
    posteriors = beliefs.plan.policy.posteriors
    kl = f"KL {beliefs.score.kl:,.1f}"
    if beliefs.lam == 1 and not posteriors[0].weights.any():
        return f"λ = 1, and the log adds no correction to the prior's Q-values ({how}; {kl})"
    level = np.mean([posterior.coefficients[0] for posterior in posteriors])
    return f"λ = {beliefs.lam:.2f} in which actions are good, and {level:.2f} in which rows are ({how}; {kl})"


def _model(record: ModelRecord) -> str:
    worse = [printable(each.site) for each in record.equations if each.is_worse]
    words = "too few rows to check its equations"
    if worse:
        words = f"a flexible fit predicts {listing(worse)} better than it does"
    elif record.equations:
        words = f"no flexible fit predicts {listing(printable(each.site) for each in record.equations)} clearly better"
    if record.stand_ins:
        words += f"; it leaves out {listing(map(printable, record.stand_ins))}, which pbppl fits to the log"
    return words


def equation_rows(record: ModelRecord) -> list[dict[str, str]]:
    """A row of the report for each site that was checked, and for each that the model leaves out."""
    rows = []
    for each in record.equations:
        error, flexible = amounts([each.error, each.flexible_error], each.error / 30)
        finding = "Worse than a flexible fit" if each.is_worse else "No fault shown" if each.error else "Exact"
        saving = f"{100 * each.saving:.1f}% ± {100 * each.saving_se:.1f}" if each.error else ""
        coverage = "" if np.isnan(each.coverage) else percent(each.coverage)
        rows.append([each.site, finding, error, flexible, saving, coverage])
    rows += [[site, "Left out, so a fit to the log stands in", "", "", "", ""] for site in record.stand_ins]
    titles = ("Site", "Finding", "Its error", "Flexible fit's", "Squared error saved", "In its 90% interval")
    return [dict(zip(titles, row, strict=True)) for row in rows]
