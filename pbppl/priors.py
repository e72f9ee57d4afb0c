"""Ready-made priors. Each for a table of states is a NumPyro model, like one that you would write yourself."""

from pbppl.features.declared import simulator, values
from pbppl.tabular.priors.builtin import dirichlet, from_log, normal, rewards

__all__ = ["dirichlet", "from_log", "normal", "rewards", "simulator", "values"]
