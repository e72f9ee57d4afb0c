"""What every posterior over transitions offers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Bools, Floats, Ints, run_ids
from pbppl.core.labels import percent, text
from pbppl.core.parallel import progress
from pbppl.modelling.export import Variables, varying
from pbppl.tabular.planning import MDP, Outcomes, Plan, optimal_plan
from pbppl.tabular.planning.chain import policy_values
from pbppl.tabular.planning.endings import Endless
from pbppl.tabular.planning.linear import SMALL
from pbppl.tabular.posterior.base import MOST_ENTRIES, Belief, Observations, exported
from pbppl.tabular.posterior.cautious import cautious_plan
from pbppl.tabular.posterior.cells import Cells
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.pooling import Observed


class Transitions(Belief):
    """A distribution over a problem's transition probabilities."""

    site = "T"
    cells: Cells

    @property
    def transitions(self) -> "Transitions":
        return self

    @property
    @abstractmethod
    def size(self) -> int:
        """How many numbers one draw takes."""

    @abstractmethod
    def parts(self, caution: float, *, with_reference: bool = True) -> tuple[Floats, Floats, Floats]:
        """The mean after the imaginary visits of `caution`: (E,) probabilities of the cells, the (G,) probability that
        is spread over all outcomes alike, and the (G,) probability of the imaginary outcome.
        """

    def mean(self, *, with_reference: bool = True) -> Outcomes:
        """The posterior mean. Without the reference, a pair holds only what its data or prior name, if any."""
        return self.cells.outcomes(*self.parts(0, with_reference=with_reference)[:2])

    @abstractmethod
    def prior_mean(self) -> Outcomes:
        """The mean of the untempered prior, given the latent sites' posterior. It is 0 where the prior says nothing."""

    @abstractmethod
    def pseudo_counts(self) -> Floats:
        """About what the prior adds to each cell's count, at the trust that it has."""

    @abstractmethod
    def left_out(self) -> tuple[Floats, Floats]:
        """Each distinct observation's count, and its probability had one of them been left out: 1 / E[1/T]."""

    @abstractmethod
    def sample(self, draws: Sequence[int], total: int, rng: np.random.Generator) -> Outcomes:
        """Draw some models' transitions. `draws` says which they are, out of a `total`."""

    def mean_model(self, *, with_reference: bool = True) -> MDP:
        """The MDP of the `mean`."""
        return self.mean(with_reference=with_reference).mdp(self.problem.rewards).finite()

    def plan(self, caution: float, charge: Floats) -> Plan:
        parts = self.parts(caution)
        try:
            return cautious_plan(self.problem, self.cells, parts, self.pseudo_counts(), self.trusts, caution, charge)
        except Endless as endless:
            raise endless.explained(self.problem.layout.states, "the best policy") from None

    def optimal_pairs(self, total: int, seed: int) -> Iterator[Bools]:
        for _, mdp in self.models(total, seed, "Solving draws"):
            yield mdp.by_copy(optimal_plan(mdp).optimal)

    def _pair_draws(self, total: int, seed: int) -> Floats:
        layout = self.problem.layout
        return np.concatenate([T.dense(layout.width) for T, _ in self.models(total, seed, "Drawing")])[:, layout.group]

    def q_draws(self, total: int, seed: int) -> Iterator[Floats]:
        for _, mdp in self.models(total, seed, "Solving draws"):
            yield mdp.by_copy(optimal_plan(mdp).Q)

    @property
    def site_dims(self) -> dict[str, int]:
        layout = self.problem.layout
        return super().site_dims | {"next_state" if layout.successors is None else "slot": layout.width}

    def _mean_rewards(self, n: int, seed: int) -> Floats:
        """Draws of each pair's mean reward, with shape (n, P)."""
        return np.concatenate([mdp.reward.reshape(mdp.copies, -1) for _, mdp in self.models(n, seed, "Drawing")])

    def site_variable(self, n: int, seed: int, most: float = MOST_ENTRIES) -> Variables:
        """The draws to export: of `T` unless there is one step, and of `R` if rewards are pooled."""
        layout = self.problem.layout
        variables = {} if rewards_only(layout.task) else super().site_variable(n, seed, most)
        if self.problem.rewards.shared is not None and n * layout.pair_of.size <= most:
            table = layout.to_table(self._mean_rewards(n, seed).T, np.nan)
            variables["R"] = ["state", "action"], np.moveaxis(table, -1, 0)
        return variables

    def prior_variables(self, policy: Floats, n: int, seed: int) -> Variables:
        values = np.concatenate([policy_values(mdp, policy) for _, mdp in self.models(n, seed, "Drawing the prior")])
        return super().prior_variables(policy, n, seed) | {"J": ([], values @ self.problem.task.start)}

    def observations(self, n: int, seed: int, source: "Transitions | None" = None) -> Observations:
        source = source or self
        layout = self.problem.layout
        rng = np.random.default_rng([seed, 4])
        if rewards_only(layout.task) and (pool := self.problem.rewards.pool):
            return _reward_observations(pool.observed, source._mean_rewards(n, seed) + layout.cost, rng)
        seen = self.problem.counts.tocoo()
        cell = np.searchsorted(np.cumsum(seen.data), exported(int(seen.data.sum())), side="right")
        group = seen.row[cell]
        slot = seen.col[cell]
        batches = [
            (T.at(group, slot, layout.width), T.draw(group, rng)) for T, _ in source.models(n, seed, "Predicting")
        ]
        chance, replicates = (np.concatenate(part) for part in zip(*batches, strict=True))
        likelihood = varying(np.log(np.maximum(chance, 1e-300)), rng)
        return Observations("outcome", layout.leader[group], slot, likelihood, replicates)

    def misfits(self) -> tuple[Ints, Floats, Callable[[int], str]]:
        layout = self.problem.layout
        prior = self.prior_mean()
        group = run_ids(prior.bounds)
        expected = prior.probability[0]
        visits = self.problem.pooled_visits[layout.leader][group]
        observed = self.problem.counts[group, prior.slot[0]] / np.maximum(visits, 1)
        informed = np.add.reduceat(expected, prior.bounds[:-1])[group] > 0
        surprise = np.where(informed, np.abs(observed - expected) * np.sqrt(visits), 0)
        cell = np.lexsort((-surprise, group))[prior.bounds[:-1]]
        cell = cell[surprise[cell] > 0]
        pairs = layout.leader[group[cell]]
        state = layout.next_state(pairs, prior.slot[0, cell])

        def miss(i: int) -> str:
            outcome = "An ending" if state[i] < 0 else f"Next state {text(layout.states[state[i]])}"
            return f"{outcome}: {percent(expected[cell[i]])} in the prior, {percent(observed[cell[i]])} in the log."

        return pairs, surprise[cell], miss

    def predictive(self, held_out: csr_array | None) -> float:
        width = self.problem.layout.width
        if rewards_only(self.problem.task):
            return np.nan
        if held_out is None:
            counts, chances = self.left_out()
        else:
            held = held_out.tocoo()
            possible = (held.col < width) | self.problem.can_end[held.row]
            counts = held.data[possible]
            chances = self.mean().at(held.row[possible], held.col[possible], width)[0]
        with np.errstate(divide="ignore"):
            return float(np.average(np.log(chances), weights=counts)) if counts.any() else np.nan

    def chunks(self, total: int) -> list[range]:
        """Runs of draws that are solved together and fit in memory."""
        layout = self.problem.layout
        S = len(layout.states)
        step = 1 if S > SMALL else max(1, 2_000_000 // (self.size + S * S + (layout.horizon or 0) * layout.n_pairs))
        return [range(first, min(first + step, total)) for first in range(0, total, step)]

    def _drawn(self, draws: range, total: int, rng: np.random.Generator) -> tuple[Outcomes, Floats]:
        return self.sample(draws, total, rng), self.problem.rewards.sample(len(draws), rng)

    def models(self, total: int, seed: int, description: str) -> Iterator[tuple[Outcomes, MDP]]:
        """Draws of the transitions and rewards, in batches. One `total` and `seed` always give the same."""
        rng = np.random.default_rng(seed)
        with progress(description, total) as bar:
            for draws in self.chunks(total):
                outcomes, rewards = self._drawn(draws, total, rng)
                mdp = outcomes.mdp(self.problem.rewards, reward_draws=rewards)
                yield outcomes, mdp.finite()
                bar.update(len(draws))


def _reward_observations(observed: Observed, means: Floats, rng: np.random.Generator) -> Observations:
    """Each reward if it has two values, and otherwise each visited pair's mean, under (n, P) draws of the means."""
    if observed.ends is None:
        pairs = np.flatnonzero(observed.n)
        pairs = pairs[exported(len(pairs))]
        se = np.sqrt(observed.variance[pairs] / observed.n[pairs])
        likelihood = -0.5 * ((observed.mean[pairs] - means[:, pairs]) / se) ** 2 - np.log(se * np.sqrt(2 * np.pi))
        return Observations("mean_reward", pairs, observed.mean[pairs], likelihood, rng.normal(means[:, pairs], se))
    low, high = observed.ends
    last = np.cumsum(observed.n)
    row = exported(int(last[-1]))
    pairs = np.searchsorted(last, row, side="right")
    higher = last[pairs] - row <= np.round(observed.n * (observed.mean - low) / (high - low))[pairs]
    rate = (means[:, pairs] - low) / (high - low)
    likelihood = np.log(np.maximum(np.where(higher, rate, 1 - rate), 1e-300))
    replicates = np.where(rng.random(rate.shape) < rate, high, low)
    return Observations("reward", pairs, np.where(higher, high, low), likelihood, replicates)
