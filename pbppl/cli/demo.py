"""`pbppl demo`."""

import argparse
from collections.abc import Callable
from typing import Any

from pbppl import domains
from pbppl.api import select
from pbppl.cli.outputs import open_folder, show, write_files

#: Each demo's domain, prior and log size.
DEMOS: dict[str, tuple[Callable[[], Any], str, dict[str, int]]] = {
    "wet_chicken": (domains.wet_chicken, "simulator", {"steps": 100_000}),
    "chain": (domains.chain, "good", {"n": 20}),
    "puddle": (domains.puddle, "old agent", {"n": 20}),
    "icu_sepsis": (domains.icu_sepsis, "partly wrong", {"episodes": 17_000}),
    "dosing": (domains.dosing, "simulator", {"steps": 2000}),
}


def run(arguments: argparse.Namespace) -> None:
    folder = open_folder(arguments.out)
    make, prior, size = DEMOS[arguments.name]
    domain = make()
    log = domain.sample(**size, seed=arguments.seed)
    fit = select(log, domain.task, domain.priors[prior])
    truth = {
        "this policy": domain.value(fit),
        "the same fit with no prior": domain.value(select(log, domain.task)),
        "the policy that made the log": domain.value(domain.logging_policy),
    }
    if isinstance(domain, domains.Domain):
        truth["the best possible"] = domain.value(domain.optimal.policy)
    write_files(fit, folder, domain.description)
    if arguments.json:
        show(fit, True, {"domain": domain.description, "true_values": truth})
        return
    print(f"{domain.description}\nA simulated log, fitted with the {prior!r} prior.\n\n{fit}")
    print("\nThe true values, known only because this is a simulation:")
    for name, value in truth.items():
        print(f"{value:>10.3f}  {name}")
