"""`pbppl select`."""

import argparse
import sys
from contextlib import redirect_stdout

from pbppl.cli.inputs import load_log, load_options, load_priors, load_task
from pbppl.cli.outputs import deliver, open_folder
from pbppl.errors import OptionError
from pbppl.selection import select


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.prior) > 1:
        raise OptionError("--prior is given more than once. Give one prior a run.")
    folder = open_folder(arguments.out)
    options = load_options(arguments, select)
    with redirect_stdout(sys.stderr):  # Whatever the user's files print must not get into the JSON.
        task = load_task(arguments)
        log = load_log(arguments.log, arguments, arguments.where)
        fit = select(log, task, *load_priors(arguments).values(), **options)
    deliver(fit, folder, arguments.json)
