"""Weights that free a log of confounding by what the policy can't see, and of outcomes that went missing.

The policy sees only the state. The logger may have gone by more: the `adjust` columns, the time, or whatever its logged
propensities reflect. So each step is weighed by μ(a | state) / μ(a | all that was known) / P(its outcome was seen),
and by its own `weight`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.core.labels import Labels
from pbppl.data import Log
from pbppl.data.features import values_of
from pbppl.study.clusters import Clusters
from pbppl.study.prediction import Inputs, parts_of, predicted_chances
from pbppl.study.statistics import LEVEL, action_surprises, bunching, cells, centred, independence, periods
from pbppl.study.study import Study

#: An action counts as untried where its estimated chance is below this share of an even one.
RARE = 0.05
#: Time is allowed for if the actions or the outcomes move with it at this p-value. To do so needlessly costs little.
_DRIFT_LEVEL = 0.01
#: The learner is given the weights if they go with the outcomes at this p-value.
_WEIGHT_LEVEL = 0.05
#: The most copies of one step that the learner is given, on average.
_MOST_COPIES = 8
#: If time leaves less than this share of the actions' variance, the log has no comparison at any one time.
_LEAST_LEFT = 0.2
#: A feature with more categories than this is adjusted for, as the learner does not tell them all apart.
_MANY_CATEGORIES = 20
_PARTS = 5


@dataclass(frozen=True, eq=False)
class Balance:
    """What was known before each decision of a study's log, or of its fitted part, and the weights that follow.

    Arrays that users of this class read have an entry for each of the log's N records.

    Attributes:
        known: "logger" if the actions' chances are a known function of the state, "propensities" if the log's column
            is to be believed, and else "nothing".
    """

    study: Study
    log: Log
    known: str

    @cached_property
    def _all(self) -> Log:
        """The log with the steps whose outcome is missing."""
        return self.log.with_unseen()

    @cached_property
    def _seen(self) -> Ints:
        """Where the log's records stand among all the steps."""
        reward = self._all.reward
        return np.arange(len(self.log.state)) if reward is None else np.flatnonzero(~np.isnan(reward))

    @cached_property
    def _clusters(self) -> Clusters:
        return self.study.clusters if self._all is self.study.log else Clusters.of(self._all, self.study.declared)

    @cached_property
    def _parts(self) -> Ints:
        """The parts that predict one another. To adjust for the cluster itself, each cluster must be in several."""
        label = self._clusters.label
        count = len(np.unique(label))
        for column in self._adjusted:
            if column.dtype == "category" and column.nunique() == count and self._all.episode is not None:
                label = self._all.episode
        return parts_of(label, _PARTS, self.study.seed)

    @cached_property
    def _state_columns(self) -> list[pd.Series]:
        log = self._all
        if log.features is None:
            return [pd.Series(pd.Categorical(log.state))]
        return [column for _, column in log.features.iloc[log.state].items()]

    @cached_property
    def _adjusted(self) -> list[pd.Series]:
        """The columns, other than time, that the state spaces' own models do not allow for."""
        log = self._all
        named = [] if log.adjust is None else [column for _, column in log.adjust.items()]
        categories = [] if log.features is None else list(log.features.select_dtypes("category").items())
        return named + [column.iloc[log.state] for _, column in categories if column.nunique() > _MANY_CATEGORIES]

    @cached_property
    def _times(self) -> list[Floats]:
        """The calendar, and the step of an episode that has several."""
        log = self._all
        time = self.study.time_of(log)
        times = [] if time is None else [time]
        if log.episode is not None and self.study.declared.horizon != 1 and log.n_episodes > 1:
            times.append(1.0 * log.step)
        return times

    @cached_property
    def _periods(self) -> list[list[Ints]]:
        return [periods(time) for time in self._times]

    @cached_property
    def _by_state(self) -> Floats | None:
        """(all steps, A) the actions' chances given the features. For a table they are each state's frequencies."""
        return None if self.log.features is None else self._chances(Inputs.of(self._state_columns))

    def _chances(self, inputs: Inputs) -> Floats:
        log = self._all
        rows = np.arange(len(log.state))
        seed = self.study.seed
        return predicted_chances(inputs, self._parts, rows, log.action, log.relative_weight, len(log.actions), seed)

    @cached_property
    def _action_drift(self) -> list[float]:
        """For each kind of time, the p-value that the actions do not move with it, given the state."""
        if self.known == "logger":
            return [1.0] * len(self._times)
        p_values = self._drift_tests(None)
        if self.log.features is None or min(p_values, default=1) >= _DRIFT_LEVEL:
            return p_values
        # It may be the features that moved. Their model is slow, so it is asked only now.
        return np.maximum(p_values, self._drift_tests(self._by_state)).tolist()

    def _drift_tests(self, chances: Floats | None) -> list[float]:
        """A logger may take an action more often in all rows; or, as it improves, more in some and less in others."""
        log = self._all
        units = self._clusters.for_tests
        p_values = []
        for groupings in self._periods:
            tests = [bunching(groupings, action_surprises(log, chances), units)]
            for kind in self._kinds if groupings else []:
                surprises = (centred(each, kind) for each in action_surprises(log, chances))
                tests.append(len(self._kinds) * bunching([2 * kind + groupings[0]], surprises, units))
            p_values.append(min(2 * min(tests), 1))
        return p_values

    @cached_property
    def _kinds(self) -> list[Ints]:
        """Ways to sort the steps into kinds: by state, or by each feature's lower and upper half."""
        if self._all.features is None:
            return [self._all.state.astype(np.int64)]
        values = [pd.Series(values_of(column)) for column in self._state_columns]
        return [1 * (each > each.median()).to_numpy() for each in values]

    @property
    def logger_changed(self) -> bool:
        """Whether the logger chose differently as the calendar went on, as it would if it learned from the outcomes."""
        return self.study.time_of(self.log) is not None and self._action_drift[0] < LEVEL

    @cached_property
    def _drifts(self) -> bool:
        """Whether time must be allowed for. Where steps lead to one another, rewards move with time by nature."""
        log = self._all
        p_values = list(self._action_drift)
        if self.study.declared.horizon == 1 and log.reward is not None and self._times:
            surprise = np.zeros(len(log.state))
            surprise[self._seen] = centred(log.reward[self._seen], self._cell)
            p_values.append(bunching(self._periods[0], [surprise], self._clusters.for_tests))
        return min(p_values, default=1) < _DRIFT_LEVEL

    @cached_property
    def _cell(self) -> Ints:
        return pd.factorize(cells(self.log))[0]

    @cached_property
    def _context(self) -> Inputs | None:
        """All that was known, for all steps; `None` if the state is all that matters."""
        if self.log.episode is None or not (self._adjusted or self._drifts):
            return None
        return Inputs.of([*self._state_columns, *self._adjusted], self._times if self._drifts else ())

    @cached_property
    def _given_all(self) -> Floats | None:
        """(all steps, A) the actions' chances given that. Where they are known, no weight rests on this guess."""
        if self._context is None:
            return None
        if self.chances_known:
            shares = np.bincount(self._all.action, minlength=len(self.log.actions)) / len(self._all.action)
            return np.broadcast_to(shares, (len(self._all.action), len(shares)))
        return self._chances(self._context)

    @property
    def context(self) -> tuple[Inputs, Ints, Ints, Floats] | None:
        """For a model of the outcome: the inputs, their parts, each record's row there, and its (N, A) chances."""
        if self._context is None or self._given_all is None:
            return None
        return self._context, self._parts, self._seen, self._given_all[self._seen]

    @cached_property
    def _logged(self) -> Floats:
        """(N,) the propensities that are to be believed, with NaN for any others."""
        if self.known == "propensities" and self.log.propensity is not None:
            return self.log.propensity
        return np.full(len(self.log.state), np.nan)

    @cached_property
    def chances_known(self) -> bool:
        """Whether every judged decision's chance is known, so that no hidden cause can have driven it."""
        first = self.study.first_judged if self.log is self.study.log else 0
        return self.known == "logger" or not np.isnan(self._logged[first:]).any()

    @cached_property
    def propensity(self) -> Floats:
        """(N,) the chance that each action had, given all that was known. NaN leaves that to a model of the state."""
        if self.chances_known:
            return self._logged
        chances = self._by_state if self._given_all is None and self.log.unseen is not None else self._given_all
        if chances is None:
            return self._logged
        estimated = np.maximum(chances[self._seen, self.log.action], RARE / len(self.log.actions))
        return np.where(np.isnan(self._logged), estimated, self._logged)

    def rare(self, actions: Labels) -> Bools | None:
        """(N, A) which of these actions were all but never taken in such rows, by more than the state; or `None`."""
        if self.chances_known or self._given_all is None or not self._adjusted:
            return None
        rare = self._given_all[self._seen] < RARE / len(self.log.actions)
        return np.column_stack([rare, np.ones(len(rare), dtype=bool)])[:, self.log.actions.find_all(actions)]

    @cached_property
    def obstacle(self) -> str | None:
        """Why the weights can't free the log of confounding, if they can't."""
        if self.chances_known or self._given_all is None or min(self._action_drift, default=1) >= LEVEL:
            return None
        chances = (self._given_all, self._by_state)
        left, total = (sum(float(each @ each) for each in action_surprises(self._all, given)) for given in chances)
        if left >= _LEAST_LEFT * total:
            return None
        return (
            "the actions were hardly tried side by side, so their effects can't be told from a change over time. If "
            "the rows' order is not that of time, pass split='episodes'"
        )

    @cached_property
    def _seen_by_action(self) -> Floats | None:
        """(N, A) the chance that each record's outcome would have been seen after each action."""
        if self.log.unseen is None:
            return None
        log = self._all
        n = len(log.state)
        count = len(log.actions)
        again = np.tile(np.arange(n), count)
        action = pd.Series(pd.Categorical(np.repeat(np.arange(count), n)))
        columns = [column.iloc[again] for column in (*self._state_columns, *self._adjusted)]
        inputs = Inputs.of([*columns, action], [time[again] for time in self._times if self._drifts])
        seen = 1 * np.isin(np.arange(n), self._seen)
        rows = log.action.astype(np.int64) * n + np.arange(n)
        chances = predicted_chances(inputs, self._parts[again], rows, seen, log.relative_weight, 2, self.study.seed)[
            :, 1
        ]
        return np.maximum(chances.reshape(count, n).T[self._seen], RARE)

    @cached_property
    def _chance_seen(self) -> Floats:
        if self._seen_by_action is None:
            return np.ones(len(self.log.state))
        return self._seen_by_action[np.arange(len(self.log.state)), self.log.action].astype(float)

    @cached_property
    def stands_for(self) -> Floats:
        """(N,) how many steps each record stands for: by its weight, and with like ones whose outcome is missing."""
        return self.log.relative_weight / self._chance_seen

    @property
    def all_stand_for_one(self) -> bool:
        return self.log.unseen is None and not self.log.unequal_weights

    @property
    def excess_seen(self) -> Floats | None:
        """(N,) the share of such records whose outcome would have gone missing under the action that loses most."""
        if self._seen_by_action is None:
            return None
        return 1 - self._seen_by_action.min(axis=1) / self._chance_seen

    @cached_property
    def weight(self) -> Floats | None:
        """(N,) each record's weight, with a mean of 1 in each stratum and action; `None` if all are equal."""
        log = self.log
        propensity = self.propensity
        if log.episode is None or (self.all_stand_for_one and np.isnan(propensity).all()):
            return None
        cell = self._cell
        weight = self.stands_for
        if np.isnan(propensity).any() or np.abs(centred(propensity, cell)).max() > 1e-9:
            if self._by_state is None:
                usual = np.bincount(cell)[cell] / np.bincount(log.state)[log.state]
            else:
                usual = np.maximum(self._by_state[self._seen, log.action], RARE / len(log.actions))
            weight = weight * np.where(np.isnan(propensity), 1, usual / propensity)
        weight = weight / (weight - centred(weight, cell))
        return weight if np.ptp(weight) > 1e-6 else None

    @cached_property
    def _outcome(self) -> Ints:
        """(N,) how each step turned out, in a few categories."""
        log = self.log
        outcome = 1 * log.terminated if log.features is not None else 2 * (log.next_state + 1) + log.terminated
        return outcome if log.reward is None else 2 * outcome + (centred(log.reward, self._cell) > 1e-12)

    @property
    def _may_confound(self) -> bool:
        """Time alone confounds only if the outcomes move with it too, which is far quicker to test than to model."""
        log = self.log
        if log.episode is None or self._adjusted or not self.all_stand_for_one or not np.isnan(self._logged).all():
            return log.episode is not None
        surprise = centred(1.0 * self._outcome if log.reward is None else log.reward, self._cell)
        moves = any(bunching(each, [surprise], self._clusters.for_tests) < _WEIGHT_LEVEL for each in self._periods)
        return moves and min(self._action_drift) < _DRIFT_LEVEL

    @cached_property
    def confounding(self) -> float | None:
        """The p-value that the weights have nothing to do with how the steps turned out."""
        if not self._may_confound or self.weight is None:
            return None
        return independence(self._cell, 1 * (self.weight > 1), self._outcome)[0]

    @cached_property
    def copies(self) -> Ints | None:
        """(N,) the weights as whole numbers, so that a learner can take each record so many times.

        It is `None` where the weights would only add noise. Records are rounded up and down in turn, in the order of
        their outcomes, which keeps each cell's weighted frequencies.
        """
        if self.confounding is None or self.confounding >= _WEIGHT_LEVEL or self.weight is None:
            return None
        cell = self._cell
        own = self.log.relative_weight
        weight = own * np.minimum(self.weight / own, _MOST_COPIES)
        weight *= (np.bincount(cell) / sum_by(cell, weight, 0))[cell]
        reward = self._outcome if self.log.reward is None else self.log.reward
        if self.log.unequal_weights:  # Rare outcomes that were all kept, as buyers often are, must all stay.
            squares = (reward - (sum_by(cell, weight * reward, 0) / np.bincount(cell))[cell]) ** 2
            weight *= min(float(weight @ squares / (weight**2 @ squares or 1)), _MOST_COPIES) or 1
        order = np.lexsort((reward, self._outcome, cell))
        copies = np.empty(len(order), dtype=int)
        copies[order] = np.diff(np.floor(np.cumsum(weight[order]) + 0.5), prepend=0)
        return copies

    def of_fitted_part(self) -> "Balance":
        """From the fitted records alone, so that no held-out one has a say in the policy."""
        return self if self.study.cut is None else replace(self, log=self.study.fitted_log)
