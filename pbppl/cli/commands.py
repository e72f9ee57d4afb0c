"""`pbppl select`, `certify`, `report` and `demo`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pbppl import domains
from pbppl.api import certify, compare, select
from pbppl.api.load import opened
from pbppl.cli.inputs import load_job, load_options, load_priors
from pbppl.cli.outputs import (
    Folder,
    Show,
    as_json,
    estimate_json,
    guarantee_json,
    open_folder,
    result_json,
    write_files,
)
from pbppl.core.formatting import laid_out
from pbppl.results import Comparison, Fit
from pbppl.results.wording import estimate_lines, guarantee_text

#: Each demo's domain, its priors from the best on, and its log's size.
DEMOS: dict[str, tuple[Callable[[], Any], tuple[str, ...], dict[str, int]]] = {
    "fields": (domains.fields, ("saturating", "linear"), {"steps": 50}),
    "wet_chicken": (domains.wet_chicken, ("simulator", "wrong"), {"steps": 2000}),
    "chain": (domains.chain, ("good", "misleading"), {"n": 20}),
    "puddle": (domains.puddle, ("old agent",), {"n": 20}),
    "icu_sepsis": (domains.icu_sepsis, ("partly wrong",), {"episodes": 17_000}),
    "dosing": (domains.dosing, ("simulator",), {"steps": 2000}),
}


def run_select(arguments: argparse.Namespace, show: Show) -> None:
    folder = open_folder(arguments.out)
    job = load_job(arguments)
    options = load_options(arguments, job, select)
    task = job.task
    log = job.read(arguments.log, arguments.where)
    priors = load_priors(arguments, job)
    result = (
        compare(log, task, priors, **options) if len(priors) > 1 else select(log, task, *priors.values(), **options)
    )
    try:
        write_files(result, folder)
    finally:  # A folder that can't be written must not cost the answer too.
        show(
            as_json(result_json(result) | {"skipped": log.skipped}) if arguments.json else _printout(result, arguments)
        )


def _printout(result: Fit | Comparison, arguments: argparse.Namespace) -> str:
    return result.summary() if arguments.verbose else str(result)


def run_certify(arguments: argparse.Namespace, show: Show) -> None:
    job = load_job(arguments)
    log = job.read(arguments.log, arguments.where)
    policy = arguments.policy_action if arguments.policy is None else job.policy(arguments.policy)
    guarantee = certify(log, job.task, policy, **load_options(arguments, job, certify))
    if arguments.json:
        estimates = {"improvement": estimate_json(guarantee.improvement), "value": estimate_json(guarantee.value)}
        read = {"transitions": len(log), "skipped": log.skipped, "warnings": list(guarantee.warnings)}
        show(as_json({**estimates, "guarantee": guarantee_json(guarantee), **read}))
        return
    lines = estimate_lines(guarantee.value, guarantee.improvement, guarantee.delta)
    lines += [("Guarantee", guarantee_text(guarantee, guarantee.value)), ("Log", "; ".join(log.account()))]
    lines += [("" if i else "Assumes", assumption) for i, assumption in enumerate(guarantee.assumptions)]
    show(laid_out([*lines, *(("Warning", warning) for warning in guarantee.warnings)]))


def run_report(arguments: argparse.Namespace, show: Show) -> None:
    result = opened(arguments.saved)
    folder = Folder(arguments.out or str(Path(arguments.saved).parent), ["report.html"])
    folder.write({"report.html": result._page()})
    show(str(folder.path / "report.html"))


def run_demo(arguments: argparse.Namespace, show: Show) -> None:
    folder = open_folder(arguments.out)
    make, (prior, *others), size = DEMOS[arguments.name]
    domain = make()
    log = domain.sample(**size, seed=arguments.seed)
    fit = select(log, domain.task, domain.priors[prior])
    truth = {
        "this policy": domain.value(fit),
        **{
            f"the same fit with the {name!r} prior": domain.value(select(log, domain.task, domain.priors[name]))
            for name in others
        },
        "the same fit with no prior": domain.value(select(log, domain.task)),
        "the policy that made the log": domain.value(domain.logging_policy),
    }
    if isinstance(domain, domains.Domain):
        truth["the best possible"] = domain.value(domain.optimal.policy)
    write_files(fit, folder, domain.description)
    if arguments.json:
        show(as_json(result_json(fit) | {"domain": domain.description, "true_values": truth}))
        return
    show(f"{domain.description}\nA simulated log of {len(log):,} steps, fitted with the {prior!r} prior.\n\n{fit}")
    show("\nThe true values, known only because this is a simulation:")
    for name, value in truth.items():
        show(f"{value:>10.4g}  {name}")
