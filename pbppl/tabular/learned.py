"""`LearnedTable`: all that a fit asks of what was learned on a table of states."""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from pbppl.bounds.evidence import Score
from pbppl.core.arrays import Floats, Ints
from pbppl.data.task import Task
from pbppl.modelling.base import SiteDraws
from pbppl.study.acting import Rows
from pbppl.study.answers import Estimate, Improvement, posterior_gain
from pbppl.study.learned import Figure, Section
from pbppl.study.options import Options
from pbppl.tabular import acting, predictive, storage
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.options import bound_for
from pbppl.tabular.priors.reading import site_draws
from pbppl.tabular.problem import action_indices
from pbppl.tabular.problem.policies import given_policy
from pbppl.tabular.trial import TableDesign
from pbppl.tabular.views import export, lines, plots, privacy, report
from pbppl.tabular.views.changes import changes, count_changes
from pbppl.tabular.views.warnings import belief_warnings

_FOR_FEATURES = "is for a log that was read with `features`. Use `policy_table`."


class LearnedTable(TableBeliefs):
    """`Learned` and `Fit` describe its members."""

    lacks = MappingProxyType(dict.fromkeys(("relevance", "rules", "plot_relevance"), _FOR_FEATURES))

    @property
    def task(self) -> Task:
        return self.problem.task

    @property
    def choices(self) -> Ints:
        return self.plan.pairs

    @property
    def policy(self) -> Ints:
        return action_indices(self.problem.layout, self.likeliest)

    @property
    def decisions(self) -> Ints:
        return self.policy

    @property
    def probabilities(self) -> Floats:
        return np.moveaxis(self.problem.layout.to_table(self.adopted.T, 0), (0, 1), (-2, -1))

    @property
    def trust(self) -> Floats:
        return self.problem.layout.to_table(self.belief.trust, np.nan)

    @property
    def engine(self) -> str:
        return self.posterior.engine

    @property
    def score(self) -> Score:
        return self.plan.score

    @property
    def kl_se(self) -> float:
        return self.posterior.kl_se

    @property
    def settings(self) -> dict[str, Any]:
        return {"lam": self.lam_option, "caution": self.planner.caution, "draws": self.draws}

    @property
    def fitting_warnings(self) -> tuple[str, ...]:
        return self.plan.warnings

    def bound_names(self, options: Options) -> tuple[str, str]:
        return self.bound_name, bound_for(options, self.belief.site).name

    def believed_gain(self, lower: float | None) -> Improvement | None:
        if self.baseline is None:
            return None
        ours, theirs = self.value_draws @ self.task.start
        return posterior_gain(ours, theirs, self.options.delta, lower)

    def evaluate(self, policy: Any) -> Estimate:
        return self.believed(self.values(given_policy(self.problem.layout, self.study.log, policy, "policy"))[0])

    def sample_policies(self, n: int, seed: int) -> Ints:
        layout = self.problem.layout
        pairs = [layout.first_pairs(batch) for batch in self.belief.optimal_pairs(n, seed)]
        return action_indices(layout, np.concatenate(pairs))

    @property
    def evidence_of(self) -> str | None:
        return "transitions" if self.belief is self.belief.transitions else None

    @property
    def predictive(self) -> float:
        return predictive.predictive_score(self.study, self.belief)

    def evidence_error(self, other: "LearnedTable") -> float:
        return predictive.evidence_error(self.posterior, other.posterior)

    @property
    def site_draws(self) -> SiteDraws:
        return site_draws(self.posterior)

    def arviz_groups(self, groups: list[str], include_target: bool | None) -> dict[str, Any]:
        return export.to_arviz(self, groups, include_target)

    def rows(self, source: Any, step: int | str, columns: Any, encoding: str | None) -> Rows:
        return acting.table_rows(self, source, step, columns, encoding)

    def act(self, rows: Rows, rng: np.random.Generator) -> Ints:
        return acting.actions_for(self, rows, rng)

    def details(self, rows: Rows, chosen: Ints) -> dict[str, Any]:
        return acting.details_of(self, rows, chosen)

    def preferences(self, rows: Rows) -> Floats:
        return acting.preferences(self, rows)

    def predict(self, rows: Rows) -> Floats:
        return acting.at_rows(self.problem.layout, self.q_values, rows, np.nan)

    def policy_table(self) -> pd.DataFrame:
        layout = self.problem.layout
        policy = np.atleast_2d(self.adopted)
        step, pairs = np.nonzero(policy)
        state = layout.state[pairs]
        table = pd.DataFrame(
            {
                "step": step,
                "state": layout.states.take(state),
                "action": layout.actions.take(layout.action[pairs]),
                "value": self.mean_values[step, state],
                "visits": self.problem.pooled_visits[pairs].astype(int),
                "trust": self.belief.trust[pairs],
                "p_best": np.atleast_2d(self.p_best)[step, pairs],
                "basis": self.basis[pairs],
            }
        )
        if self.safe is not None or self.options.budget is not None:
            table.insert(3, "probability", policy[step, pairs])
        if self.safe is not None:
            table.insert(4, "change", changes(self)[0][step, state] >= 0)
        return table if layout.horizon else table.drop(columns="step")

    def design(self) -> TableDesign:
        return TableDesign(self)

    @property
    def state_columns(self) -> Sequence[str]:
        return self.problem.layout.state_columns

    def lines(self, value: Estimate, gain: Improvement | None) -> dict[str, str]:
        return lines.lines(self, value, gain)

    def policy_line(self) -> str:
        return lines.policy_line(self)

    def prior_line(self) -> str:
        return lines.prior_line(self)

    def warnings(self, value: Estimate) -> list[str]:
        return belief_warnings(self, value)

    def count_changes(self) -> tuple[int, int]:
        return count_changes(self)

    def sections(self, lines: dict[str, str]) -> list[Section]:
        return report.sections(self, lines["Policy"])

    def figures(self) -> list[Figure]:
        over = "at each step" if self.problem.layout.horizon else "over what the log did"
        figures: list[Figure] = [
            (f"The recommended action {over}", self.plot_policy),
            ("How often each action was tried", self.plot_coverage),
        ]
        if self.prior_name is not None and not all(np.isnan(score.objective) for score in self.known_curve.values()):
            figures.append(
                ("The bound that chooses trust, and its two terms. It is not the guarantee", self.plot_bound)
            )
        return figures

    def misfit(self) -> tuple[list[dict[str, str]], Callable[[Any], Any]] | None:
        return None if self.prior_name is None else (report.worst_pairs(self), self.plot_trust)

    def withheld(self, words: str, *, quoted: bool = False) -> str:
        rare = self.problem.layout.states.take(np.flatnonzero(privacy.rare_states(self)))
        return privacy.withheld(words, rare, quoted=quoted)

    def plot_bound(self, ax: Any) -> Any:
        return plots.bound(self, ax)

    def plot_trust(self, ax: Any) -> Any:
        return plots.trust(self, ax)

    def plot_coverage(self, ax: Any) -> Any:
        return plots.coverage(self, ax)

    def plot_policy(self, ax: Any) -> Any:
        return plots.policy(self, ax)

    def tree(self) -> dict[str, Any]:
        return storage.beliefs_tree(self)
