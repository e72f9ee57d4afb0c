"""Boosted trees, from LightGBM. A model is kept as its text, so that a saved fit holds no pickle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints

#: One thread makes the result the same on every machine.
SETTINGS = {
    "verbosity": -1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "max_bin": 63,
    "feature_pre_filter": False,
}
#: Boosting stops when this many rounds have not improved on the rows that were left out.
_PATIENCE = 8


@dataclass(frozen=True, eq=False)
class Boosted:
    """The mean of some models. With none, it is 0 everywhere."""

    texts: Sequence[str] = ()

    @cached_property
    def _models(self) -> list[Any]:
        from lightgbm import Booster

        return [Booster(model_str=text) for text in self.texts]

    def __getstate__(self) -> dict[str, Any]:
        return {"texts": self.texts}

    def at(self, inputs: Floats) -> Any:
        """(n,), or (n, K) for K classes."""
        return sum(model.predict(inputs, raw_score=True, num_threads=1) for model in self._models) / (
            len(self.texts) or 1
        )


def cross_boosted(
    inputs: Floats, target: Floats | Ints, part: Ints, rounds: int, settings: dict[str, Any], **data: Any
) -> tuple[Boosted, Any]:
    """A model for each part that is left out, and each row's raw prediction by the one that left it out.

    Args:
        rounds: The most that are boosted. The parts' own errors say when to stop.
        data: Further arguments of LightGBM's `Dataset`.
    """
    import lightgbm

    folds = [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in np.unique(part)]
    leaves = int(np.clip(np.sqrt(len(target)) / 6, 4, 48))
    found = lightgbm.cv(
        SETTINGS | {"num_leaves": leaves, "learning_rate": 0.15, "boost_from_average": False} | settings,
        lightgbm.Dataset(inputs, target, **data),
        rounds,
        folds,
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
        return_cvbooster=True,
    )
    models = found["cvbooster"].boosters
    used = len(next(iter(found.values())))
    pieces = [
        model.predict(inputs[held], num_iteration=used, raw_score=True, num_threads=1)
        for model, (_, held) in zip(models, folds, strict=True)
    ]
    left_out = np.empty((len(target), *pieces[0].shape[1:]))
    left_out[np.concatenate([held for _, held in folds])] = np.concatenate(pieces)
    return Boosted([model.model_to_string(used) for model in models]), left_out
