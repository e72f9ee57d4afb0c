"""`Fit`: what `select` returns."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import WrongSpace
from pbppl.data.task import Task
from pbppl.results import plots
from pbppl.results.acting import FIRST_STEP, actions_for, table_rows
from pbppl.results.changes import changes
from pbppl.results.export import GROUPS, in_container, named, to_arviz
from pbppl.results.parameters import Parameters
from pbppl.results.report import render
from pbppl.results.storage import container, format2
from pbppl.results.storage.writing import write_atomically
from pbppl.results.summary import sections, with_warnings
from pbppl.results.trial import Trial
from pbppl.results.warnings import all_warnings
from pbppl.tabular.guarantees import Guarantee
from pbppl.tabular.priors.reading import site_draws
from pbppl.tabular.problem import action_indices, pair_probabilities
from pbppl.trials.table import TableDesign


class Fit:
    """A policy, how far it trusted the prior, and the posterior behind it. Print it for a summary.

    Example:
        >>> import pbppl
        >>> chain = pbppl.domains.chain()
        >>> fit = pbppl.select(chain.sample(200), chain.task, chain.priors["good"], draws=40)
        >>> fit.policy.shape, fit.trust.shape, fit.guarantee.lower < fit.evaluate().mean
        ((10,), (10, 3), True)
    """

    def __init__(self, assessment: Assessment) -> None:
        self._assessment = assessment
        self._layout = assessment.problem.layout

    @property
    def task(self) -> Task:
        """The task, with its states, actions, start and terminal states filled in."""
        return self._layout.task

    @property
    def transitions(self) -> int:
        """The number of transitions read."""
        return self._assessment.transitions

    @property
    def policy(self) -> Ints:
        """(S,) indices into ``task.actions``, −1 in terminal states; (H, S) with a horizon above 1.

        Where a safe fit mixes actions, this is only the likeliest. Its results are about `probabilities`.
        """
        return action_indices(self._layout, self._assessment.likeliest)

    @property
    def probabilities(self) -> Floats:
        """(S, A) the chance of each action, 0 in terminal states; (H, S, A) with a horizon above 1.

        Only a fit made with `safe=True` has any but 0 and 1, where it keeps a baseline that mixes.
        """
        return np.moveaxis(self._layout.to_table(self._assessment.policy.T, 0), (0, 1), (-2, -1))

    @property
    def trust(self) -> Floats:
        """(S, A) the posterior mean λ of each pair; NaN in terminal states and for forbidden actions.

        For a prior on both `T` and `R` it is the lower of the two.
        """
        return self._layout.to_table(self._assessment.belief.trust, np.nan)

    @property
    def lam(self) -> float:
        """The mean of `trust` over visited pairs; 0 without a prior."""
        return self._assessment.lam

    @property
    def engine(self) -> str:
        """How the posterior was found: "exact", "collapsed nuts", "collapsed svi", "nuts" or "svi"."""
        return self._assessment.posterior.engine

    @property
    def kl(self) -> float:
        """The KL term of the bound. For the evidence bound it includes the cost of choosing λ."""
        return self._assessment.learned.score.kl

    @property
    def kl_se(self) -> float:
        """The Monte Carlo error of `kl`; 0 when it is exact."""
        return self._assessment.posterior.kl_se

    @property
    def objective(self) -> float:
        """The maximised bound. The evidence bound is about the log's likelihood, not the policy's value."""
        return self._assessment.learned.score.objective

    @property
    def curve(self) -> pd.DataFrame:
        """The bound's `empirical` term, `kl` and `objective` at each `lam` of the global grid.

        It is computed when first asked for. Latent sites are reweighted from one λ to the next, and where that is
        unsound the sampler runs. `save` and `report` leave those rows NaN, unless the curve was asked for first.
        """
        return pd.DataFrame([{"lam": lam, **asdict(score)} for lam, score in self._assessment.curve.items()])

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

        It has `.mean`, `.interval`, `.probability`, `.verdict` and `.method`; the guaranteed `.lower`; and the
        model's own belief, `.posterior`.
        """
        gain = self._assessment.improvement
        return gain and gain._beside(lambda: self._assessment.believed_gain)

    @cached_property
    def warnings(self) -> list[str]:
        """What to know before acting on the fit. Each names its mend."""
        return all_warnings(self._assessment)

    def policy_table(self) -> pd.DataFrame:
        """One row for each state that is not terminal; with a horizon above 1, for each `step` too.

        The columns are `state`; the chosen `action`; the state's posterior mean `value`; and for that
        action, the `visits` that inform it (pooled over tied pairs), its `trust`, the posterior probability
        `p_best` that it is optimal, and its `basis`: "data", "prior" or "none".

        A safe fit has a row for each action that it may take, with its `probability` and whether it is a `change`.
        """
        assessment = self._assessment
        layout = self._layout
        policy = np.atleast_2d(assessment.policy)
        step, pairs = np.nonzero(policy)
        state = layout.state[pairs]
        table = pd.DataFrame(
            {
                "step": step,
                "state": layout.states.take(state),
                "action": layout.actions.take(layout.action[pairs]),
                "value": assessment.mean_values[step, state],
                "visits": assessment.problem.pooled_visits[pairs].astype(int),
                "trust": assessment.belief.trust[pairs],
                "p_best": np.atleast_2d(assessment.p_best)[step, pairs],
                "basis": assessment.basis[pairs],
            }
        )
        if assessment.climb is not None:
            table.insert(3, "probability", policy[step, pairs])
            table.insert(4, "change", changes(assessment)[0][step, state] >= 0)
        return table if layout.horizon else table.drop(columns="step")

    def act(
        self,
        frame: Any,
        step: int | str = FIRST_STEP,
        *,
        columns: str | Sequence[str] | None = None,
        details: bool = False,
        seed: int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """The action for each row of a data frame of states, as a Series with the frame's index.

        It is missing for a terminal state, and for one that was never seen and that neither a prior nor a tied pair
        speaks for.

        Args:
            frame: Today's rows: a data frame, or any file that `read_log` takes.
            step: With a horizon, how many decisions came before this one: a number, or the name of a column.
            columns: The state's column or columns. By default those that the log was read with.
            details: Give a data frame instead, of `action`, whether the state was `seen` in the fitted log, and the
                action's `basis`: "data", "prior", "none", "terminal" or "unknown state".
            seed: Where a safe fit mixes actions, each row's is drawn at random: afresh, unless this is given.
            encoding: A text file's, as for `read_log`.

        Example:
            >>> import pbppl
            >>> log = pbppl.Log.from_arrays(["worn", "worn"], ["run", "fix"], ["worn", "worn"], reward=[1, 2])
            >>> pbppl.select(log, pbppl.Task(0.9)).act(pd.DataFrame({"state": ["worn", "new"]})).tolist()
            ['fix', None]
        """
        table = actions_for(self._assessment, table_rows(self._layout, frame, step, columns, encoding), seed)
        return table if details else table["action"]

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
        return Trial(TableDesign(self._assessment), max_cost)

    @property
    def relevance(self) -> pd.Series:
        """For measurements, how much each column matters."""
        raise WrongSpace("`relevance` is for a log that was read with `features`. Use `policy_table`.")

    def rules(self, depth: int = 3) -> Any:
        """For measurements, a small decision tree that mimics the policy."""
        raise WrongSpace("`rules` is for a log that was read with `features`. Use `policy_table`.")

    def evaluate(self, policy: Any = None) -> Estimate:
        """The posterior of a policy's value from the start: its `.mean` and central 1 − δ `.interval`.

        That is the model's own belief, which flatters the policy that it chose. `value` is the estimate to act on.

        Args:
            policy: In any form that `pbppl.evaluate` takes. By default this fit's.
        """
        if policy is None:
            return self._assessment.believed_value
        return self._assessment.believed(self._assessment.values(pair_probabilities(self._layout, policy))[0])

    def sample_policies(self, n: int, seed: int = 0) -> Ints:
        """(n, S) action indices of the paper's stochastic policy: draw a model, and act optimally in it."""
        n = checks.draws(n, "n")
        seed = checks.count(seed, "seed", least=0)
        pairs = [self._layout.first_pairs(batch) for batch in self._assessment.belief.optimal_pairs(n, seed)]
        return action_indices(self._layout, np.concatenate(pairs))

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
        return in_container(named(self._groups(groups, include_target), coords, dims))

    def _groups(self, groups: Collection[str], include_target: bool | None) -> dict[str, Any]:
        return to_arviz(self._assessment, groups, include_target)

    @property
    def _parameters(self) -> Parameters:
        return Parameters(site_draws(self._assessment.posterior), self._assessment.options.delta)

    def plot_bound(self, ax: Any = None) -> Any:
        """The bound against λ, split into its two terms. Like every plot, it returns the Matplotlib axes."""
        return plots.bound(self._assessment, ax)

    def plot_trust(self, ax: Any = None) -> Any:
        """A map of trust over the states and actions that were tried."""
        return plots.trust(self._assessment, ax)

    def plot_coverage(self, ax: Any = None) -> Any:
        """A map of how often each action was tried in each state."""
        return plots.coverage(self._assessment, ax)

    def plot_policy(self, ax: Any = None) -> Any:
        """The policy, over a map of the logged actions' shares."""
        return plots.policy(self._assessment, ax)

    def plot_values(self, ax: Any = None) -> Any:
        """The estimate, interval and guarantee of the policy's value, beside the baseline's."""
        return plots.forest(self._entries, ax)

    def report(self, path: str | os.PathLike[str], *, subject: str = "") -> None:
        """Write one self-contained HTML page to hand on. `subject` is a line for its top."""
        write_atomically(path, self._page(subject))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `pbppl.load` reads. It holds the fitted log, so only its owner may read it."""
        write_atomically(path, self._packed(), private=True)

    @property
    def _entries(self) -> dict[str, Assessment]:
        return {self._assessment.prior_name or "no prior": self._assessment}

    @property
    def _decisions(self) -> Ints:
        """The actions by which two fits to one log agree or differ."""
        return self.policy

    @property
    def _state_columns(self) -> Sequence[str]:
        return self._layout.state_columns

    @property
    def _has_evidence(self) -> bool:
        """Whether its likelihood is of the log itself, and not of Bellman targets that are its own."""
        return self._assessment.belief is self._assessment.belief.transitions

    def _take_prior(self, functions: Sequence[Callable[..., Any]]) -> None:
        """A loaded table of actions needs no function."""

    def _lines(self) -> list[tuple[str, str]]:
        return [*sections(self._assessment), *self._parameters.lines()]

    def _report(self, entries: Mapping[str, Any], table: pd.DataFrame | None, subject: str) -> bytes:
        """The page about this fit, which is the first of the `entries`."""
        return render.page(entries, table, subject, self.explore())

    def _tree(self) -> dict[str, Any]:
        return format2.to_tree(self._assessment)

    def _page(self, subject: str = "") -> bytes:
        return self._report(self._entries, None, subject)

    def _packed(self) -> bytes:
        return container.pack({"table": None, "fits": [self._tree()]})

    def _repr_html_(self) -> str:
        return render.snippet(self._entries, None, self._lines(), self.warnings)

    def __repr__(self) -> str:
        return with_warnings(self._lines(), self.warnings)
