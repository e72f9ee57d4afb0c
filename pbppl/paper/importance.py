"""The importance sampling that the paper's discussion proposes: solve one set of draws, and reweight it for each λ."""

import numpy as np
from numpy.typing import ArrayLike

from pbppl.core import checks
from pbppl.core.arrays import Floats, effective_size
from pbppl.core.errors import OptionError
from pbppl.tabular.bounds.coupled import dirichlet_weights


def importance_weights(T: ArrayLike, drawn: ArrayLike, wanted: ArrayLike) -> Floats:
    """(n,) weights, summing to 1, under which draws from Dirichlet(`drawn`) stand for Dirichlet(`wanted`).

    Args:
        T: (n, S, A, S) draws. Any shape will do after the first axis, with outcomes along the last.
        drawn, wanted: (S, A, S) concentrations, such as counts + λα at two values of λ.

    Example:
        >>> importance_weights([[0.2, 0.8], [0.6, 0.4]], drawn=[1, 1], wanted=[2, 1])
        array([0.25, 0.75])
    """
    T, drawn, wanted = (_checked(x, name) for x, name in ((T, "T"), (drawn, "drawn"), (wanted, "wanted")))
    if T.ndim < 2 or not T.size or not T.shape[1:] == drawn.shape == wanted.shape:
        raise OptionError(
            f"T has shape {T.shape}, drawn {drawn.shape} and wanted {wanted.shape}. "
            "Give T one or more draws along its first axis, and the other two the shape of one draw."
        )
    if (apart := (drawn == 0) != (wanted == 0)).any():
        raise OptionError(
            f"Only one of drawn and wanted is 0 at {checks.position(checks.first(apart))}, so no draw of the one "
            "could come from the other. Draw afresh, or use values of λ above 0."
        )
    if (lost := (T == 0) & (drawn != wanted)).any():
        raise OptionError(
            f"T has underflowed to 0 at {checks.position(checks.first(lost))}, so its weight is unknown. "
            "Draw afresh, or from a larger concentration."
        )
    T = checks.distributions(np.where(drawn.any(axis=-1, keepdims=True), T, 1 / T.shape[-1]), "T", OptionError)
    return dirichlet_weights(np.log(np.where(T > 0, T, 1)).reshape(len(T), -1).T, drawn.ravel(), wanted.ravel())


def effective_sample_size(weights: ArrayLike) -> float:
    """(Σw)² / Σw²: about how many independent draws (n,) weighted ones are worth. Draw afresh when it is low.

    Example:
        >>> effective_sample_size([0.5, 0.5, 0])
        2.0
    """
    w = _checked(weights, "weights")
    if w.ndim != 1 or not w.any():
        raise OptionError(f"weights has shape {w.shape} and sum {w.sum():g}. Give it shape (n,), and a positive entry.")
    return effective_size(w / w.max())


def _checked(value: ArrayLike, name: str) -> Floats:
    array = checks.floats(value, name, OptionError)
    checks.non_negative(array, name, OptionError)
    return array
