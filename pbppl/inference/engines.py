"""Which engine serves which prior. JAX is imported only for a prior that needs it."""

from typing import Any

from pbppl.errors import OptionError
from pbppl.inference.dirichlet import DirichletFamily
from pbppl.inference.family import Family
from pbppl.inference.gaussian import GaussianFamily
from pbppl.inference.normal import NormalFamily
from pbppl.inference.targets import Bellman
from pbppl.labels import listing
from pbppl.priors.data import DirichletPrior, GaussianPrior, NormalPrior
from pbppl.problem import Problem

ENGINES = ("auto", "exact", "nuts", "svi")


def family_of(prior: Any, problem: Problem, reference: float, engine: str, draws: int | None, seed: int) -> Family:
    """The posteriors of a prior that has been read. A conjugate prior's are exact whatever the engine."""
    if isinstance(prior, DirichletPrior):
        return DirichletFamily(problem, prior, reference)
    if isinstance(prior, NormalPrior):
        return NormalFamily(Bellman(problem), prior, reference)
    if isinstance(prior, GaussianPrior):
        return GaussianFamily(Bellman(problem), prior, reference)
    if engine == "exact":
        latents = listing(map(repr, [*prior.shapes, *prior.enumeration.settings]))
        raise OptionError(
            f"engine='exact' needs one Dirichlet or Normal site with constant parameters, but this prior "
            f"{f'has the latent sites {latents}' if latents else 'is a fixed value'}. Leave `engine` out."
        )

    from pbppl.inference.latent import LatentFamily
    from pbppl.inference.sites import TransitionSite, ValueSite

    site = TransitionSite(problem) if prior.target == "T" else ValueSite(Bellman(problem), not prior.kind, reference)
    return LatentFamily(prior, site, reference, "svi" if engine == "svi" else "nuts", draws, seed)
