"""The draws of a fit on a table of states, as ArviZ's groups."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import text
from pbppl.modelling.base import exported_name
from pbppl.modelling.export import Variables, as_dataset, as_draws, axis_labels
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.posterior.base import MOST_ENTRIES, Observations

_ABOUT_THE_LOG = {"log_likelihood", "posterior_predictive", "observed_data", "prior_predictive"}
_OBSERVED = {
    "outcome": "logged transitions",
    "reward": "logged rewards",
    "mean_reward": "each pair's mean logged reward",
    "target": "each pair's Bellman target under this fit, which no other fit shares",
}


def to_arviz(beliefs: TableBeliefs, groups: Collection[str], include_target: bool | None) -> dict[str, Any]:
    """Each group's data set. Exact draws are independent, and are dealt into chains so that R-hat is defined."""
    layout = beliefs.problem.layout
    sampling = beliefs.posterior.sampling
    seed = beliefs.options.seed
    chains = sampling.chains if sampling else next(n for n in (4, 2, 1) if beliefs.draws % n == 0)
    labels = {
        "state": axis_labels(layout.states),
        "action": axis_labels(layout.actions),
        "next_state": axis_labels(layout.states),
    }

    drawn: dict[str, Variables] = {}
    if "posterior" in groups:
        values: Variables = {"V": (["state"], beliefs.V), "J": ([], beliefs.believed_value.draws)}
        most = MOST_ENTRIES if include_target is None else np.inf if include_target else 0
        target = beliefs.belief.site_variable(beliefs.draws, seed, most)
        drawn["posterior"] = values | target | beliefs.posterior.latent_variables()
    if "prior" in groups:
        drawn["prior"] = beliefs.prior_draws
    if "sample_stats" in groups:
        stats = {"diverging": np.zeros(beliefs.draws, dtype=bool), **(sampling.stats if sampling else {})}
        drawn["sample_stats"] = {name: ([], draws) for name, draws in stats.items()}
    if "log_prior" in groups:
        drawn["log_prior"] = {exported_name(name): ([], draws) for name, draws in beliefs.log_prior.items()}
    data = {}
    logged = {}
    if _ABOUT_THE_LOG.intersection(groups):
        seen = _Seen(beliefs, beliefs.belief.observations(beliefs.draws, seed))
        labels |= seen.labels()
        logged = seen.coordinates(labels)
        name, _, observed, likelihood, replicates = seen.observations
        drawn["log_likelihood"] = {name: ([seen.dim], likelihood)}
        if "posterior_predictive" in groups:
            rewards = beliefs.belief.site_variable(beliefs.draws, seed) if seen.has_rewards else {}
            drawn["posterior_predictive"] = seen.variables(replicates) | seen.mean_rewards(rewards)
        if "prior_predictive" in groups and (replicates := beliefs.prior_replicates) is not None:
            drawn["prior_predictive"] = seen.variables(replicates) | seen.mean_rewards(beliefs.prior_draws)
        data["observed_data"] = {name: (dims, each[0]) for name, (dims, each) in seen.variables(observed[None]).items()}
        data["observed_data"] |= seen.logged_rewards()
    data |= {group: as_draws(each, 1 if group.startswith("prior") else chains) for group, each in drawn.items() if each}
    tree = {group: as_dataset(data[group], labels, beliefs.posterior.engine) for group in groups if group in data}
    for group in _ABOUT_THE_LOG.intersection(tree):
        tree[group].attrs["observations"] = _OBSERVED[seen.observations.name]
    if "observed_data" in tree:
        tree["observed_data"] = tree["observed_data"].assign_coords(logged)
    return tree


class _Seen:
    """A fit's exported observations, and their statistics by pair. Pooled, mixed-up actions would not show."""

    def __init__(self, beliefs: TableBeliefs, observations: Observations) -> None:
        self.beliefs = beliefs
        self.observations = observations
        self.layout = beliefs.problem.layout
        self.dim = "pair" if observations.name == "mean_reward" else "observation"
        self.pairs, self.owner, self.visits = np.unique(observations.pairs, return_inverse=True, return_counts=True)
        self.has_rewards = observations.name == "outcome" and "R" in beliefs.belief.trusts
        self.width = self.layout.width + bool(beliefs.problem.can_end.any())

    def labels(self) -> dict[str, Any]:
        layout = self.layout
        each = zip(layout.states.take(layout.state[self.pairs]), layout.action[self.pairs], strict=True)
        pairs = [f"{text(state)}, {text(layout.actions[action])}" for state, action in each]
        return {"pair": pairs} | ({"observation": pairs} if self.observations.name == "target" else {})

    def coordinates(self, labels: dict[str, Any]) -> dict[str, Any]:
        """The state and the action of each observation, and of each pair."""
        places = {"logged": (self.dim, self.observations.pairs)}
        if self.observations.name != "target":
            places["pair"] = "pair", self.pairs
        return {
            f"{prefix}_{kind}": (dim, np.array(labels[kind])[getattr(self.layout, kind)[pairs]])
            for prefix, (dim, pairs) in places.items()
            for kind in ("state", "action")
        }

    def variables(self, values: Any) -> Variables:
        """(n, N) values of the observations, with their statistics."""
        name = self.observations.name
        variables: Variables = {name: ([self.dim], values)}
        if name == "reward":
            variables["mean_reward"] = ["pair"], self._means(values)
        if name == "outcome":
            entered = self.layout.next_state(self.observations.pairs, values)
            variables["next_value"] = ["pair"], self._means(np.append(self.beliefs.mean_values[0], 0)[entered])
            if self.beliefs.draws * len(self.pairs) * self.width <= MOST_ENTRIES:
                variables["count"] = ["pair", "slot"], self._counts(values)
        return variables

    def _means(self, values: Floats) -> Floats:
        totals = np.zeros((len(self.pairs), len(values)))
        np.add.at(totals, self.owner, values.T)
        return totals.T / self.visits

    def _counts(self, slots: Ints) -> Ints:
        shape = len(slots), len(self.pairs), self.width
        cells = np.ravel_multi_index((np.arange(len(slots))[:, None], self.owner, slots), shape)
        return np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape)

    def logged_rewards(self) -> dict[str, Any]:
        """With a prior on `R` in a task of many steps, each pair's mean reward."""
        logged = self.beliefs.problem.rewards.unpooled
        return {"mean_reward": (["pair"], logged.values[self.pairs])} if self.has_rewards else {}

    def mean_rewards(self, draws: Variables) -> Variables:
        """Its replicates, if these draws hold `R`."""
        se = self.beliefs.problem.rewards.unpooled.se
        if not (self.has_rewards and "R" in draws and se is not None):
            return {}
        means = draws["R"][1][:, self.layout.state[self.pairs], self.layout.action[self.pairs]]
        rng = np.random.default_rng([self.beliefs.options.seed, 12])
        return {"mean_reward": (["pair"], rng.normal(means, se[self.pairs]))}
