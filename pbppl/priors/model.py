"""Reading a user's own NumPyro model."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbppl.errors import InputError, PriorError
from pbppl.labels import listing
from pbppl.priors.data import DirichletPrior
from pbppl.priors.ready import Prior
from pbppl.problem import Problem
from pbppl.task import Task


def as_prior(model: Any) -> Prior:
    """A ready-made prior as it is, and any other function wrapped as one."""
    if isinstance(model, Prior):
        return model
    if not callable(model) or hasattr(model, "log_prob"):
        raise PriorError(
            f"A prior must be a NumPyro model, which is a function, but this is a {type(model).__name__}. "
            "Wrap an array in priors.dirichlet, a log in priors.from_log, and a distribution in a function "
            "that calls numpyro.sample('T', ...)."
        )
    return UserModel(model)


@contextmanager
def own_settings() -> Iterator[None]:
    """Double precision, and no NumPyro validation, which would reject a zero concentration."""
    import jax
    import numpyro

    with jax.enable_x64(True), numpyro.validation_enabled(False):
        yield


def unwrapped(distribution: Any) -> Any:
    """A distribution without the wrappers that plates and `to_event` add."""
    import numpyro.distributions as dist

    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


@dataclass(frozen=True, eq=False, repr=False)
class UserModel(Prior):
    """A function of no argument, or of the resolved task."""

    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _task_parameter(self) -> inspect.Parameter | None:
        parameters = inspect.signature(self.function).parameters
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        required = [p for p in parameters.values() if p.default is p.empty and p.kind not in variadic]
        if len(required) > 1:
            raise PriorError(
                f"The prior {self.name} needs the arguments {', '.join(p.name for p in required)}. A prior takes "
                "no argument, or only the task; fix the others with functools.partial."
            )
        return required[0] if required else parameters.get("task")

    def __call__(self, task: Task | None = None) -> Any:
        parameter = self._task_parameter()
        if parameter is None or (task is None and parameter.default is not parameter.empty):
            return self.function()
        if task is None:
            raise PriorError(f"The prior {self.name} takes the task. Pass one, such as `fit.task`.")
        if parameter.kind is parameter.POSITIONAL_ONLY:
            return self.function(task)
        return self.function(**{parameter.name: task})

    def trace(self, task: Task | None) -> dict[str, Any]:
        """The model's sites. `T` gets a placeholder, since drawing a large Dirichlet takes minutes."""
        from numpyro import handlers

        def placeholder(site: dict[str, Any]) -> Any:
            if site["type"] == "sample" and site["name"] == "T" and site["value"] is None:
                shape = site["fn"].shape(site["kwargs"]["sample_shape"])
                return np.broadcast_to(1 / shape[-1] if shape else 1.0, shape)
            return None

        try:
            with own_settings():
                model = handlers.substitute(handlers.seed(self, 0), substitute_fn=placeholder)
                return handlers.trace(model).get_trace(task)
        except InputError:
            raise
        except Exception as cause:
            frames = traceback.extract_tb(cause.__traceback__)
            own = [frame for frame in frames if frame.name == self.name] or frames
            raise PriorError(
                f"The prior {self.name} raised {type(cause).__name__}: {cause} "
                f"({own[-1].filename}, line {own[-1].lineno}). Correct the model so that it runs on its own."
            ) from cause

    def shape(self) -> tuple[int, ...]:
        if self._task_parameter() is not None:
            return ()
        shape = np.shape(self._target(self.trace(None))["value"])
        return shape[:2] if len(shape) == 3 else ()

    def _target(self, sites: dict[str, Any]) -> dict[str, Any]:
        if "T" not in sites or sites["T"]["type"] == "plate":
            raise PriorError(
                f"The prior {self.name} has no site named 'T' (it has {listing(map(repr, sites)) or 'no sites'}). "
                "Declare the transitions with numpyro.sample('T', dist.Dirichlet(...))."
            )
        return sites["T"]

    def read(self, problem: Problem, notes: list[str]) -> DirichletPrior:
        import numpyro.distributions as dist

        sites = self.trace(problem.task)
        site = self._target(sites)
        others = [name for name, s in sites.items() if name != "T" and s["type"] in ("sample", "param")]
        plain = site["type"] == "sample" and not site["is_observed"] and site["scale"] is None
        if others or not plain or type(unwrapped(site["fn"])) is not dist.Dirichlet:
            raise PriorError(
                f"The prior {self.name} must have one random site, 'T': a Dirichlet that is not observed, scaled "
                f"or masked. {f'Fix the values of {listing(map(repr, others))}.' if others else 'Rewrite it so.'}"
            )
        name = "The concentration of the prior's T"
        alpha = np.broadcast_to(np.asarray(unwrapped(site["fn"]).concentration, float), np.shape(site["value"]))
        return DirichletPrior.from_rows(problem.layout.rows_of(alpha, name, PriorError), problem.layout, name, notes)

    def __repr__(self) -> str:
        return f"<prior: {self.name}>"
