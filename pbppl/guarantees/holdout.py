"""A log in two parts: the earlier plans how the later is replayed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.arrays import Floats
from pbppl.data.split import Cut
from pbppl.guarantees.betting import Bets
from pbppl.guarantees.declared import DeclaredTask
from pbppl.guarantees.forecast import Forecast, Heights, value_forecast
from pbppl.guarantees.guess import Guess, completed, empirical_model
from pbppl.guarantees.pairing import gain_forecast
from pbppl.guarantees.replay import paired_bets
from pbppl.guarantees.sample import Sample
from pbppl.planning import MDP
from pbppl.planning.chain import advantages, step_values
from pbppl.problem import Layout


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
            return Guess(step_values(model, policy), advantages(model, policy))
        layout, model = self.model
        pair = declared.layout.pairs_like(layout)
        values = np.full((len(declared.ranges), len(declared.layout.states)), declared.low)
        state = declared.layout.states.find_all(layout.states)
        values[:, state] = declared.sign * step_values(model, policy[..., pair])
        ahead = np.zeros((len(declared.ranges), declared.layout.n_pairs))
        ahead[:, pair] = declared.sign * advantages(model, policy[..., pair])
        return Guess(values, ahead)

    def value_forecast(self, policy: Floats) -> Forecast:
        return value_forecast(self.earlier, policy, Guess(self.guess(policy).values), self.heights)

    def gain_forecast(self, policy: Floats, baseline: Floats) -> Forecast:
        starts = np.inf if self.declared.start is not None else len(self.earlier.firsts) * self.cut.ratio
        guesses = self.guess(policy), self.guess(baseline)
        return gain_forecast(self.earlier, (policy, baseline), guesses, self.heights, starts)

    def gain_bets(self, negated: DeclaredTask, policy: Floats, baseline: Floats) -> Bets:
        """The paired replay's returns. The baseline runs in the task whose rewards are `negated`."""
        if self.model is None and (self.declared.may_end or not self.declared.closed[0]):
            # The later part had a say in which states have a policy, so only the earlier part's may keep theirs.
            layout = self.declared.layout
            seen = np.isin(layout.state, layout.states.find_all(self.cut.earlier.states)[self.cut.earlier.state])
            policy = policy * seen
            baseline = baseline * seen
        return paired_bets(self.later, negated, policy, baseline, self.gain_forecast(policy, baseline), self.seed)
