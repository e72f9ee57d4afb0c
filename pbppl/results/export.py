"""A fit's draws in ArviZ's container."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

import numpy as np

from pbppl import checks
from pbppl.evaluation.assessment import Assessment
from pbppl.labels import Labels, text
from pbppl.posterior.base import MOST_ENTRIES, Variables

GROUPS = ("posterior", "prior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data")


def to_arviz(assessment: Assessment, groups: Collection[str], include_target: bool | None) -> Any:
    """Exact draws are independent, and are dealt into chains so that R-hat is defined."""
    layout = assessment.problem.layout
    sampling = assessment.posterior.sampling
    groups = checked_groups(groups)
    chains = sampling.chains if sampling else next(n for n in (4, 2, 1) if assessment.draws % n == 0)
    labels = {"state": _axis(layout.states), "action": _axis(layout.actions), "next_state": _axis(layout.states)}

    def dataset(data: dict[str, Any]) -> Any:
        return as_dataset(data, labels, assessment.posterior.engine)

    def chained(variables: Variables, n: int = chains) -> Any:
        return dataset(as_draws(variables, n))

    tree = {}
    if "posterior" in groups:
        values: Variables = {"V": (["state"], assessment.V), "J": ([], assessment.believed_value.draws)}
        most = MOST_ENTRIES if include_target is None else np.inf if include_target else 0
        target = assessment.belief.site_variable(assessment.draws, assessment.options.seed, most)
        tree["posterior"] = chained(values | target | assessment.posterior.latent_variables())
    if "prior" in groups and (prior := assessment.prior_draws):
        tree["prior"] = chained(prior, 1)
    if "sample_stats" in groups:
        stats = {"diverging": np.zeros(assessment.draws, dtype=bool), **(sampling.stats if sampling else {})}
        tree["sample_stats"] = chained({name: ([], draws) for name, draws in stats.items()})
    if set(groups) & set(GROUPS[3:]):
        name, pairs, observed, likelihood, replicates = assessment.belief.observations(
            assessment.draws, assessment.options.seed
        )
        logged = {
            f"logged_{kind}": ("observation", np.array(labels[kind])[getattr(layout, kind)[pairs]])
            for kind in ("state", "action")
        }
        about = {
            "log_likelihood": chained({name: (["observation"], likelihood)}),
            "posterior_predictive": chained({name: (["observation"], replicates)}),
            "observed_data": dataset({name: ("observation", observed)}).assign_coords(logged),
        }
        tree |= {group: data for group, data in about.items() if group in groups}
    return in_container(tree)


def checked_groups(groups: Collection[str]) -> list[str]:
    return [checks.choice(group, "groups", GROUPS) for group in ([groups] if isinstance(groups, str) else groups)]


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


def in_container(tree: dict[str, Any]) -> Any:
    import arviz
    import xarray

    container = xarray.DataTree.from_dict(tree)
    return arviz.from_datatree(container) if hasattr(arviz, "from_datatree") else container


def _axis(labels: Labels) -> Any:
    """Labels as coordinates: numbers if they all are, and otherwise text."""
    numeric = np.array(labels) if all(type(label) in (int, float) for label in labels) else None
    return numeric if numeric is not None and numeric.dtype.kind in "if" else [text(label) for label in labels]
