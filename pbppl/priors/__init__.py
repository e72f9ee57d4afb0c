"""Ready-made priors. Each is a NumPyro model, like one that you would write yourself."""

from pbppl.priors.builtin import dirichlet, from_log, normal, rewards

__all__ = ["dirichlet", "from_log", "normal", "rewards"]
