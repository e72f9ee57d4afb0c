"""What a prior is, and the draws of its own sites. Nothing here imports JAX until it is called."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.core.labels import Labels
from pbppl.core.parallel import HoldsUserCode
from pbppl.data import Log
from pbppl.data.task import Task

#: The names that exported draws use for their own variables and dimensions.
_TAKEN = ("V", "J", "state", "action", "next_state", "slot", "chain", "draw")
_NO_PLATE = ("T", "Q", "R", "observation", "pair", "outcome")
_SLASH = "\N{DIVISION SLASH}"


class Prior(ABC):
    """A belief held before the log is seen. Calling it, with the task or without, runs it as a NumPyro model."""

    @abstractmethod
    def __call__(self, task: Task | None = None) -> Any:
        """Run the model."""

    @abstractmethod
    def describe(self) -> str:
        """A few words for a printout."""

    def source_log(self) -> Log | None:
        """The log that the prior is made from, if any."""
        return None

    def __repr__(self) -> str:
        return f"<prior: {self.describe()}>"


def as_prior(model: Any) -> Prior:
    """A ready-made prior as it is, and any other function wrapped as one."""
    if isinstance(model, Prior):
        return model
    if not callable(model) or hasattr(model, "log_prob"):
        raise PriorError(
            f"A prior must be a NumPyro model, which is a function, but this is a {type(model).__name__}. "
            "Wrap an array in priors.dirichlet, priors.normal or priors.rewards, a log in priors.from_log, and a "
            "distribution in a function that calls numpyro.sample('T', ...)."
        )
    return UserModel(model)


@dataclass(frozen=True, eq=False, repr=False)
class UserModel(Prior, HoldsUserCode):
    """A function of no argument, or of the resolved task."""

    function: Callable[..., Any]

    def describe(self) -> str:
        return name_of(self.function)

    def task_parameter(self) -> inspect.Parameter | None:
        parameters = inspect.signature(self.function).parameters
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        required = [p for p in parameters.values() if p.default is p.empty and p.kind not in variadic]
        if "features" in parameters and len(required) > 1:
            raise PriorError(
                f"The prior {self.describe()} takes `features`, and this log is a table of states. "
                "Read it with the role `features`."
            )
        if len(required) > 1:
            raise PriorError(
                f"The prior {self.describe()} needs the arguments {', '.join(p.name for p in required)}. A prior "
                "takes no argument, or only the task; fix the others with functools.partial."
            )
        return required[0] if required else parameters.get("task")

    def __call__(self, task: Task | None = None) -> Any:
        parameter = self.task_parameter()
        if parameter is None or (task is None and parameter.default is not parameter.empty):
            return self.function()
        if task is None:
            raise PriorError(f"The prior {self.describe()} takes the task. Pass one, such as `fit.task`.")
        if parameter.kind is parameter.POSITIONAL_ONLY:
            return self.function(task)
        return self.function(**{parameter.name: task})


def name_of(function: Callable[..., Any]) -> str:
    """The name that a user gave a function, under any of NumPyro's handlers and `functools.partial`."""
    function = inspect.unwrap(function)
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


@dataclass(frozen=True, eq=False)
class SiteDraws:
    """Draws of a model's own sites before and after the log, each of shape (draws, ...). Most priors have none.

    Attributes:
        chains: How many Markov chains the posterior's draws are from; 0 if they are independent.
        labels: The task's labels for each site and axis whose plate is its states, its actions or a category.
        private: The sites with an entry for one row or episode, or for a few. The report leaves them out.
    """

    prior: dict[str, Floats] = field(default_factory=dict)
    posterior: dict[str, Floats] = field(default_factory=dict)
    chains: int = 0
    labels: dict[tuple[str, int], Labels] = field(default_factory=dict)
    private: tuple[str, ...] = ()

    def shared(self) -> "SiteDraws":
        """Without the private sites."""
        return replace(
            self, posterior={name: each for name, each in self.posterior.items() if name not in self.private}
        )


def exported_name(site: str) -> str:
    """A site's name in a file. One that is taken gets "_site", and a slash, which netCDF forbids, a lookalike."""
    return f"{site}_site" if site in _TAKEN else site.replace("/", _SLASH)


def site_variables(
    sites: Mapping[str, Floats], plates: Mapping[str, Sequence[str | None]], axes: Mapping[str, int]
) -> dict[str, tuple[list[str], Any]]:
    """Each site's dimensions and its draws, under names that a file can hold.

    Args:
        plates: The plate, if any, of each axis of a site. It names that dimension.
        axes: The sizes of the task's own dimensions, which a plate shares only if it has that size.
    """
    sizes = dict.fromkeys((*_TAKEN, *_NO_PLATE, *map(exported_name, sites)), -1) | dict(axes)
    variables = {}
    for site, draws in sites.items():
        name = exported_name(site)
        dims: list[str] = []
        for axis, size in enumerate(draws.shape[1:]):
            plate = plates[site][axis] if site in plates else None
            dim = plate.replace("/", _SLASH) if plate else f"{name}_dim_{axis}"
            while sizes.setdefault(dim, size) != size or dim in dims:
                dim += "_plate"
            dims.append(dim)
        variables[name] = dims, draws
    return variables


def unwrapped(distribution: Any) -> Any:
    """A distribution without the wrappers that plates and `to_event` add."""
    import numpyro.distributions as dist

    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution
