"""A user's own function as a prior."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pbppl.core.errors import PriorError
from pbppl.core.parallel import HoldsUserCode
from pbppl.data.task import Task
from pbppl.modelling.base import Prior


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
        function = inspect.unwrap(self.function)  # NumPyro's handlers wrap a model.
        function = getattr(function, "func", function)
        return getattr(function, "__name__", type(function).__name__)

    def task_parameter(self) -> inspect.Parameter | None:
        parameters = inspect.signature(self.function).parameters
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        required = [p for p in parameters.values() if p.default is p.empty and p.kind not in variadic]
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
