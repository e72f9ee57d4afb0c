"""`pbppl select`."""

import argparse
import sys
from contextlib import redirect_stdout

from pbppl.cli.inputs import load_job, load_options, load_priors
from pbppl.cli.outputs import open_folder, show, write_files
from pbppl.selection import compare, select


def run(arguments: argparse.Namespace) -> None:
    folder = open_folder(arguments.out)
    with redirect_stdout(sys.stderr):  # Whatever the user's files print must not get into the JSON.
        job = load_job(arguments)
        options = load_options(arguments, job, select)
        task, log = job.task, job.read(arguments.log, arguments.where)
        priors = load_priors(arguments, job)
        result = (
            compare(log, task, priors, **options) if len(priors) > 1 else select(log, task, *priors.values(), **options)
        )
    try:
        write_files(result, folder)
    finally:  # A folder that can't be written must not cost the answer too.
        show(result, arguments.json, {"skipped": dict(log.skipped)})
