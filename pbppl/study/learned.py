"""`Learned`: a policy with the posterior behind it, and all that is shown or saved of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pbppl.bounds.evidence import Score
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import WrongSpace
from pbppl.core.labels import Labels
from pbppl.data.task import Task, for_each_action
from pbppl.modelling.base import SiteDraws
from pbppl.study.acting import Rows, generator
from pbppl.study.answers import Baseline, Estimate, Improvement, SafeChoice
from pbppl.study.budget import Frontier, Planner, Prices
from pbppl.study.design import Design
from pbppl.study.options import Options
from pbppl.study.study import Study

Figure = tuple[str, Callable[[Any], Any]]


class Section(NamedTuple):
    """A part of the report: a heading, some text, a table of rows that share their keys, and titled lines."""

    heading: str
    text: str
    rows: Sequence[Mapping[str, str]] = ()
    lines: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, eq=False)
class Learned(ABC):
    """What a state space learned. Costly members are computed when first asked for.

    Attributes:
        baseline: What the policy is to improve on.
        safe: With `safe=True`, what the holdout made of the proposed policy.
    """

    study: Study
    options: Options
    baseline: Baseline | None = field(default=None, kw_only=True)
    safe: SafeChoice | None = field(default=None, kw_only=True)
    #: What one of its states is called.
    state_name: ClassVar[str] = "state"
    #: The members of `Fit` that only another state space has, each with what to use in its place.
    lacks: ClassVar[Mapping[str, str]]
    #: The costly members that owe nothing to the baseline or to `safe`.
    of_learning: ClassVar[Collection[str]]

    def beside(
        self, study: Study, options: Options, baseline: Baseline | None = None, safe: SafeChoice | None = None
    ) -> Self:
        """The same learning, on a study like its own and with a baseline."""
        kept = {*self.of_learning, "frontier", "prices", "proposed"}
        copy = replace(self, study=study, baseline=baseline, safe=safe, options=options)
        vars(copy).update({name: value for name, value in vars(self).items() if name in kept})
        return copy

    def own(self, member: str) -> Any:
        """A member that only some state spaces have, by its name in `Fit`."""
        if member in self.lacks:
            raise WrongSpace(f"`{member}` {self.lacks[member]}")
        return getattr(self, member)

    # What was learned.

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    def actions(self) -> Labels:
        return self.task.actions or Labels()

    @property
    @abstractmethod
    def planner(self) -> Planner: ...

    @property
    @abstractmethod
    def choices(self) -> Ints:
        """The learner's action in every state and stage, with no budget."""

    @cached_property
    def frontier(self) -> Frontier | None:
        """Its policies within any limit on the budget's resource, if there is a budget."""
        return self.frontier_of(self.planner) if self.options.budget else None

    @property
    def uses(self) -> Floats:
        """(A,) how much of the budget's resource each action takes."""
        return for_each_action(self.options.uses, self.actions)

    def frontier_of(self, planner: Planner) -> Frontier:
        assert self.options.budget is not None
        return Frontier(planner, self.uses, self.options.budget.limit)

    @cached_property
    def prices(self) -> Prices:
        return Prices() if self.frontier is None else self.frontier.prices(self.frontier.limit)

    @cached_property
    def proposed(self) -> Floats:
        """The learner's own policy, within any budget."""
        return self.planner.policy(self.choices) if self.frontier is None else self.frontier.policy(self.prices)

    @property
    @abstractmethod
    def decisions(self) -> Ints:
        """The actions by which two fits to one log agree or differ; −1 where there is nothing to decide."""

    @property
    @abstractmethod
    def prior_name(self) -> str | None: ...

    @property
    @abstractmethod
    def lam(self) -> float:
        """The mean trust in the prior."""

    @property
    @abstractmethod
    def engine(self) -> str: ...

    @property
    @abstractmethod
    def score(self) -> Score:
        """The bound that chose the trust, at its best."""

    @property
    @abstractmethod
    def kl_se(self) -> float: ...

    @property
    @abstractmethod
    def curve(self) -> dict[float, Score]:
        """That bound at each λ."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The options whose value the learner chose or resolved."""

    @property
    @abstractmethod
    def fitting_warnings(self) -> tuple[str, ...]: ...

    def bound_names(self, options: Options) -> tuple[str, str]:
        """The name of the bound that chose its trust, and of the one that these options would have used."""
        return "evidence", str(options.bound)

    # What its model believes.

    @property
    @abstractmethod
    def believed_value(self) -> Estimate: ...

    @abstractmethod
    def believed_gain(self, lower: float | None) -> Improvement | None:
        """The model's own belief in the gain, whose guarantee is `lower`, if it has one."""

    @property
    @abstractmethod
    def evidence_of(self) -> Hashable:
        """What in the log it predicts; `None` for Bellman targets of its own. Fits compare only where this is equal."""

    @property
    def evidence(self) -> float:
        """How well it predicts that."""
        return self.score.objective

    @property
    @abstractmethod
    def predictive(self) -> float:
        """The mean log probability of a transition that it has not seen, or NaN."""

    @abstractmethod
    def evidence_error(self, other: Self) -> float:
        """The standard error of its evidence less another's."""

    @property
    @abstractmethod
    def site_draws(self) -> SiteDraws: ...

    @abstractmethod
    def arviz_groups(self, groups: list[str], include_target: bool | None) -> dict[str, Any]:
        """A data set for each of these groups that it has."""

    # How it acts.

    @abstractmethod
    def rows(self, source: Any, step: int | str, columns: Any, encoding: str | None) -> Rows:
        """Today's rows, from the arguments of `Fit.act`."""

    @abstractmethod
    def act(self, rows: Rows, rng: np.random.Generator) -> Ints:
        """(n,) each row's action, or −1."""

    def chances(self, rows: Rows) -> Floats | None:
        """(n, A) the probabilities behind `act`, for a state space whose policies can't be listed."""
        return None

    def as_policy(self, frame: pd.DataFrame, step: int = 0) -> Any:
        """What `act` draws from, so that a fit which mixes actions can be judged as a policy."""
        rows = self.rows(frame, step, None, None)
        if (chances := self.chances(rows)) is None:
            return rows.answer(self.actions, self.act(rows, generator(None)))["action"]
        return rows.by_action(self.actions, chances).fillna(0)

    @abstractmethod
    def details(self, rows: Rows, chosen: Ints) -> dict[str, Any]:
        """What else `Fit.act` can say of each row and its action."""

    @abstractmethod
    def preferences(self, rows: Rows) -> Floats:
        """(n, A) what the choice maximises with no budget; −∞ for an action that it may not take."""

    @abstractmethod
    def predict(self, rows: Rows) -> Floats:
        """(n, A) the posterior mean of Q, or NaN."""

    @abstractmethod
    def policy_table(self) -> pd.DataFrame: ...

    @abstractmethod
    def design(self) -> Design:
        """What a trial needs to know."""

    @property
    @abstractmethod
    def state_columns(self) -> Sequence[str]:
        """The columns that it acts on."""

    def take_prior(self, functions: Sequence[Callable[..., Any]]) -> None:  # noqa: B027
        """Give a loaded fit the function that it needs in order to act, if it needs one."""

    # What is shown and saved of it.

    @abstractmethod
    def lines(self, value: Estimate, gain: Improvement | None) -> dict[str, str]:
        """Its lines of the summary, by title. It may compare its beliefs with these estimates."""

    @abstractmethod
    def policy_line(self) -> str:
        """What to do, in a line."""

    @abstractmethod
    def prior_line(self) -> str:
        """What the prior did, in a line."""

    def warnings(self, value: Estimate) -> list[str]:
        """What its belief in the value rests on, where that is little."""
        return []

    @abstractmethod
    def count_changes(self) -> tuple[int, int]:
        """In how many states or rows a safe fit kept a change, and in how many it left one for more data."""

    @abstractmethod
    def sections(self, lines: dict[str, str]) -> list[Section]:
        """The report's account of the policy, which may quote the printout's `lines`."""

    @abstractmethod
    def figures(self) -> list[Figure]:
        """The report's plots, each a title and a function of the axes."""

    def misfit(self) -> tuple[list[dict[str, str]], Callable[[Any], Any]] | None:
        """For the report, where the prior is most wrong: a table, and a plot of trust."""
        return None

    def equations(self) -> list[dict[str, str]]:
        """For the report, how well each equation of its model predicts the log."""
        return []

    def withheld(self, words: str, *, quoted: bool = False) -> str:
        """Words for the report, without any label that would give a few rows away. Warnings have theirs `quoted`."""
        return words

    @abstractmethod
    def plot_bound(self, ax: Any) -> Any: ...

    @abstractmethod
    def plot_coverage(self, ax: Any) -> Any: ...

    @abstractmethod
    def plot_policy(self, ax: Any) -> Any: ...

    @abstractmethod
    def tree(self) -> dict[str, Any]:
        """Plain data and arrays. All that needs the prior's function is computed now, since that can't be saved."""
