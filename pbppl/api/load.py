"""`load`: a saved fit or comparison, of any release."""

import os
from typing import Any

import pandas as pd

from pbppl.api.select import SPACES
from pbppl.features.declared import Values
from pbppl.results import Comparison, Fit
from pbppl.results.rowless import FitWithoutRows
from pbppl.results.storage import container, format1, format2, format3


def load(path: str | os.PathLike[str], *, prior: Any = None) -> Fit | Comparison:
    """Read a `Fit` or a `Comparison` that its ``save`` wrote. No code in the file is run.

    Args:
        prior: For a fit on measurements that trusts a function of yours, that function. For a comparison, a list.

    Example:
        >>> import pathlib, tempfile, pbppl
        >>> chain = pbppl.domains.chain()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pbppl.select(chain.sample(5), chain.task, draws=40).save(pathlib.Path(folder, "fit.nc"))
        ...     load(pathlib.Path(folder, "fit.nc")).transitions
        150
    """
    result = opened(path)
    given = prior if isinstance(prior, list | tuple) else [prior]
    functions = [each.function if isinstance(each, Values) else each for each in given if each is not None]
    for fit in result._fits.values() if isinstance(result, Comparison) else [result]:
        fit._learned.take_prior(functions)
    return result


def opened(path: str | os.PathLike[str]) -> Fit | Comparison:
    """A saved result without its priors' functions, which is enough for its report."""
    version, tree = container.unpack(path)
    try:
        trees = tree["fits"]
        for upgraded in (format1.upgraded, format2.upgraded)[version - 1 :]:
            trees = list(map(upgraded, trees))
        fits = [Fit(format3.from_tree(each, SPACES[each["space"]])) for each in trees]
        if "printed" in tree:
            return FitWithoutRows(fits[0]._assessment, tree["printed"])
        if tree["table"] is None:
            return fits[0]
        names = pd.Index(tree["table"]["names"], name="prior")
        table = pd.DataFrame(dict(tree["table"]["columns"]), index=names)
        if version < 3:
            table = format2.upgraded_table(table, [fit._assessment for fit in fits])
        return Comparison(table, dict(zip(names, fits, strict=False)))
    except (IndexError, KeyError, TypeError, ValueError) as cause:
        raise container.damaged(path) from cause
