"""`LearnedFeatures`: all that a fit asks of what was learned on features."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from pbppl.bounds.evidence import Score
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.drawing import bound_curve
from pbppl.core.errors import PolicyError, PriorError, WrongSpace
from pbppl.data.column import objects
from pbppl.data.rows import beside
from pbppl.data.task import Task
from pbppl.features import storage
from pbppl.features.acting import measured_rows
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.mimic import Mimic
from pbppl.features.policies import choosing
from pbppl.features.stand_in import stand_in
from pbppl.features.steps import steps_of
from pbppl.features.trial import MeasuredDesign
from pbppl.features.views import export, lines, plots
from pbppl.modelling.base import SiteDraws, name_of
from pbppl.study.acting import Rows, drawn_actions, generator
from pbppl.study.answers import Estimate, Improvement
from pbppl.study.learned import Figure, Section
from pbppl.study.study import Study

_FOR_TABLES = "is about a table of states, and this fit is on measurements."
_INSTEAD = {
    "policy": "`act` or `rules`",
    "probabilities": "`act`",
    "trust": "`lam`, which holds for all rows",
    "evaluate": "pbppl.certify for another policy",
    "sample_policies": "`act`",
    "plot_trust": "`plot_bound`",
}


class LearnedFeatures(FeatureBeliefs):
    """`Learned` and `Fit` describe its members."""

    state_name = "logged row"
    lacks = MappingProxyType({name: f"{_FOR_TABLES} Use {instead}." for name, instead in _INSTEAD.items()})

    @property
    def task(self) -> Task:
        return self.steps.task

    @property
    def score(self) -> Score:
        """The KL includes the latent sites'. The objective has paid for those by leaving each step out."""
        score = self.plan.score
        return replace(score, kl=score.kl + self.record.kl) if self.record else score

    @property
    def kl_se(self) -> float:
        return self.record.kl_se if self.record else 0.0

    @property
    def curve(self) -> dict[float, Score]:
        return self.plan.curve

    @property
    def settings(self) -> dict[str, Any]:
        return {"caution": self.plan.policy.caution, "bound": None, "engine": None}

    @property
    def fitting_warnings(self) -> tuple[str, ...]:
        return *self.plan.warnings, *(self.prior.warnings if self.prior else ())

    def believed_gain(self, lower: float | None) -> None:
        """The posterior is about the best policy's values, and has none for a baseline."""

    @property
    def evidence_of(self) -> Hashable:
        """With one step the targets are the logged rewards. With more, only a model of the steps predicts the log."""
        if self.task.horizon == 1:
            return "rewards"
        observed = self.record.observed if self.record else {}
        cells = frozenset((name, column.tobytes()) for name, column in observed.items() if name != "target")
        return cells or None

    @property
    def evidence(self) -> float:
        return super().evidence if self.task.horizon == 1 else float(self.left_out_scores.sum())

    @property
    def predictive(self) -> float:
        return float(self.left_out_scores.mean()) if self.task.horizon != 1 and self.evidence_of else np.nan

    def evidence_error(self, other: "LearnedFeatures") -> float:
        """It comes from the spread of their fits to the steps that are shown."""
        gaps = self.left_out_scores - other.left_out_scores
        return float(np.sqrt(np.var(gaps) * len(self.study.fitted_log if self.task.horizon == 1 else gaps)))

    @property
    def site_draws(self) -> SiteDraws:
        return self.record.sites if self.record else SiteDraws()

    def equations(self) -> list[dict[str, str]]:
        return lines.equation_rows(self.record) if self.record else []

    def arviz_groups(self, groups: list[str], include_target: bool | None) -> dict[str, Any]:
        if include_target:
            raise WrongSpace(f"`include_target` {_FOR_TABLES} Use `act` with details=True.")
        return export.to_arviz(self, groups)

    def rows(self, source: Any, step: int | str, columns: Any, encoding: str | None) -> Rows:
        return measured_rows(self.steps, self.study.log, source, step, columns, encoding)

    def chances(self, rows: Rows) -> Floats | None:
        """(n, A) the policy that is returned; `None` for a logger that is known only by its steps."""
        if self.is_proposed:
            return self.chances_at(rows.state, self.prior_at(rows.state), rows.step)
        chances = self.baseline_at(rows.state, rows.step)
        if chances is None and self.baseline and self.baseline.policy is not None:
            raise PolicyError(
                "This safe fit keeps the baseline, whose function can't be saved. Go on deciding by that function, "
                "or act with the fit that `select` returns."
            )
        return chances

    def act(self, rows: Rows, rng: np.random.Generator) -> Ints:
        chances = self.chances(rows)
        return np.full(len(rows.step), -1) if chances is None else drawn_actions(chances, rng)

    def details(self, rows: Rows, chosen: Ints) -> dict[str, Any]:
        policy = self.priced[0]
        scores = np.sort(policy.scores(rows.state, self.prior_at(rows.state), rows.step))
        margin = np.ptp(scores[:, -2:], axis=1)
        margin[(margin >= (policy.habits.bar / 2 if policy.habits else np.inf)) | (not self.is_proposed)] = np.nan
        tried = np.isin(chosen, self.steps.action)
        if policy.habits is not None:
            tried &= ~policy.habits.untried(policy.encoding.inputs(rows.state))[np.arange(len(chosen)), chosen]
        return {"margin": margin, "far": policy.far(rows.state), "tried": tried}

    def preferences(self, rows: Rows) -> Floats:
        return self.plan.policy.scores(rows.state, self.prior_at(rows.state), rows.step)

    def predict(self, rows: Rows) -> Floats:
        policy = self.plan.policy
        if self.prior is not None and any(each.coefficients[0] for each in policy.posteriors):  # Its level counts too.
            return policy.scores(rows.state, self.prior.at(rows.state), rows.step, cautious=False)
        return policy.scores(rows.state, self.prior_at(rows.state), rows.step, cautious=False)

    def policy_table(self) -> pd.DataFrame:
        steps = self.steps
        actions = objects(self.task.actions or ())
        rows = steps.frame.iloc[steps.state].reset_index(drop=True)
        added = {"step": steps.stage} if steps.stages > 1 else {}
        added["logged_action"] = actions[steps.action]
        if self.is_proposed:
            added["action"] = actions[self.decisions]
        elif self.baseline and self.baseline.policy is not None:
            added["action"] = actions[drawn_actions(self.baseline.policy[steps.stage, steps.state], generator(0))]
        else:
            added["action"] = added["logged_action"]
        return rows.assign(**{beside(name, steps.frame.columns): values for name, values in added.items()})

    def rules(self, depth: int, policy: Floats, seen: Bools) -> Mimic:
        """The tree that mimics a policy at the steps that are `seen`."""
        return Mimic.of(self, policy, seen, depth)

    def design(self) -> MeasuredDesign:
        return MeasuredDesign(self)

    @property
    def state_columns(self) -> Sequence[str]:
        return self.feature_names

    def take_prior(self, functions: Sequence[Callable[..., Any]]) -> None:
        """Whichever of these functions has the prior's name, or the only one, if it gives the values that it gave."""
        prior = self.prior
        if prior is None or prior.solved is not None or not (self.uses_prior or functions):
            return
        named = [function for function in functions if name_of(function) == prior.function_name]
        if not (self.uses_prior or named):  # Only `predict` could need it.
            return
        if not (named or len(functions) == 1):
            raise PriorError(
                f"This fit trusts its prior, whose function {prior.function_name} can't be saved. Pass it, as in "
                f"load(path, prior={prior.function_name}); or for a comparison, pass a list of them."
            )
        steps = self.steps
        for function in named or functions:
            vars(prior).update(function=function)
            if np.allclose(prior.at(steps.frame[:100]), steps.prior[:100], 1e-4, 1e-4 * np.abs(steps.prior).max()):
                return
        raise PriorError(
            f"The function that was passed does not give the values that {prior.function_name} gave when the fit was "
            "saved. Pass that function as it was, or fit the log again."
        )

    def lines(self, value: Estimate, gain: Improvement | None) -> dict[str, str]:
        return lines.lines(self, value)

    def policy_line(self) -> str:
        return lines.policy_line(self)

    def prior_line(self) -> str:
        return lines.prior_line(self)

    def count_changes(self) -> tuple[int, int]:
        steps = self.steps
        known = self.baseline.policy if self.baseline else None
        usual = steps.action == self.decisions if known is None else known[0, steps.state, self.decisions] == 1
        changed = int((~usual).sum())
        return (changed, 0) if self.is_proposed else (0, changed)

    def sections(self, lines: dict[str, str]) -> list[Section]:
        words = "The recommended policy is the baseline."
        if self.is_proposed:
            words = f"The recommended policy takes {lines['Policy']}. Of the measurements, {lines['Columns']}."
        return [Section("The policy in short", words)]

    def figures(self) -> list[Figure]:
        whose = "recommended" if self.is_proposed else "proposed, but not recommended,"
        figures: list[Figure] = [
            (f"The {whose} action at the logged rows, over the columns that matter most", self.plot_policy),
            ("The action that was logged there", self.plot_coverage),
            ("How much each column matters", self.plot_relevance),
        ]
        if self.prior is not None:
            figures.append(("The evidence against trust, and its two terms", self.plot_bound))
        return figures

    def plot_bound(self, ax: Any) -> Any:
        return bound_curve(self.curve, None, ax)

    def plot_coverage(self, ax: Any) -> Any:
        return plots.coverage(self, ax)

    def plot_policy(self, ax: Any) -> Any:
        return plots.policy(self, ax)

    def plot_relevance(self, ax: Any) -> Any:
        return plots.relevance(self, ax)

    @property
    def without_rows(self) -> "LearnedFeatures":
        """For one step: the same policy, beside a log that is made up."""
        log = stand_in(self.study.log)
        steps = steps_of(log, self.task)
        prior = self.prior and replace(self.prior, model=None, changes=None)
        steps = replace(steps, prior=prior.at(steps.frame)) if prior else steps
        study = Study(self.study.declared, None, replace(self.study.ordering, log=log))
        options = replace(self.options, baseline=None, logger=None, sampler=None)
        plan = replace(self.plan, targets=steps.gross, warnings=self.fitting_warnings)
        bare = LearnedFeatures(study, options, steps, None, prior and replace(prior, warnings=()), plan)
        choices = self.priced[0].choices(steps.frame, steps.prior)
        vars(bare).update(priced=self.priced, prices=self.prices, shares=self.shares, choices=choices, frontier=None)
        vars(bare).update(proposed=choosing(choices, steps.n_actions))
        return bare

    def tree(self) -> dict[str, Any]:
        return storage.beliefs_tree(self)
