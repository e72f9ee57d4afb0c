"""A trial on a table of states."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.pooling import Moments
from pbppl.study.design import DRAWS, Design, Shares
from pbppl.study.outlook import Outlook
from pbppl.tabular.acting import drawn, table_rows
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.nuisance import Shrinkage, nuisance_model
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import next_values, occupancy, step_values
from pbppl.tabular.pooled import Pooled
from pbppl.tabular.problem import Layout, action_indices
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.steps import Steps

#: Q-values closer than this, relative to their size, are tied.
_TIE = 1e-13
#: Every draw has at least this say in a state, so that one which none reaches gets the plain share of the draws.
_UNREACHED = 1e-9


@dataclass(frozen=True, eq=False)
class TableDesign(Design):
    """Its policies are (H, P). With no horizon, H is 1."""

    beliefs: TableBeliefs

    @property
    def layout(self) -> Layout:
        return self.beliefs.problem.layout

    @cached_property
    def _draws(self) -> int:
        return min(self.beliefs.belief.default_draws(), DRAWS)

    def _by_step(self, policy: Floats) -> Floats:
        return np.broadcast_to(policy, (self.layout.horizon or 1, self.layout.n_pairs))

    @property
    def _learned(self) -> Floats:
        """A safe fit's trial tries the changes that were left for more data, too."""
        return self._by_step(self.beliefs.proposed)

    @property
    def _baseline(self) -> Floats:
        baseline = self.beliefs.baseline
        return self._learned if baseline is None else self._by_step(self.beliefs.baseline_policy)

    @cached_property
    def _model(self) -> MDP:
        """The log's own, as the verdict has it. Neither a prior nor a leap into the unknown can flatter a policy."""
        steps = Steps.of(self.beliefs.study.fitted_log, self.layout)
        return nuisance_model(steps, self.beliefs.problem.rewards, Shrinkage(1, 1))

    @cached_property
    def _sampled(self) -> tuple[Floats, Floats]:
        """The policy that follows the draws, and their (n, P) Q-values, averaged over the steps by occupancy.

        Each draw votes for its best actions, by how often its own policy comes to the state. That steers towards the
        states which may prove good, as following one draw for a whole episode would.
        """
        layout = self.layout
        belief = self.beliefs.belief
        seed = self.beliefs.options.seed
        met = self._state_visits(self._learned) + self._state_visits(self._baseline) + _UNREACHED
        steps = (met / met.sum(axis=0))[:, layout.state]
        q_draws = chain.from_iterable(belief.q_draws(self._draws, seed))
        votes = np.zeros(steps.shape)
        averaged = []
        for _, models in belief.transitions.models(self._draws, seed, "Planning the trial"):
            q = np.stack(list(islice(q_draws, models.copies))).reshape(models.copies, *steps.shape)
            highest = layout.best(q)[..., layout.state]
            best = _normalised(layout, 1.0 * (q >= highest - _TIE * np.abs(highest)))
            start = np.tile(layout.task.start, models.copies)
            taken = models.by_copy(_occupancy(models, np.hstack(list(best)), start))
            votes += (taken / (taken.sum(axis=(1, 2), keepdims=True) + _UNREACHED) + _UNREACHED * best).sum(axis=0)
            averaged.append((q * steps).sum(axis=1))
        return _normalised(layout, votes), np.concatenate(averaged)

    def _state_visits(self, policy: Floats) -> Floats:
        """(H, S) discounted, in the log's model."""
        return _state_totals(self.layout, _occupancy(self._model, policy, self.layout.task.start))

    def policy(self, shares: Shares) -> Floats:
        return shares.mix(self._sampled[0], self._learned, self._baseline)

    def table(self, shares: Shares) -> Floats:
        table = np.moveaxis(self.layout.to_table(self.policy(shares).T, 0), -1, 0)
        return table if self.layout.horizon else table[0]

    def assign(self, shares: Shares, rng: np.random.Generator, *reading: Any) -> pd.DataFrame:
        layout = self.layout
        rows = table_rows(layout, *reading)
        policy = self.policy(shares)
        pair = drawn(layout, policy, rows.step, rows.state, rng)
        propensity = np.where(pair >= 0, policy[rows.step, pair], np.nan)
        return rows.answer(layout.actions, action_indices(layout, pair), propensity=propensity)

    def losses(self, shares: Shares) -> Floats:
        """By the performance-difference lemma."""
        policy = self.policy(shares)
        change = self._state_visits(policy)[:, self.layout.state] * (policy - self.policy(Shares.of(0)))
        return -_state_totals(self.layout, self._advantages * change.sum(axis=0))

    @cached_property
    def _advantages(self) -> Floats:
        """(n, P) draws of what each pair is worth if the baseline follows it.

        The log decides how much three things say of that: the baseline's choice, a declared reward and the prior.
        """
        beliefs = self.beliefs
        layout = self.layout
        rewards = beliefs.problem.rewards
        n = beliefs.problem.pooled_visits
        shown, noise = self._shown
        logged = _normalised(layout, n + _UNREACHED)

        def centred(values: Floats) -> Floats:
            return values - _state_totals(layout, logged * values)[layout.state]

        overall = n @ shown / max(n.sum(), 1)
        # Where the log has one action a state and no noise, only the differences between states give a scale.
        variance = np.average(noise + centred(shown) ** 2 + 0.01 * (shown - overall) ** 2, weights=n + _UNREACHED)
        scale = float(np.sqrt(variance)) or 1.0
        share = beliefs.belief.prior_share
        from_prior = share * (centred(self._sampled[1].mean(axis=0)) - (1 - share) * centred(shown) * (n > 0))
        declared = rewards.values if rewards.by == "pair" and not rewards.logged else 0 * n
        features = np.column_stack([scale * self._overall(self._baseline), centred(declared), from_prior / 2])
        precision = n / (noise + _UNREACHED * scale**2)
        pooled = Pooled(layout.state, shown, precision, features, np.array([0, 1, 0]), scale)
        return pooled.draws(self._draws, np.random.default_rng([beliefs.options.seed, 13]))

    def outlook(self, shares: Shares) -> Outlook:
        beliefs = self.beliefs
        problem = beliefs.problem
        layout = self.layout
        live, state = np.unique(layout.state, return_inverse=True)
        trial = self.policy(shares)
        own = self._episode(trial)
        rate = sum_by(layout.group, own, 0)[layout.group]
        fitted = len(beliefs.study.fitted_log) / len(beliefs.study.log)
        judging = 1 - fitted or 1
        return Outlook(
            state=state,
            q=self._sampled[1],
            policy=self._overall(self._learned),
            baseline=self._overall(self._baseline),
            trial=self._overall(trial),
            ours=self._state_visits(self._learned).sum(axis=0)[live],
            theirs=self._state_visits(self._baseline).sum(axis=0)[live],
            visits=problem.pooled_visits * judging / fitted,
            rate=rate * judging,
            informing=rate * fitted,
            noise=self._shown[1],
            thinness=100,
            length=float(own.sum()),
            drifts=beliefs.baseline is not None and beliefs.baseline.source == "logged",
            weighted=rewards_only(layout.task) and beliefs.study.fitted_log.propensity is not None,
        )

    def _overall(self, policy: Floats) -> Floats:
        """(P,) a policy's steps together, each counting as often as it is in the state then."""
        met = self._state_visits(policy)[:, self.layout.state] + _UNREACHED
        return _normalised(self.layout, (met * policy).sum(axis=0))

    def _episode(self, policy: Floats) -> Floats:
        """(P,) the visits of one episode, which is cut off as often as the logged ones were. Counts have no episodes,
        so there the discount cuts it off.
        """
        layout = self.layout
        log = self.beliefs.study.fitted_log
        model = self._model
        if not model.gamma:
            return _occupancy(model, policy, layout.task.start)[0] * len(log) / (log.n_episodes or len(log))
        if layout.horizon:
            model = replace(model, gamma=1.0)
        elif log.n_episodes:
            cut_off = max(log.n_episodes - int(log.terminated.sum()), 0)
            model = replace(model, gamma=1 - cut_off / len(log)).finite()
        return _occupancy(model, policy, layout.task.start).sum(axis=0)

    @cached_property
    def _shown(self) -> tuple[Floats, Floats]:
        """(P,) the mean of r + γV(s′) in each pair's logged steps, with the baseline's V; and the variance of one such
        step, drawn towards that of all pairs.
        """
        problem = self.beliefs.problem
        layout = self.layout
        rewards = problem.rewards.unpooled
        model = self._model
        values = next_values(model, step_values(model, self._baseline if model.horizon else self._baseline[0]))
        seen = problem.counts[layout.group].tocoo()
        after = np.append(values.mean(axis=0), 0)[layout.next_state(seen.row, seen.col)]
        paid = problem.rewards if problem.task.tied is not None else rewards
        shown = paid.at(seen.row, seen.col) + model.gamma * after
        moments = Moments.of(seen.row, shown, seen.data, layout.n_pairs)
        noise = moments.shrunk_variance(4)
        return moments.mean, noise if rewards.se is None else noise + rewards.se**2 * np.maximum(problem.visits, 1)

    def options(self, outlook: Outlook) -> tuple[pd.DataFrame, Ints]:
        layout = self.layout
        table = pd.DataFrame(
            {
                "state": layout.states.take(layout.state),
                "action": layout.actions.take(layout.action),
                "visits": self.beliefs.problem.pooled_visits.astype(int),
                "basis": self.beliefs.basis,
            }
        )
        return table, np.arange(layout.n_pairs)


def _occupancy(mdp: MDP, policy: Floats, start: Floats) -> Floats:
    return occupancy(mdp, policy if mdp.horizon else policy[0], start)


def _state_totals(layout: Layout, values: Floats) -> Floats:
    """(..., S) from (..., P)."""
    live, firsts = np.unique(layout.state, return_index=True)
    totals = np.zeros((*values.shape[:-1], len(layout.states)))
    totals[..., live] = np.add.reduceat(values, firsts, axis=-1)
    return totals


def _normalised(layout: Layout, weights: Floats) -> Floats:
    return weights / _state_totals(layout, weights)[..., layout.state]
