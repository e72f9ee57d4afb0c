"""Run the benchmarks, and write their tables into docs/benchmarks.md.

python benchmarks/run.py [NAME ...] [--workers N | --dask ADDRESS]

A NAME is a module, or one function as in quality.competent. One that has no place on the page is only printed.
"""

import argparse
import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
#: The page marks each benchmark's place with its module and function.
PLACE = re.compile(r"(<!-- (\w+\.\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def executor(arguments: argparse.Namespace) -> Executor | None:
    if arguments.dask:
        from distributed import Client

        return Client(arguments.dask).get_executor(pure=False)
    return ProcessPoolExecutor(arguments.workers, get_context("spawn")) if arguments.workers > 1 else None


def run_here(name: str, arguments: argparse.Namespace) -> None:
    """A benchmark that times something takes no executor, and has the process to itself."""
    module, function = name.split(".")
    benchmark = getattr(import_module(module), function)
    benchmark(**{"executor": executor(arguments)} if "executor" in inspect.signature(benchmark).parameters else {})


def write(name: str, tables: str) -> None:
    def filled(place: re.Match) -> str:
        return f"{place[1]}\n{tables.strip()}\n\n{place[3]}" if place[2] == name else place[0]

    PAGE.write_text(PLACE.sub(filled, PAGE.read_text(encoding="utf-8")), encoding="utf-8")


def main() -> None:
    known = [place[2] for place in PLACE.finditer(PAGE.read_text(encoding="utf-8"))]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"all by default; or modules, or some of {', '.join(known)}")
    parser.add_argument("--workers", type=int, default=1, help="processes to share the seeds")
    parser.add_argument("--dask", help="a Dask scheduler whose workers can import this folder's modules")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return run_here(arguments.here, arguments)
    names = [name for name in known if not arguments.names or {name, name.split(".")[0]} & set(arguments.names)]
    names += [name for name in arguments.names if "." in name and name not in known]
    if unknown := set(arguments.names) - {*names, *(name.split(".")[0] for name in names)}:
        parser.error(f"the page has no benchmark {unknown.pop()!r}. Name one function, as in engines.speed")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    for name in names:
        command = [sys.executable, __file__, *sys.argv[1:], "--here", name]
        tables = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8", check=True)
        print(f"{name}\n{tables.stdout}", flush=True)
        write(name, tables.stdout)


if __name__ == "__main__":
    main()
