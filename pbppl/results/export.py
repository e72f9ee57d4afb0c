"""A fit's draws in ArviZ's container."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pbppl.core import checks
from pbppl.core.errors import OptionError
from pbppl.core.labels import Labels, listing, suggestion
from pbppl.modelling.export import axis_labels

#: The default of `groups`, which stands for all of them.
GROUPS = ("posterior", "prior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data")
ALL_GROUPS = (*GROUPS, "prior_predictive", "log_prior")


def checked_groups(groups: Collection[str]) -> list[str]:
    names = [groups] if isinstance(groups, str) else ALL_GROUPS if groups is GROUPS else groups
    return [checks.choice(group, "groups", ALL_GROUPS) for group in names]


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
        values = axis_labels(Labels.of(given))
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
