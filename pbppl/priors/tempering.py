"""`temper`: a prior, trusted only in part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pbppl import checks
from pbppl.errors import OptionError, PriorError
from pbppl.log import Log
from pbppl.priors.data import DirichletPrior
from pbppl.priors.model import as_prior, unwrapped
from pbppl.priors.ready import Prior, reference_concentration
from pbppl.problem import Problem
from pbppl.task import Task


def temper(model: Callable[..., Any], lam: float, *, task: Task | None = None, bound: str = "evidence") -> Prior:
    """The prior at trust λ, itself a NumPyro model: Dirichlet(α) becomes Dirichlet(λα + (1 − λ)α_ref).

    Args:
        model: The prior.
        lam: From 0, which ignores the prior, to 1, which leaves it as it is.
        task: Needed if the model takes the task, or if `successors` has padding.
        bound: Picks the reference. α_ref is 1/K for ``"evidence"``, and 0 for ``"paper"``.

    Example:
        >>> from numpyro import handlers
        >>> from pbppl import priors
        >>> half = temper(priors.dirichlet([[[1, 0]], [[0, 1]]], strength=10), 0.5)
        >>> print(handlers.trace(handlers.seed(half, 0)).get_trace()["T"]["fn"].concentration[0])
        [[5.25 0.25]]
    """
    lam = checks.number(lam, "lam (λ)", "a number from 0 to 1", lambda x: 0 <= x <= 1)
    reference = float(checks.choice(bound, "bound", ("evidence", "paper")) == "evidence")
    if lam == 0 and not reference:
        raise OptionError(
            "At lam=0 the paper's reference is Dirichlet(0), which is no distribution. "
            "Use a lam above 0, or bound='evidence'."
        )
    return _Tempered(as_prior(model), lam, reference, task)


@dataclass(frozen=True, eq=False, repr=False)
class _Tempered(Prior):
    prior: Prior
    lam: float
    reference: float
    task: Task | None

    def __call__(self, task: Task | None = None) -> Any:
        import jax.numpy as jnp
        import numpyro
        import numpyro.distributions as dist

        task, found = task or self.task, []

        def rewrite(site: dict[str, Any]) -> None:
            if site["name"] != "T" or site["type"] == "plate":
                return
            if site["type"] != "sample" or type(unwrapped(site["fn"])) is not dist.Dirichlet:
                raise PriorError("The prior's site 'T' can't be tempered. Make it a Dirichlet.")
            fn = site["fn"]
            alpha = jnp.broadcast_to(unwrapped(fn).concentration, fn.shape())
            even = reference_concentration(fn.shape(), task)
            alpha = jnp.where(alpha.any(axis=-1, keepdims=True), alpha, even)
            tempered = self.lam * alpha + (1 - self.lam) * self.reference * even
            site["fn"] = dist.Dirichlet(tempered, validate_args=False).to_event(len(fn.event_shape) - 1)
            found.append(site["name"])

        handler = numpyro.primitives.Messenger()
        handler.process_message = rewrite
        with numpyro.validation_enabled(False), handler:
            result = self.prior(task)
        if not found:
            raise PriorError("The prior has no site named 'T' to temper. Declare one with numpyro.sample.")
        return result

    def read(self, problem: Problem, notes: list[str]) -> DirichletPrior:
        return self.prior.read(problem, notes).tempered(self.lam, self.reference)

    def shape(self) -> tuple[int, ...]:
        return self.prior.shape()

    def source_log(self) -> Log | None:
        return self.prior.source_log()

    def __repr__(self) -> str:
        return f"{repr(self.prior)[:-1]}, tempered to λ = {self.lam:g}>"
