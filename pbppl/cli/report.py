"""`pbppl report`."""

import argparse
from pathlib import Path

from pbppl.cli.outputs import Folder
from pbppl.results import load


def run(arguments: argparse.Namespace) -> None:
    result = load(arguments.saved)
    folder = Folder(arguments.out or str(Path(arguments.saved).parent), ["report.html"])
    folder.write({"report.html": result._page()})
    print(folder.path / "report.html")
