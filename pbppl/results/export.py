"""A fit's draws in ArviZ's container."""

from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from pbppl.assessment.assessment import Assessment
from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints
from pbppl.core.errors import OptionError
from pbppl.core.labels import Labels, listing, suggestion, text
from pbppl.modelling.base import exported_name
from pbppl.tabular.posterior.base import MOST_ENTRIES, Observations, Variables

#: The default of `groups`, which stands for all of them.
GROUPS = ("posterior", "prior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data")
ALL_GROUPS = (*GROUPS, "prior_predictive", "log_prior")
_ABOUT_THE_LOG = {"log_likelihood", "posterior_predictive", "observed_data", "prior_predictive"}
_OBSERVED = {
    "outcome": "logged transitions",
    "reward": "logged rewards",
    "mean_reward": "each pair's mean logged reward",
    "target": "each pair's Bellman target under this fit, which no other fit shares",
}


def to_arviz(assessment: Assessment, groups: Collection[str], include_target: bool | None) -> dict[str, Any]:
    """Each group's data set. Exact draws are independent, and are dealt into chains so that R-hat is defined."""
    layout = assessment.problem.layout
    sampling = assessment.posterior.sampling
    seed = assessment.options.seed
    groups = checked_groups(groups)
    chains = sampling.chains if sampling else next(n for n in (4, 2, 1) if assessment.draws % n == 0)
    labels = {"state": _axis(layout.states), "action": _axis(layout.actions), "next_state": _axis(layout.states)}

    drawn: dict[str, Variables] = {}
    if "posterior" in groups:
        values: Variables = {"V": (["state"], assessment.V), "J": ([], assessment.believed_value.draws)}
        most = MOST_ENTRIES if include_target is None else np.inf if include_target else 0
        target = assessment.belief.site_variable(assessment.draws, seed, most)
        drawn["posterior"] = values | target | assessment.posterior.latent_variables()
    if "prior" in groups:
        drawn["prior"] = assessment.prior_draws
    if "sample_stats" in groups:
        stats = {"diverging": np.zeros(assessment.draws, dtype=bool), **(sampling.stats if sampling else {})}
        drawn["sample_stats"] = {name: ([], draws) for name, draws in stats.items()}
    if "log_prior" in groups:
        drawn["log_prior"] = {exported_name(name): ([], draws) for name, draws in assessment.log_prior.items()}
    data = {}
    logged = {}
    if _ABOUT_THE_LOG.intersection(groups):
        seen = _Seen(assessment, assessment.belief.observations(assessment.draws, seed))
        labels |= seen.labels()
        logged = seen.coordinates(labels)
        name, _, observed, likelihood, replicates = seen.observations
        drawn["log_likelihood"] = {name: ([seen.dim], likelihood)}
        if "posterior_predictive" in groups:
            rewards = assessment.belief.site_variable(assessment.draws, seed) if seen.has_rewards else {}
            drawn["posterior_predictive"] = seen.variables(replicates) | seen.mean_rewards(rewards)
        if "prior_predictive" in groups and (replicates := assessment.prior_replicates) is not None:
            drawn["prior_predictive"] = seen.variables(replicates) | seen.mean_rewards(assessment.prior_draws)
        data["observed_data"] = {name: (dims, each[0]) for name, (dims, each) in seen.variables(observed[None]).items()}
        data["observed_data"] |= seen.logged_rewards()
    data |= {group: as_draws(each, 1 if group.startswith("prior") else chains) for group, each in drawn.items() if each}
    tree = {group: as_dataset(data[group], labels, assessment.posterior.engine) for group in groups if group in data}
    for group in _ABOUT_THE_LOG.intersection(tree):
        tree[group].attrs["observations"] = _OBSERVED[seen.observations.name]
    if "observed_data" in tree:
        tree["observed_data"] = tree["observed_data"].assign_coords(logged)
    return tree


class _Seen:
    """A fit's exported observations, and their statistics by pair. Pooled, mixed-up actions would not show."""

    def __init__(self, assessment: Assessment, observations: Observations) -> None:
        self.assessment = assessment
        self.observations = observations
        self.layout = assessment.problem.layout
        self.dim = "pair" if observations.name == "mean_reward" else "observation"
        self.pairs, self.owner, self.visits = np.unique(observations.pairs, return_inverse=True, return_counts=True)
        self.has_rewards = observations.name == "outcome" and "R" in assessment.belief.trusts
        self.width = self.layout.width + bool(assessment.problem.can_end.any())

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
            variables["next_value"] = ["pair"], self._means(np.append(self.assessment.mean_values[0], 0)[entered])
            if self.assessment.draws * len(self.pairs) * self.width <= MOST_ENTRIES:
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
        logged = self.assessment.problem.rewards.unpooled
        return {"mean_reward": (["pair"], logged.values[self.pairs])} if self.has_rewards else {}

    def mean_rewards(self, draws: Variables) -> Variables:
        """Its replicates, if these draws hold `R`."""
        se = self.assessment.problem.rewards.unpooled.se
        if not (self.has_rewards and "R" in draws and se is not None):
            return {}
        means = draws["R"][1][:, self.layout.state[self.pairs], self.layout.action[self.pairs]]
        rng = np.random.default_rng([self.assessment.options.seed, 12])
        return {"mean_reward": (["pair"], rng.normal(means, se[self.pairs]))}


def checked_groups(groups: Collection[str]) -> list[str]:
    names = [groups] if isinstance(groups, str) else ALL_GROUPS if groups is GROUPS else groups
    return [checks.choice(group, "groups", ALL_GROUPS) for group in names]


def as_draws(variables: Variables, chains: int) -> dict[str, Any]:
    return {
        name: (["chain", "draw", *dims], draws.reshape(chains, len(draws) // chains, *draws.shape[1:]).copy())
        for name, (dims, draws) in variables.items()
    }


def as_dataset(data: dict[str, Any], labels: dict[str, Any], engine: str) -> Any:
    import xarray

    attributes = {"inference_library": "pbppl", "inference_library_version": version("pbppl"), "engine": engine}
    group = xarray.Dataset(data, attrs=attributes)
    return group.assign_coords({dim: labels.get(str(dim), np.arange(size)) for dim, size in group.sizes.items()})


def named(
    tree: dict[str, Any], coords: Mapping[str, Any] | None, dims: Mapping[str, Sequence[str]] | None
) -> dict[str, Any]:
    """With the user's names for each variable's leading axes, and labels for each dimension, as ArviZ takes them."""
    for option, given in (("coords", coords), ("dims", dims)):
        if not isinstance(given or {}, Mapping):
            raise OptionError(f"{option} must map names to lists, but is {given!r}. Write it as a dict.")
    for variable, names in (dims or {}).items():
        names = [names] if isinstance(names, str) else list(names)
        # A log density has no axes of its site.
        holding = [group for group, data in tree.items() if variable in data.data_vars and group != "log_prior"]
        if not holding and "posterior" in tree:
            known = list(tree["posterior"].data_vars)
            raise OptionError(f"dims names {variable!r}, which is not exported.{suggestion(str(variable), known)}")
        tree = tree | {group: _renamed(tree[group], variable, names) for group in holding}
    for dim, given in (coords or {}).items():
        values = _axis(Labels.of(given))
        for group, data in tree.items():
            if data.sizes.get(dim, len(values)) != len(values):
                raise OptionError(f"coords gives {dim!r} {len(values)} labels, but it has {data.sizes[dim]} entries.")
            tree = tree | {group: data.assign_coords({dim: values}) if dim in data.dims else data}
    return tree


def _renamed(data: Any, variable: str, names: list[str]) -> Any:
    array = data[variable]
    axes = [dim for dim in array.dims if dim not in ("chain", "draw")]
    renaming = {old: new for old, new in zip(axes, names, strict=False) if new is not None}
    new = [renaming.get(dim, dim) for dim in array.dims]
    rest = data.drop_vars(variable)
    rest = rest.drop_dims([old for old in renaming if not any(old in other.dims for other in rest.values())])
    sizes = dict(zip(new, array.shape, strict=True))
    clash = any(rest.sizes.get(dim, size) != size or dim in data.data_vars for dim, size in sizes.items())
    if len(names) > len(axes) or len(sizes) < len(new) or clash:
        raise OptionError(
            f"dims gives {variable!r} the axes {listing(map(repr, names))}, which do not fit its shape "
            f"{array.shape[-len(axes) :] if axes else ()}. Name each axis once, and unlike anything of another size."
        )
    labels = {new: array[old].values for old, new in renaming.items() if new not in rest.dims}
    return rest.assign({variable: (new, array.values)}).assign_coords(labels)


def in_container(tree: dict[str, Any]) -> Any:
    import arviz
    import xarray

    container = xarray.DataTree.from_dict(tree)
    return arviz.from_datatree(container) if hasattr(arviz, "from_datatree") else container


def _axis(labels: Labels) -> Any:
    """Labels as coordinates: numbers if they all are, and otherwise text."""
    numeric = np.array(labels) if all(type(label) in (int, float) for label in labels) else None
    return numeric if numeric is not None and numeric.dtype.kind in "if" else [text(label) for label in labels]
