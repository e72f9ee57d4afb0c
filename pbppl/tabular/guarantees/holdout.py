"""A log in two parts: the earlier plans how the later is replayed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.bounds.betting import Aim, Bets
from pbppl.core.arrays import Floats
from pbppl.study.order import Cut
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.guarantees.forecast import Forecast, Heights, value_forecast
from pbppl.tabular.guarantees.guess import Guess, completed, empirical_model
from pbppl.tabular.guarantees.pairing import gain_forecast
from pbppl.tabular.guarantees.replay import paired_bets
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import advantages, step_values
from pbppl.tabular.problem import Layout


@dataclass(frozen=True, eq=False)
class Holdout:
    """Policies are over the declared task's pairs, and were chosen without the later part.

    Attributes:
        model: A guess at the MDP from the earlier part, with its own layout. By default that part's frequencies.
    """

    declared: DeclaredTask
    cut: Cut
    seed: int
    model: tuple[Layout, MDP] | None = None

    @cached_property
    def earlier(self) -> Sample:
        return Sample.of(self.declared, self.cut.earlier)

    @cached_property
    def later(self) -> Sample:
        return Sample.of(self.declared, self.cut.later, self.cut.earlier)

    @cached_property
    def heights(self) -> Heights:
        return Heights.of(self.earlier, self.cut.ratio if self.later.ordered else self.later.heights)

    def guess(self, policy: Floats) -> Guess:
        declared = self.declared
        if self.model is None:
            model = empirical_model(self.earlier, np.ones(declared.layout.n_pairs))
            policy = completed(model, policy)
            V = step_values(model, policy)
            return Guess(V, advantages(model, V))
        layout, model = self.model
        pair = declared.layout.pairs_like(layout)
        values = np.full((len(declared.ranges), len(declared.layout.states)), declared.low)
        state = declared.layout.states.find_all(layout.states)
        V = step_values(model, policy[..., pair])
        values[:, state] = declared.sign * V
        ahead = np.zeros((len(declared.ranges), declared.layout.n_pairs))
        ahead[:, pair] = declared.sign * advantages(model, V)
        return Guess(values, ahead)

    def value_forecast(self, policy: Floats) -> Forecast:
        return value_forecast(self.earlier, policy, Guess(self.guess(policy).values), self.heights)


@dataclass(frozen=True, eq=False)
class Pairing:
    """The paired replay of a holdout. The baseline runs in the task whose rewards are `negated`."""

    holdout: Holdout
    negated: DeclaredTask

    @property
    def declared(self) -> DeclaredTask:
        return self.holdout.declared

    def aim(self, policy: Floats, baseline: Floats) -> Aim:
        """What the earlier part says of the returns."""
        aim = self._forecast(policy, baseline).aim
        assert aim is not None
        return aim

    def bets(self, policy: Floats, baseline: Floats) -> Bets:
        holdout = self.holdout
        layout = self.declared.layout
        if holdout.model is None and (self.declared.may_end or not self.declared.closed[0]):
            # The later part had a say in which states have a policy, so only the earlier part's may keep theirs.
            earlier = holdout.cut.earlier
            seen = np.isin(layout.state, layout.states.find_all(earlier.states)[earlier.state])
            policy = policy * seen
            baseline = baseline * seen
        forecast = self._forecast(policy, baseline)
        return paired_bets(holdout.later, self.negated, policy, baseline, forecast, holdout.seed)

    def _forecast(self, policy: Floats, baseline: Floats) -> Forecast:
        holdout = self.holdout
        starts = np.inf if self.declared.start is not None else len(holdout.earlier.firsts) * holdout.cut.ratio
        guesses = holdout.guess(policy), holdout.guess(baseline)
        return gain_forecast(holdout.earlier, (policy, baseline), guesses, holdout.heights, starts)
