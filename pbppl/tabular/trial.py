"""A trial on a table of states."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.pooling import Moments
from pbppl.study.acting import Rows, drawn_actions
from pbppl.study.design import DRAWS, Cost, Design, Pairs, Shares
from pbppl.study.eligible import among_eligible
from pbppl.tabular.acting import at_rows
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.nuisance import Shrinkage, nuisance_model
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import next_values, occupancy, step_values
from pbppl.tabular.pooled import pooled_draws
from pbppl.tabular.problem import Layout
from pbppl.tabular.problem.policies import choosing
from pbppl.tabular.problem.steps import Steps

#: Q-values closer than this, relative to their size, are tied.
_TIE = 1e-13
#: Every draw has at least this say in a state, so that one which none reaches gets the plain share of the draws.
_UNREACHED = 1e-9
#: The draws take the values of next states as known, though a trial steers towards those that only look good. So this
#: share of its expected gains counts as one more standard error. It was tuned for all of the benchmark's domains.
_GAINS_ERROR = 0.5


@dataclass(frozen=True, eq=False)
class TableDesign(Design):
    """The design of a trial on a table of states. Its policies are (H, P). With no horizon, H is 1."""

    beliefs: TableBeliefs

    @property
    def layout(self) -> Layout:
        return self.beliefs.problem.layout

    @cached_property
    def _draws(self) -> int:
        return min(self.beliefs.belief.default_draws(), DRAWS)

    @property
    def _learned(self) -> Floats:
        """A safe fit's trial tries the changes that were left for more data, too."""
        return np.broadcast_to(self.beliefs.proposed, (self.layout.horizon or 1, self.layout.n_pairs))

    @property
    def _baseline(self) -> Floats:
        if self.beliefs.baseline is None:
            return self._learned
        return np.broadcast_to(self.beliefs.baseline_policy, self._learned.shape)

    @cached_property
    def _model(self) -> MDP:
        """The log's own, as the verdict has it. Neither a prior nor an untried action can flatter a policy."""
        steps = Steps.of(self.beliefs.study.fitted_log, self.layout)
        return nuisance_model(steps, self.beliefs.problem.rewards, Shrinkage(1, 1))

    @cached_property
    def _sampled(self) -> tuple[Floats, Floats]:
        """The policy that follows the draws, and their (n, P) advantages, averaged over the steps by occupancy.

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
            q = q - self.beliefs.prices.high * self.beliefs.uses[layout.action]
            highest = layout.best(q)[..., layout.state]
            best = _normalised(layout, (q >= highest - _TIE * np.abs(highest)).astype(float))
            start = np.tile(layout.task.start, models.copies)
            taken = models.by_copy(_occupancy(models, np.hstack(list(best)), start))
            votes += (taken / (taken.sum(axis=(1, 2), keepdims=True) + _UNREACHED) + _UNREACHED * best).sum(axis=0)
            averaged.append((q * steps).sum(axis=1))
        return _normalised(layout, votes), self._centred(np.concatenate(averaged))

    def _state_visits(self, policy: Floats) -> Floats:
        """(H, S) discounted, in the log's model."""
        return _state_totals(self.layout, _occupancy(self._model, policy, self.layout.task.start))

    def policy(self, shares: Shares) -> Floats:
        return shares.mix(self._sampled[0], self._learned, self._baseline, self._sparing)

    @cached_property
    def _sparing(self) -> Floats:
        """In each state, the best of the actions that use least."""
        if self.beliefs.options.budget is None:
            return self._learned
        layout = self.layout
        used = self.beliefs.uses[layout.action]
        least = used == -layout.best(-used)[layout.state]
        return choosing(layout.greedy(np.where(least, self.beliefs.planner.scores, -np.inf)), layout.n_pairs)

    def use(self, shares: Shares) -> float:
        policy = self.policy(shares)
        return self.beliefs.planner.use(policy if self.layout.horizon else policy[0], self.beliefs.uses)

    def table(self, shares: Shares) -> Floats:
        table = np.moveaxis(self.layout.to_table(self.policy(shares).T, 0), -1, 0)
        return table if self.layout.horizon else table[0]

    def assign(self, shares: Shares, rng: np.random.Generator, rows: Rows) -> pd.DataFrame:
        layout = self.layout
        chances = at_rows(layout, self.policy(shares), rows, 0)
        if not rows.eligible.all():
            chances = among_eligible(chances, rows.eligible).round(12)
        live = (rows.state >= 0) & ~layout.terminal[rows.state]
        action = np.full(len(live), -1)
        action[live] = drawn_actions(chances[live], rng)
        propensity = np.where(live, chances[np.arange(len(live)), action], np.nan)
        return rows.answer(layout.actions, action, propensity=propensity)

    def cost(self, shares: Shares) -> Cost:
        """The cost, with a bound two standard errors above it."""
        policy = self.policy(shares)
        change = self._state_visits(policy)[:, self.layout.state] * (policy - self.policy(Shares.of(0)))
        losses = -_state_totals(self.layout, self._advantages * change.sum(axis=0))
        mean = float(losses.sum(axis=1).mean())
        gains = np.maximum(-losses.mean(axis=0), 0).sum()
        return Cost(mean, mean + 2 * float(np.hypot(losses.sum(axis=1).std(), _GAINS_ERROR * gains)))

    def _centred(self, values: Floats) -> Floats:
        """(..., P) values, less their mean over each state's logged actions, which is the best known level."""
        logged = _normalised(self.layout, self.beliefs.problem.pooled_visits + _UNREACHED)
        return values - _state_totals(self.layout, logged * values)[..., self.layout.state]

    @cached_property
    def _advantages(self) -> Floats:
        """(n, P) draws of what each pair is worth if the baseline follows it.

        The log decides how much three things say of that: the baseline's choice, a declared reward and the prior.
        """
        rewards = self.beliefs.problem.rewards
        n = self.beliefs.problem.pooled_visits
        means, noise = self._returns
        advantages = self._centred(means)
        overall = n @ means / max(n.sum(), 1)
        # Where the log has one action a state and no noise, only the differences between states give a scale.
        variance = np.average(noise + advantages**2 + 0.01 * (means - overall) ** 2, weights=n + _UNREACHED)
        scale = float(np.sqrt(variance)) or 1.0
        share = self.beliefs.belief.prior_share
        from_prior = share * (self._sampled[1].mean(axis=0) - (1 - share) * np.where(n > 0, advantages, 0))
        declared = self._centred(rewards.values) if rewards.by == "pair" and not rewards.logged else np.zeros(len(n))
        features = np.column_stack([scale * self._overall(self._baseline), declared, from_prior / 2])
        precision = n / (noise + _UNREACHED * scale**2)
        rng = np.random.default_rng([self.beliefs.options.seed, 13])
        draws = pooled_draws(self.layout.state, means - declared, precision, features, scale, self._draws, rng)
        return declared + draws

    def pairs(self, shares: Shares) -> Pairs:
        layout = self.layout
        trial = self.policy(shares)
        episode = self._episode(trial)
        ours = _occupancy(self._model, self._learned, layout.task.start).sum(axis=0)
        return Pairs(
            state=np.unique(layout.state, return_inverse=True)[1],
            advantages=self._sampled[1],
            policy=self._overall(self._learned),
            trial=self._overall(trial),
            occupancy=_state_totals(layout, ours)[layout.state],
            change=ours - _occupancy(self._model, self._baseline, layout.task.start).sum(axis=0),
            rate=sum_by(layout.group, episode, 0)[layout.group],
            noise=self._returns[1],
            length=float(episode.sum()),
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
    def _returns(self) -> tuple[Floats, Floats]:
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
        returns = paid.at(seen.row, seen.col) + model.gamma * after
        moments = Moments.of(seen.row, returns, seen.data, layout.n_pairs)
        noise = moments.shrunk_variance(4)
        return moments.mean, noise if rewards.se is None else noise + rewards.se**2 * np.maximum(problem.visits, 1)

    def listing(self) -> tuple[pd.DataFrame, Ints]:
        layout = self.layout
        table = pd.DataFrame({"state": layout.states.take(layout.state), "action": layout.actions.take(layout.action)})
        visits = self.beliefs.problem.pooled_visits.astype(int)
        return table.assign(visits=visits, basis=self.beliefs.basis), np.arange(layout.n_pairs)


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
