"""`temper`: a prior, trusted only in part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pbppl import checks
from pbppl.data import Log
from pbppl.errors import OptionError, PriorError
from pbppl.labels import listing
from pbppl.priors.base import Prior
from pbppl.priors.data import DirichletPrior
from pbppl.priors.model import UserModel, as_prior
from pbppl.priors.running import family, run, target_of
from pbppl.problem import Problem
from pbppl.task import Task


def temper(model: Callable[..., Any], lam: float, *, task: Task | None = None, bound: str = "evidence") -> Prior:
    """The prior at trust λ, itself a NumPyro model.

    Dirichlet(α) becomes Dirichlet(λα + (1 − λ)α_ref), and a Normal's precision is mixed with the
    reference's likewise. Hyperpriors stay as they are. Any other `T` or `Q` is renamed
    `T_untempered` or `Q_untempered`, and a new site is drawn around it, the more tightly the larger λ.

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
    reference = float(checks.choice(bound, "bound", ("evidence", "paper")) == "evidence")
    if lam == 0 and not reference:
        raise OptionError(
            "At lam=0 the paper's reference is flat, which is no distribution. Use a lam above 0, or bound='evidence'."
        )
    prior = as_prior(model)
    tempered = _Tempered(prior, lam, reference, task)
    if task is not None or not (isinstance(prior, UserModel) and prior.task_parameter()):
        tempered.check(task)
    return tempered


@dataclass(frozen=True, eq=False, repr=False)
class _Tempered(Prior):
    prior: Prior
    lam: float
    reference: float
    task: Task | None

    def check(self, task: Task | None) -> None:
        """Raise if the model can't be tempered."""
        from pbppl.priors.structure import children

        trace = run(self.prior, task)
        site = target_of(trace, self.prior)
        if family(site) and self.lam < 1 and (dependants := children(self.prior, task, trace, site["name"])):
            raise PriorError(
                f"The site {site['name']!r} can't be tempered on its own, since {listing(map(repr, dependants))} "
                "depends on it. Fold that information into its parameters, or pass `lam` to select."
            )
        run(self, task)

    def __call__(self, task: Task | None = None) -> Any:
        from pbppl.priors.rewriting import run_tempered

        return run_tempered(self.prior, task or self.task, self.lam, self.reference)

    def read(self, problem: Problem, notes: list[str]) -> Any:
        from pbppl.priors.reading import read_model

        self.check(problem.task)
        own_notes: list[str] = []
        if isinstance(data := self.prior.read(problem, own_notes), DirichletPrior):
            notes += own_notes
            return data.tempered(self.lam, self.reference)  # Tracing would make the even part dense.
        return read_model(self, problem, notes)

    def shape(self) -> tuple[int, ...]:
        return self.prior.shape()

    def source_log(self) -> Log | None:
        return self.prior.source_log()

    def describe(self) -> str:
        return f"{self.prior.describe()}, tempered to λ = {self.lam:g}"
