"""Ready-made priors. Each for a table of states is a NumPyro model, like one that you would write yourself."""

from pbppl.priors.builtin import dirichlet, from_log, normal, rewards
from pbppl.priors.measured import simulator, values

__all__ = ["dirichlet", "from_log", "normal", "rewards", "simulator", "values"]
