"""`Fit`: what `select` returns."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import OptionError
from pbppl.core.formatting import laid_out, printable
from pbppl.data.sources import Table, open_table
from pbppl.data.task import Task
from pbppl.results.answer import answer_lines, with_warnings
from pbppl.results.budget import curve_table, plot_curve
from pbppl.results.export import GROUPS, checked_groups, in_container, named
from pbppl.results.forest import forest
from pbppl.results.parameters import Parameters
from pbppl.results.report import render
from pbppl.results.rules import Rules
from pbppl.results.storage import container, format3
from pbppl.results.storage.writing import write_atomically
from pbppl.results.summary import Text, sections
from pbppl.study.acting import FIRST_STEP, Rows, generator
from pbppl.study.allocation import allocated
from pbppl.study.answers import Estimate, Guarantee, Improvement
from pbppl.study.learned import Learned
from pbppl.trials.trial import Trial


class Fit:
    """A policy, how far it trusted the prior, and the posterior behind it. Print it for the answer.

    Example:
        >>> import pbppl
        >>> chain = pbppl.domains.chain()
        >>> fit = pbppl.select(chain.sample(200), chain.task, chain.priors["good"], draws=40)
        >>> fit.policy.shape, fit.trust.shape, fit.guarantee.lower < fit.evaluate().mean
        ((10,), (10, 3), True)
    """

    def __init__(self, assessment: Assessment) -> None:
        self._assessment = assessment

    @property
    def _learned(self) -> Learned:
        return self._assessment.learned

    @property
    def task(self) -> Task:
        """The task, with its states, actions, start and terminal states filled in."""
        return self._assessment.task

    @property
    def transitions(self) -> int:
        """The number of transitions read."""
        return self._assessment.transitions

    @property
    def policy(self) -> Ints:
        """(S,) indices into ``task.actions``, −1 in terminal states; (H, S) with a horizon above 1.

        Where a safe fit mixes actions, this is only the likeliest. Its results are about `probabilities`.
        """
        return self._learned.own("policy")

    @property
    def probabilities(self) -> Floats:
        """(S, A) the chance of each action, 0 in terminal states; (H, S, A) with a horizon above 1.

        They are 0 or 1, except where a budget runs out, and where `safe=True` keeps a baseline that mixes.
        """
        return self._learned.own("probabilities")

    @property
    def trust(self) -> Floats:
        """(S, A) the posterior mean λ of each pair; NaN in terminal states and for forbidden actions.

        For a prior on both `T` and `R` it is the lower of the two.
        """
        return self._learned.own("trust")

    @property
    def lam(self) -> float:
        """The mean of `trust` over visited pairs; 0 without a prior."""
        return self._learned.lam

    @property
    def engine(self) -> str:
        """How the posterior was found: "exact", "nuts" or "svi", which may be "collapsed"; or "gaussian process"."""
        return self._learned.engine

    @property
    def kl(self) -> float:
        """The KL term of the bound. For the evidence bound it includes the cost of choosing λ."""
        return self._learned.score.kl

    @property
    def kl_se(self) -> float:
        """The Monte Carlo error of `kl`; 0 when it is exact."""
        return self._learned.kl_se

    @property
    def objective(self) -> float:
        """The maximised bound. The evidence bound is about the log's likelihood, not the policy's value."""
        return self._learned.score.objective

    @property
    def curve(self) -> pd.DataFrame:
        """The bound's `empirical` term, `kl` and `objective` at each `lam` of the global grid.

        It is computed when first asked for. Latent sites are reweighted from one λ to the next, and where that is
        unsound the sampler runs. `save` and `report` leave those rows NaN, unless the curve was asked for first.
        """
        return pd.DataFrame([{"lam": lam, **asdict(score)} for lam, score in self._learned.curve.items()])

    @property
    def guarantee(self) -> Guarantee:
        """A lower bound on the policy's true value that holds with probability 1 − δ, whatever the prior."""
        return self._assessment.guarantee

    @property
    def value(self) -> Estimate:
        """The policy's value from the start, by steps that did not choose it: `.mean`, `.interval` and `.method`."""
        return self._assessment.value

    @cached_property
    def improvement(self) -> Improvement | None:
        """The gain over the baseline, by steps that did not choose the policy; `None` without a baseline.

        It has `.mean`, `.interval`, `.probability`, `.verdict` and `.method`; the guaranteed `.lower`; its
        `.robustness` to a hidden cause; and the model's own belief, `.posterior`.
        """
        gain = self._assessment.improvement
        return gain and replace(gain, believe=partial(self._learned.believed_gain, gain.lower))

    @property
    def targeting(self) -> Improvement | None:
        """The gain over the best single action, which each fold picks for itself; `None` if there is no choice.

        That action is given wherever it is eligible, at random as far as any budget goes, and the best of the rest
        elsewhere. If this is "not shown", the log gives no reason to treat rows differently.
        """
        targeting = self._assessment.targeting
        return None if targeting is None else targeting.gain

    @property
    def use(self) -> Estimate | None:
        """The policy's mean use of the budget's resource for each decision, by steps that did not choose it."""
        return self._assessment.use

    def budget_curve(self) -> pd.DataFrame:
        """The `gain` at each `limit`, from no use to all that pays, with its interval from `lower` to `upper`."""
        return curve_table(self._assessment)

    @cached_property
    def warnings(self) -> list[str]:
        """What to know before acting on the fit. Each names its mend."""
        return self._assessment.warnings

    def policy_table(self) -> pd.DataFrame:
        """One row for each state that is not terminal; with a horizon above 1, for each `step` too.

        The columns are `state`; the chosen `action`; the state's posterior mean `value`; and for that
        action, the `visits` that inform it (pooled over tied pairs), its `trust`, the posterior probability
        `p_best` that it is optimal, and its `basis`: "data", "prior" or "none".

        A safe fit has a row for each action that it may take, with its `probability` and whether it is a `change`.

        For measurements there is a row for each logged step: its features, the `logged_action` and the `action`.
        """
        return self._learned.policy_table()

    def act(
        self,
        frame: Any,
        step: int | str = FIRST_STEP,
        *,
        columns: str | Sequence[str] | None = None,
        details: bool = False,
        seed: int | None = None,
        encoding: str | None = None,
        budget: float | None = None,
    ) -> Any:
        """The action for each row of a data frame of states, as a Series with the frame's index.

        It is missing for a terminal state, and for one that was never seen and that neither a prior nor a tied pair
        speaks for.

        Args:
            frame: Today's rows: a data frame, or any file that `read_log` takes.
            step: With a horizon, how many decisions came before this one: a number, or the name of a column.
            columns: The state's column or columns. By default those that the log was read with.
            details: Give a data frame instead, of `action`, whether the state was `seen` in the fitted log, and the
                action's `basis`: "data", "prior", "none", "terminal" or "unknown state". For measurements they are
                `action`, its `margin` over the next best in units of reward, and whether the row is `far` from the log.
                Both end with `tried`: whether the log tried that action in such rows.
            seed: Where the policy mixes actions, each row's is drawn at random: afresh, unless this is given.
            encoding: A text file's, as for `read_log`.
            budget: For one step, a total of the budget's resource. These very rows get the best actions within it.

        Example:
            >>> import pbppl
            >>> log = pbppl.Log.from_arrays(["worn", "worn"], ["run", "fix"], ["worn", "worn"], reward=[1, 2])
            >>> pbppl.select(log, pbppl.Task(0.9)).act(pd.DataFrame({"state": ["worn", "new"]})).tolist()
            ['fix', None]
        """
        table = _joined(self._act_in_parts(frame, step, columns, encoding, details, seed, budget))
        return table if details else table["action"]

    def _act_in_parts(
        self, frame: Any, step: int | str, columns: Any, encoding: str | None, details: bool, seed: Any, budget: Any
    ) -> Iterator[pd.DataFrame]:
        learned = self._learned
        rng = generator(seed)
        for rows in self._rows(frame, step, columns, encoding, whole=budget is not None):
            if budget is None:
                chosen = learned.act(rows, rng)
            else:
                chosen = allocated(learned.preferences(rows), learned.uses, self._checked_total(budget), rng)
            yield rows.answer(learned.actions, chosen, **learned.details(rows, chosen) if details else {})

    def _rows(self, frame: Any, step: int | str, columns: Any, encoding: str | None, whole: bool) -> Iterator[Rows]:
        """A file's come a part at a time, unless they are needed `whole`."""
        parts = [frame]
        if not whole and columns is None and isinstance(frame, str | os.PathLike | Table):
            parts = self._opened(frame, encoding).parts()  # type: ignore[assignment]
        return (self._learned.rows(part, step, columns, encoding) for part in parts)

    def _opened(self, source: Any, encoding: str | None) -> Table:
        learned = self._learned
        return open_table(source, [*learned.state_columns, *learned.study.log.flag_names, "state"], encoding)

    def _checked_total(self, total: Any) -> float:
        options = self._assessment.options
        if options.budget is None:
            raise OptionError("budget= needs to know what each action uses. Give `select` a Budget that says so.")
        if self.task.horizon != 1 or options.safe:
            raise OptionError("budget= is for one step, and for a fit that is not `safe`. Leave it out.")
        return checks.number(total, "budget", "a total of at least 0", lambda amount: amount >= 0)

    def _chances(self, frame: Any, step: int) -> Any:
        return self._learned.as_policy(frame, step)

    def predict(
        self,
        frame: Any,
        step: int | str = FIRST_STEP,
        *,
        columns: str | Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """The model's Q-values, net of cost: a column for each action, with NaN where it is not eligible.

        They are beliefs, which no held-out step has checked. The arguments are those of `act`.
        """
        return _joined(self._predict_in_parts(frame, step, columns, encoding))

    def _predict_in_parts(
        self, frame: Any, step: int | str, columns: Any, encoding: str | None
    ) -> Iterator[pd.DataFrame]:
        for rows in self._rows(frame, step, columns, encoding, whole=False):
            yield rows.by_action(self._learned.actions, self._learned.predict(rows))

    def explore(self, *, max_cost: float | None = None) -> Trial:
        """What to try next: a `Trial`, which is a randomised policy for the next period.

        Args:
            max_cost: A cap on the expected loss of value against the baseline while it runs, in the units of `value`.
                More of the decisions then follow the baseline. With no baseline, this fit's policy stands in.

        Example:
            >>> import pbppl
            >>> chain = pbppl.domains.chain()
            >>> fit = pbppl.select(chain.sample(steps=200), chain.task, baseline=chain.optimal.policy, draws=40)
            >>> fit.explore(max_cost=0.1).cost <= 0.1
            True
        """
        return Trial(self._assessment, max_cost)

    @property
    def relevance(self) -> pd.Series:
        """For measurements, each column's share of what the choice rests on, the largest first."""
        return self._learned.own("relevance")

    def rules(self, depth: int = 3) -> Rules:
        """For measurements, a decision tree of at most this depth that mimics the policy, with its own estimates."""
        self._learned.own("rules")
        return Rules.of(self._assessment, checks.count(depth, "depth"))

    def evaluate(self, policy: Any = None) -> Estimate:
        """The posterior of a policy's value from the start: its `.mean` and central 1 − δ `.interval`.

        That is the model's own belief, which flatters the policy that it chose. `value` is the estimate to act on.

        Args:
            policy: In any form that `pbppl.evaluate` takes. By default this fit's.
        """
        return self._learned.believed_value if policy is None else self._learned.own("evaluate")(policy)

    def sample_policies(self, n: int, seed: int = 0) -> Ints:
        """(n, S) action indices of the paper's stochastic policy: draw a model, and act optimally in it."""
        return self._learned.own("sample_policies")(checks.draws(n, "n"), checks.count(seed, "seed", least=0))

    def parameters(self) -> pd.DataFrame:
        """A row for each entry of the prior's latent sites, and of the deterministic ones that follow from them.

        The columns are the posterior `mean`, `sd` and central 1 − δ interval from `lower` to `upper`; the same under
        the prior, as `prior_mean` and so on; and for NUTS, ArviZ's `r_hat` and bulk effective size `ess`.

        Example:
            >>> import pbppl
            >>> chain = pbppl.domains.chain()
            >>> pbppl.select(chain.sample(5), chain.task, chain.priors["good"]).parameters().empty
            True
        """
        return self._parameters.table()

    def to_arviz(
        self,
        *,
        groups: Collection[str] = GROUPS,
        include_target: bool | None = None,
        coords: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> Any:
        """The fit in the installed ArviZ's own container.

        The posterior holds the policy's values `V`, their mean `J` over the start, the prior's latent sites with their
        plates as dimensions, and `T`, `Q` or pooled mean rewards `R` if small or `include_target` is true.

        Args:
            groups: Which to give. By default all, with "prior_predictive" and "log_prior".
            coords, dims: As in ArviZ: the labels of a dimension, and the dimensions of a variable.
        """
        return in_container(named(self._learned.arviz_groups(checked_groups(groups), include_target), coords, dims))

    @property
    def _parameters(self) -> Parameters:
        return Parameters(self._learned.site_draws, self._assessment.options.delta)

    def plot_bound(self, ax: Any = None) -> Any:
        """The bound against λ, split into its two terms. Like every plot, it returns the Matplotlib axes."""
        return self._learned.plot_bound(ax)

    def plot_trust(self, ax: Any = None) -> Any:
        """A map of trust over the states and actions that were tried."""
        return self._learned.own("plot_trust")(ax)

    def plot_coverage(self, ax: Any = None) -> Any:
        """A map of how often each action was tried in each state, or over the two features that matter most."""
        return self._learned.plot_coverage(ax)

    def plot_policy(self, ax: Any = None) -> Any:
        """A map of the policy, over the states or over the two features that matter most."""
        return self._learned.plot_policy(ax)

    def plot_relevance(self, ax: Any = None) -> Any:
        """For measurements, the columns that matter most."""
        return self._learned.own("plot_relevance")(ax)

    def plot_budget(self, ax: Any = None) -> Any:
        """The gain against the budget, with its interval."""
        return plot_curve(self._assessment, ax)

    def plot_values(self, ax: Any = None) -> Any:
        """The estimate, interval and guarantee of the policy's value, beside the baseline's."""
        return forest(self._entries, ax)

    def report(self, path: str | os.PathLike[str], *, subject: str = "") -> None:
        """Write one self-contained HTML page to hand on. `subject` is a line for its top."""
        write_atomically(path, self._page(subject))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `pbppl.load` reads. It holds the log, so only its owner may read it.

        A fit that went by blocks is saved without its rows.
        """
        write_atomically(path, self._packed(), private=True)

    @property
    def _entries(self) -> dict[str, Assessment]:
        return {self._learned.prior_name or "no prior": self._assessment}

    def summary(self) -> str:
        """The printout in full: also the value, the guarantee, the model's own belief, the log, and every warning."""
        lines = [*sections(self._assessment), *self._parameters.lines()]
        return Text(laid_out([*lines, *(("Warning", printable(warning, 1000)) for warning in self.warnings)]))

    def _lines(self) -> list[tuple[str, str]]:
        return answer_lines(self._assessment)

    def _page(self, subject: str = "") -> bytes:
        return render.page(self._entries, None, subject)

    def _packed(self) -> bytes:
        assessment = self._assessment
        if not assessment.space.study.is_long:
            return container.pack({"table": None, "fits": [format3.to_tree(assessment)]})
        printed = {"lines": self._lines(), "summary": str(self.summary())}
        return container.pack({"table": None, "fits": [format3.without_rows(assessment)], "printed": printed})

    def _repr_html_(self) -> str:
        return render.snippet(self._entries, None, self._lines(), self.warnings)

    def __repr__(self) -> str:
        return with_warnings(self._lines(), self.warnings)


def _joined(parts: Iterator[pd.DataFrame]) -> pd.DataFrame:
    tables = list(parts)
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
