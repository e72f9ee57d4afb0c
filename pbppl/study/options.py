"""`select`'s options, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbppl.core import checks
from pbppl.core.errors import OptionError
from pbppl.core.parallel import HoldsUserCode
from pbppl.modelling.settings import Settings
from pbppl.study.budget import Budget

ENGINES = ("auto", "exact", "nuts", "svi")
#: The holdout of `safe=True`, unless another is given.
SAFE_HOLDOUT = 0.5


def check_delta(delta: Any) -> float:
    return checks.number(delta, "delta (δ)", "a number strictly between 0 and 1", lambda x: 0 < x < 1)


def _check_safe_baseline(baseline: Any) -> None:
    if baseline is None:
        raise OptionError("safe=True needs a baseline to fall back on. Give one, or leave it as 'logged'.")
    if hasattr(baseline, "act"):
        raise OptionError(
            "safe=True needs a baseline that was chosen without this log, which a fit may not be. "
            "If it was, pass its `probabilities`."
        )


@dataclass(frozen=True, eq=False)
class Options(HoldsUserCode):
    """As `select` documents them. `None` leaves the choice to the bound or the problem."""

    bound: Any = "evidence"
    lam: str | float | None = None
    caution: float | None = None
    baseline: Any = "logged"
    delta: float = 0.05
    holdout: float = 0.0
    split: str = "time"
    engine: str = "auto"
    draws: int | None = None
    k: float | None = None
    c: float | None = None
    seed: int = 0
    logger: Any = None
    safe: bool = False
    sampler: Mapping[str, Any] | None = None
    budget: Budget | None = None

    def __post_init__(self) -> None:
        checks.choice(self.engine, "engine", ENGINES)
        Settings.of(self.sampler, self.engine)
        checked: dict[str, Any] = {
            "sampler": dict(self.sampler) if self.sampler else None,
            "delta": check_delta(self.delta),
            "seed": checks.count(self.seed, "seed", least=0),
            "holdout": checks.number(self.holdout, "holdout", "a share from 0 to below 1", lambda x: 0 <= x < 1),
        }
        if not isinstance(self.safe, bool | np.bool_):
            raise OptionError(f"safe must be True or False, but is {self.safe!r}.")
        if not isinstance(self.budget, Budget | None):
            raise OptionError(f"budget must be a Budget, as in Budget(0.2, {{'call': 1}}), but is {self.budget!r}.")
        if self.safe:
            _check_safe_baseline(self.baseline)
            checked["holdout"] = checked["holdout"] or SAFE_HOLDOUT
        if not (self.lam is None or (isinstance(self.lam, str) and self.lam in ("local", "global"))):
            rule = "'local', 'global' or a number from 0 to 1"
            checked["lam"] = checks.number(self.lam, "lam (λ)", rule, lambda x: 0 <= x <= 1)
        if self.caution is not None:
            checked["caution"] = checks.number(self.caution, "caution", "a number of at least 0", lambda x: x >= 0)
        if self.draws is not None:
            checked["draws"] = checks.draws(self.draws, "draws")
        for name, theorem in (("k", "Theorem 2"), ("c", "Theorem 3")):
            if (constant := getattr(self, name)) is not None:
                checked[name] = checks.number(constant, name, "a positive number", lambda x: x > 0)
                if self.bound != "paper":
                    raise OptionError(f"{name} is the constant of {theorem}. Pass bound='paper', or leave it out.")
        vars(self).update(checked)

    @property
    def uses(self) -> Mapping[Any, float]:
        """What each action takes of the budget's resource, if there is one."""
        return self.budget.uses if self.budget else {}

    @property
    def settings(self) -> Settings:
        """The sampler's."""
        return Settings.of(self.sampler, self.engine)
