"""Ready-made priors. Each for a table of states is a NumPyro model, like one that you would write yourself."""

from pbppl.core.errors import PriorError
from pbppl.data import Log
from pbppl.features.declared import Logged, simulator, values
from pbppl.modelling.base import Prior
from pbppl.tabular.priors.builtin import FromLog, checked_strength, dirichlet, normal, rewards

__all__ = ["dirichlet", "from_log", "normal", "rewards", "simulator", "values"]


def from_log(log: Log, strength: float | None = None) -> Prior:
    """A prior from another log: each pair that it visits is worth `strength` visits, split as it saw them.

    Unless the task declares them, it carries that log's mean rewards too, pooled, and worth no more visits than
    stand behind them. It says nothing about the other pairs. The two logs are aligned by label, and must not
    overlap.

    A log of measurements takes no `strength`: it gives the Q-values learned from it, and the evidence weighs them.

    Example:
        >>> from_log(Log.from_counts([[[3, 1]], [[0, 4]]]), strength=10)
        <prior: a log of 8 transitions as counts, strength 10>
    """
    if not isinstance(log, Log):
        raise PriorError(f"from_log needs a pbppl.Log, but got a {type(log).__name__}. Make one with read_log.")
    if log.features is not None:
        if strength is not None:
            raise PriorError("A log of measurements takes no `strength`, as the evidence weighs it. Leave that out.")
        return Logged(log)
    return FromLog(log, checked_strength(strength))
