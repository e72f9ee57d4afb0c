"""`temper`: a prior, trusted only in part."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pbppl.core import checks
from pbppl.core.errors import OptionError, PriorError
from pbppl.core.labels import listing
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.base import Prior, UserModel, as_prior, unwrapped
from pbppl.modelling.precision import without_validation
from pbppl.tabular.inference.data import DirichletPrior, RewardPrior
from pbppl.tabular.posterior import Tempering
from pbppl.tabular.priors.reading import ReadyMade, implied_shape, read_prior
from pbppl.tabular.problem import Problem
from pbppl.tabular.targets import TARGETS

_UNTEMPERED = "_untempered"


def temper(model: Callable[..., Any], lam: float, *, task: Task | None = None, bound: str = "evidence") -> Prior:
    """The prior at trust λ, itself a NumPyro model.

    Dirichlet(α) becomes Dirichlet(λα + (1 − λ)α_ref), and a Normal's precision is mixed with the
    reference's likewise. Hyperpriors stay as they are. Any other `T`, `Q` or `R` is renamed, as in
    `T_untempered`, and a new site is drawn around it, the more tightly the larger λ. With no log to pool, the
    reference for `R` has the site's own mean and variance over all pairs.

    Args:
        model: The prior.
        lam: From 0, which ignores the prior, to 1, which leaves it as it is.
        task: Needed for a `Q` site, for a model that takes the task, and if `successors` has padding.
        bound: Picks the reference. It is one even pseudo-count, or a wide Normal, for ``"evidence"``, and
            nothing for ``"paper"``.

    Example:
        >>> from numpyro import handlers
        >>> from pbppl import priors
        >>> half = temper(priors.dirichlet([[[1, 0]], [[0, 1]]], strength=10), 0.5)
        >>> print(handlers.trace(handlers.seed(half, 0)).get_trace()["T"]["fn"].concentration[0])
        [[5.25 0.25]]
    """
    lam = checks.number(lam, "lam (λ)", "a number from 0 to 1", lambda x: 0 <= x <= 1)
    reference_weight = float(checks.choice(bound, "bound", ("evidence", "paper")) == "evidence")
    if lam == 0 and not reference_weight:
        raise OptionError(
            "At lam=0 the paper's reference is flat, which is no distribution. Use a lam above 0, or bound='evidence'."
        )
    prior = as_prior(model)
    tempered = _Tempered(prior, lam, reference_weight, task)
    if task is not None or not (isinstance(prior, UserModel) and prior.task_parameter()):
        tempered = tempered.checked(task)
    return tempered


@dataclass(frozen=True, eq=False, repr=False)
class _Tempered(ReadyMade):
    prior: Prior
    lam: float
    reference_weight: float
    task: Task | None
    targets: tuple[str, ...] = ()

    def checked(self, task: Task | None) -> "_Tempered":
        """With the names of the model's targets in this task. Raises if they can't be tempered."""
        from pbppl.modelling.tracing import children
        from pbppl.tabular.priors.traced import conjugate_kind, outline, targets_of

        trace = outline(self.prior, task)
        sites, _ = targets_of(trace, self.prior, task)
        for name, site in sites.items():
            if conjugate_kind(site) and self.lam < 1 and (dependants := children(self.prior, task, trace, name)):
                raise PriorError(
                    f"The site {name!r} can't be tempered on its own, since {listing(map(repr, dependants))} "
                    "depends on it. Fold that information into its parameters, or pass `lam` to select."
                )
        checked = replace(self, targets=tuple(sites))
        outline(checked, task)
        return checked

    def __call__(self, task: Task | None = None) -> Any:
        """The target's parameters are rewritten, since scaling its density would not do."""
        import numpyro

        from pbppl.tabular.priors.traced import conjugate_kind

        task = task or self.task
        targets = self.targets or self.checked(task).targets
        relaxed: list[dict[str, Any]] = []

        def rewrite(site: dict[str, Any]) -> None:
            if site["type"] not in ("sample", "deterministic") or site["name"] not in targets:
                return
            if conjugate_kind(site):
                fn = site["fn"]
                tempered = TARGETS[site["name"]].tempered(
                    unwrapped(fn), fn.shape(), task, self.lam, self.reference_weight
                )
                site["fn"] = tempered.to_event(fn.event_dim - tempered.event_dim)
            elif self.lam < 1 and not self.reference_weight and TARGETS[site["name"]].has_flat_reference:
                raise PriorError(
                    f"Under the paper's bounds the site {site['name']!r} is tempered by raising the whole density to "
                    "the power λ, which is no model that can be sampled. Use bound='evidence', or pass `lam` to select."
                )
            elif self.lam < 1:
                site["name"] += _UNTEMPERED
                relaxed.append(site)

        handler = numpyro.primitives.Messenger()
        handler.process_message = rewrite
        with without_validation():
            with handler:
                result = self.prior(task)
            for site in relaxed:
                target = TARGETS[site["name"].removesuffix(_UNTEMPERED)]
                weight = float(Tempering.relaxed([self.lam], target.kappa).prior_weight[0])
                result = numpyro.sample(target.name, target.relaxed(site["value"], weight, task))
        return result

    def read(self, problem: Problem) -> Any:
        from pbppl.tabular.priors.traced import read_model

        checked = self.checked(problem.task)
        if isinstance(data := read_prior(self.prior, problem), DirichletPrior | RewardPrior):
            return data.tempered(self.lam, self.reference_weight)  # Tracing would make the even part dense.
        return read_model(checked, problem)

    def shape(self) -> tuple[int, ...]:
        return implied_shape(self.prior)

    def source_log(self) -> Log | None:
        return self.prior.source_log()

    def describe(self) -> str:
        return f"{self.prior.describe()}, tempered to λ = {self.lam:g}"
