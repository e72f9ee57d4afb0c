"""The option `sampler`, checked. Its keys are NumPyro's own names."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pbppl.core import checks
from pbppl.core.errors import OptionError
from pbppl.core.labels import listing, suggestion

#: The least value of each count. Bridge sampling and R-hat each halve a chain.
_COUNTS = {"num_chains": 1, "num_warmup": 0, "num_samples": 8, "thinning": 1, "num_steps": 1}
_FOR_SVI = ("guide", "num_steps", "optim", "loss")
_FOR_BOTH = ("num_samples",)
#: `MCMC` takes these, and they have no bearing on the draws.
_IDLE = ("progress_bar", "chain_method")
#: These arguments of a kernel are about its model or its start, which are ours to give.
_OURS = ("model", "potential_fn", "init_strategy")


@dataclass(frozen=True, eq=False)
class Settings:
    """`None` leaves the choice to the sampler.

    Attributes:
        engine: "nuts" or "svi".
        options: The kernel's.
    """

    engine: str = "nuts"
    num_chains: int | None = None
    num_warmup: int | None = None
    num_samples: int | None = None
    thinning: int = 1
    kernel: Callable[..., Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    guide: Callable[..., Any] | None = None
    num_steps: int | None = None
    optim: Any = None
    loss: Any = None

    @classmethod
    def of(cls, sampler: Any, engine: str) -> "Settings":
        """With the engine "auto", a key that only SVI has chooses SVI."""
        if sampler is not None and not (isinstance(sampler, Mapping) and all(isinstance(k, str) for k in sampler)):
            raise OptionError(
                f"sampler must map NumPyro's names to values, but is {sampler!r}. "
                "Write it as in {'num_chains': 2} or {'kernel': HMC}."
            )
        given = {key: value for key, value in (sampler or {}).items() if key not in _IDLE}
        # With a kernel, `num_steps` is the length of its trajectories.
        own = [key for key in (*_COUNTS, "kernel", *_FOR_SVI) if key != "num_steps" or "kernel" not in given]
        options = {key: value for key, value in given.items() if key not in own}
        if options:
            _check_options(options, given.get("kernel"), own)
        chosen = {key: value for key, value in given.items() if key in own}
        chosen |= {key: checks.count(chosen[key], f"sampler's {key}", _COUNTS[key]) for key in chosen.keys() & _COUNTS}
        for key in ("kernel", "guide"):
            if key in chosen and not callable(chosen[key]):
                raise OptionError(
                    f"sampler's {key} must be a function of the model, but is a {type(chosen[key]).__name__}. "
                    "Pass the class itself, as in NUTS or AutoNormal, or a function that builds one."
                )
        for_svi = [key for key in chosen if key in _FOR_SVI]
        for_nuts = [key for key in given if key not in (*for_svi, *_FOR_BOTH)]
        svi = engine == "svi" or (engine != "nuts" and bool(for_svi))
        if unused := for_nuts if svi else for_svi:
            raise OptionError(
                f"sampler has {listing(map(repr, unused))}, which {'SVI' if svi else 'NUTS'} does not take. "
                "Keep to the keys of one engine, and leave `engine` out."
            )
        settings = cls("svi" if svi else "nuts", options=options, **chosen)
        if settings.num_samples and settings.num_samples // settings.thinning < _COUNTS["num_samples"]:
            raise OptionError(f"sampler's thinning leaves under {_COUNTS['num_samples']} draws a chain. Lower it.")
        return settings

    def for_folds(self) -> "Settings":
        """A fold's runs are short whatever the whole log's were."""
        return replace(self, num_chains=None, num_warmup=None, num_samples=None, thinning=1)

    @property
    def key(self) -> str | None:
        """Equal for settings that compile alike; `None` if they hold a user's object, which may have changed."""
        values = [*(value for name, value in vars(self).items() if name != "options"), *self.options.values()]
        plain = all(value is None or isinstance(value, str | int | float | type) for value in values)
        return repr(self) + repr([id(value) for value in values if isinstance(value, type)]) if plain else None


def _check_options(options: Mapping[str, Any], kernel: Any, own: list[str]) -> None:
    from numpyro.infer import NUTS

    for key in options.keys() & _OURS:
        raise OptionError(f"sampler can't set {key!r}: chains run on pbppl's own density, from draws of the prior.")
    parameters = inspect.signature(kernel if callable(kernel) else NUTS).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        known = [*own, *(name for name in parameters if name not in _OURS)]
        for key in options.keys() - known:
            raise OptionError(f"sampler has no key {key!r}.{suggestion(key, known)} It takes {', '.join(known)}.")
    if "target_accept_prob" in options:
        rule = "a number strictly between 0 and 1"
        checks.number(options["target_accept_prob"], "sampler's target_accept_prob", rule, lambda x: 0 < x < 1)
