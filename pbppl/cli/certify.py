"""`pbppl certify`."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from pbppl.cli.inputs import load_job, load_options
from pbppl.cli.outputs import guarantee_json
from pbppl.results.formatting import guarantee_text
from pbppl.results.summary import laid_out
from pbppl.selection import certify


def run(arguments: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):
        job = load_job(arguments)
    log = job.read(arguments.log, arguments.where)
    guarantee = certify(log, job.task, job.policy(arguments.policy), **load_options(arguments, job, certify))
    if arguments.json:
        read = {"transitions": len(log), "skipped": dict(log.skipped)}
        print(json.dumps({"guarantee": guarantee_json(guarantee), **read, "warnings": guarantee.warnings}))
        return
    lines = [("Guarantee", guarantee_text(guarantee)), ("Log", "; ".join(log.account()))]
    lines += [("" if i else "Assumes", assumption) for i, assumption in enumerate(guarantee.assumptions)]
    print(laid_out([*lines, *(("Warning", warning) for warning in guarantee.warnings)]))
