"""`Sites`: what each site of a model of the steps is, and the mistakes that show before it is sampled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools
from pbppl.core.errors import PriorError
from pbppl.core.labels import listing, suggestion
from pbppl.data.features import is_category
from pbppl.data.task import Task
from pbppl.features.models.rows import NEXT, Evidence, OnRows
from pbppl.features.models.values import VALUE
from pbppl.modelling import coordinates
from pbppl.modelling.tracing import (
    Site,
    Trace,
    has_support,
    is_latent,
    is_weighted,
    log_terms,
    parents,
    refuse_flat_entries,
    refuse_hidden_randomness,
    refuse_impossible_data,
    run,
    site_shape,
    stand_in,
    support_of,
)


@dataclass(frozen=True, eq=False)
class Sites:
    """A model's sites by their part, each in the model's order.

    Attributes:
        observed, formulas: The sample sites, and the deterministic ones, that stand for a column of the log.
        continuous: The shape of each continuous latent site's coordinates.
        discrete: The other latent sites.
        imputed: The observed sites whose missing cells are latent, since another depends on them.
        local: The sites with an entry for each row or episode. Latent ones are drawn afresh for a new one.
        side_data: The model's own observed sites and factors that bear on a latent site.
        reported: The sites that results show, with the name of each axis that a plate gives.
        shapes: Of their values.
        sources: The sample sites that each site of a step depends on.
        normalised: Whether the prior integrates to 1, and can be drawn from forwards.
    """

    observed: tuple[str, ...]
    formulas: tuple[str, ...]
    continuous: dict[str, tuple[int, ...]]
    discrete: tuple[str, ...]
    imputed: tuple[str, ...]
    local: frozenset[str]
    side_data: tuple[str, ...]
    reported: dict[str, list[str | None]]
    shapes: dict[str, tuple[int, ...]]
    sources: dict[str, set[str]]
    normalised: bool

    @classmethod
    def of(cls, evidence: Evidence, task: Task) -> "Sites":
        model = evidence.model
        trace = some_trace(model, task)
        own = [name for name in trace if name in evidence.columns]
        _check_steps(evidence, trace, own)
        _check_repeatable(model, task, trace, [name for name in trace if name in (*own, VALUE)])
        samples = [name for name, site in trace.items() if site["type"] == "sample"]
        observed = tuple(name for name in own if name in samples)
        latent = [name for name in samples if is_latent(trace[name]) and name not in own]
        given = [name for name in samples if not is_latent(trace[name])]
        computed = [name for name, site in trace.items() if site["type"] == "deterministic" and name not in own]
        refuse_impossible_data(model, task, trace)
        refuse_flat_entries(model, task, trace, samples)

        sources = parents(model, task, trace, [*own, *given, *computed])
        discrete = tuple(name for name in latent if support_of(trace[name]).is_discrete)
        local = _local(model, task, trace)
        shown = [name for name in computed if sources[name] and name not in local]
        side_data = tuple(name for name in given if sources[name])
        gappy = [name for name in observed if np.isnan(evidence.columns[name]).any()]
        imputed = tuple(name for name in gappy if _is_needed(name, evidence, observed, sources))
        for name in imputed:
            if support_of(trace[name]).is_discrete:
                raise PriorError(
                    f"{evidence.place(int(np.isnan(evidence.columns[name]).argmax()))} has no value for the discrete "
                    f"site {name!r} of the prior {model.name}, and another site depends on it. Fill in such cells, or "
                    "let the other site depend on the present features."
                )
        return cls(
            observed=observed,
            formulas=tuple(name for name in own if name not in samples),
            continuous={name: coordinates.shape_of(trace[name]) for name in latent if name not in discrete},
            discrete=discrete,
            imputed=imputed,
            local=local,
            side_data=side_data,
            reported={
                name: coordinates.plates(trace[name])
                for name in (*latent, *shown)
                if coordinates.is_small_array(trace[name]["value"])
            },
            shapes={name: np.shape(trace[name]["value"]) for name in (*latent, *shown)},
            sources={name: sources[name] - {name} for name in own},
            normalised=not side_data and not any(is_weighted(trace[name]) for name in latent),
        )

    @property
    def of_step(self) -> tuple[str, ...]:
        """All that stand for a column of the log."""
        return *self.observed, *self.formulas

    @property
    def shared(self) -> list[str]:
        """The latent sites that hold for new rows too."""
        return [name for name in (*self.continuous, *self.discrete) if name not in self.local]


def some_trace(model: OnRows, task: Task) -> Trace:
    """A run in which every sample site has some value that it can take. It compiles no sampler."""
    return run(model, task, partial(_some_value, np.random.default_rng(0)))


def _some_value(rng: np.random.Generator, site: Site) -> Any:
    if has_support(site["fn"]) and support_of(site).is_discrete:
        return np.asarray(support_of(site).feasible_like(np.zeros(site_shape(site))), dtype=int)
    return stand_in(rng, site)


def complete_rows(evidence: Evidence, task: Task) -> Bools:
    """(n,) the rows that the model can run on. It can't where a gap would become NaN, or the code of a category."""
    model = evidence.model
    frame = model.frame
    kept = np.ones(len(frame), dtype=bool)
    gappy = [name for name in frame if frame[name].isna().any()]
    filled = frame.fillna({name: frame[name].median() for name in gappy if not is_category(frame[name])})
    for name in gappy:
        trace = some_trace(replace(model, frame=filled.assign(**{name: frame[name]})), task)
        spoiled = any(np.isnan(_output(trace[site])).any() for site in trace if site in evidence.columns)
        if name in model.coded or (spoiled and not is_category(frame[name])):
            kept &= frame[name].notna().to_numpy()
    if not kept.any():
        raise PriorError(
            f"The prior {model.name} can't run on any logged row, as each lacks one of {listing(map(repr, gappy))}. "
            "Give it a value for a missing feature, as with jnp.nan_to_num."
        )
    return kept


def _output(site: Site) -> Any:
    return np.asarray(log_terms(site) if site["type"] == "sample" else site["value"], dtype=float)


def _is_needed(name: str, evidence: Evidence, observed: tuple[str, ...], sources: dict[str, set[str]]) -> bool:
    """Whether some site that depends on this one, directly or not, is seen in a row where this one is missing."""
    dependants = {name}
    for other in observed:
        if sources[other] & dependants:
            dependants.add(other)
    missing = np.isnan(evidence.columns[name])
    return any((missing & ~np.isnan(evidence.columns[other])).any() for other in dependants)


def _check_steps(evidence: Evidence, trace: Trace, own: list[str]) -> None:
    """The names and shapes of the sites that stand for columns."""
    whose = f"The prior {evidence.model.name}"
    known = list(evidence.columns)
    shape = (len(evidence),)
    for name, site in trace.items():
        if name in known or site["type"] not in ("sample", "deterministic") or name == VALUE:
            continue
        hint = suggestion(name, known) if np.shape(site["value"]) == shape and is_latent(site) else ""
        if (name.startswith(NEXT) and np.shape(site["value"]) == shape) or (hint and _is_slip(name, known, own)):
            raise PriorError(
                f"{whose} has the site {name!r}, which is no column of the log.{suggestion(name, known)} A step's "
                f"sites are {listing(map(repr, known))}. If it is latent, name it unlike those."
            )
    if not own:
        raise PriorError(f"{whose} takes `action`, but has none of the sites {listing(map(repr, known))}. Add one.")
    for name in own:
        site = trace[name]
        if site["type"] == "sample" and site["is_observed"]:
            raise PriorError(f"{whose} gives its site {name!r} an `obs`. Leave that out: pbppl adds the log's column.")
        if np.shape(site["value"]) != shape or (site["type"] == "sample" and site["fn"].event_dim):
            raise PriorError(
                f"{whose} gives its site {name!r} the shape {np.shape(site['value'])}, for {shape[0]:,} rows. Give it "
                "one independent entry for each row, as within numpyro.plate('step', len(action))."
            )


def _is_slip(name: str, known: list[str], own: list[str]) -> bool:
    """Whether a latent site's name is within a letter or two of a column that has no site."""
    absent = [column for column in known if column not in own and abs(len(column) - len(name)) <= 1]
    return bool(suggestion(name, absent))


def _check_repeatable(model: OnRows, task: Task, trace: Trace, own: list[str]) -> None:
    """A row's outcome may depend on that row and the latent sites alone, or the model would be no simulator."""
    usual = {name: _output(site) for name, site in trace.items() if name in own or site["type"] == "sample"}
    same = _as_in(trace)
    again = run(model, task, same)
    refuse_hidden_randomness(model.name, usual, {name: _output(again[name]) for name in usual})
    half = (len(model.frame) + 1) // 2
    rows = np.where(np.arange(len(model.frame)) < half, np.arange(len(model.frame)), 0)
    changed = run(replace(model, frame=model.frame.iloc[rows], action=model.action[rows]), task, same)
    for name in own:
        if not np.allclose(_output(changed[name])[:half], usual[name][:half], equal_nan=True):
            raise PriorError(
                f"In the prior {model.name}, a row's {'Q-value' if name == VALUE else repr(name)} depends on the other "
                "rows, so it would mean something else on new ones. Centre and scale features by fixed numbers, and "
                "not by their own mean."
            )


def _as_in(trace: Trace) -> Callable[[Site], Any]:
    return partial(fixed_value, {name: site["value"] for name, site in trace.items()})


def fixed_value(values: dict[str, Any], site: Site) -> Any:
    """A sample site's value among these, if it has one. It must fit the site on any rows."""
    value = values.get(site["name"])
    if value is not None and site_shape(site) not in (np.shape(value), np.shape(value)[1:]):
        raise PriorError(
            f"The prior's site {site['name']!r} has the shape {np.shape(value)} on the logged rows, and "
            f"{site_shape(site)} on others. Size it by features.categories(name), or put it in a plate 'episode'."
        )
    return value


def _local(model: OnRows, task: Task, trace: Trace) -> frozenset[str]:
    """The sites that grow with one more row, in an episode of its own."""
    frame = pd.concat([model.frame, model.frame[:1]], ignore_index=True)
    episode = np.append(model.episode, model.episode.max() + 1)
    longer = replace(model, frame=frame, action=np.append(model.action, 0), episode=episode)
    shapes: dict[str, tuple[int, ...]] = {}

    def record(seed: Any) -> None:
        sites = run(longer, task, lambda site: None, jax.random.key(seed))
        shapes.update({name: np.shape(site["value"]) for name, site in sites.items()})

    jax.eval_shape(record, 0)
    return frozenset(name for name, site in trace.items() if shapes.get(name) != np.shape(site["value"]))
