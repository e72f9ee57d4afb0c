"""A posterior's draws as named arrays, each with its draws first."""

import math
from typing import Any, TypeAlias

import numpy as np

from pbppl.arrays import Ints
from pbppl.planning.chain import policy_values
from pbppl.posterior import Belief, Posterior, QValues

#: By name, the dimensions after the first, and the draws.
Variables: TypeAlias = dict[str, tuple[list[str], Any]]

#: The target site is exported unasked if all its draws together have at most this many entries.
_SMALL = 2_000_000
#: The most observations that get a log likelihood and a prediction.
MOST_OBSERVATIONS = 2000
_TAKEN = ("V", "J", "state", "action", "next_state", "slot", "chain", "draw")


def target_variable(belief: Belief, n: int, seed: int, include: bool | None = None, most: int = _SMALL) -> Variables:
    """The draws of `T` or `Q`, with NaN in terminal states and for forbidden actions."""
    layout = belief.problem.layout
    shape = (n, *layout.pair_of.shape, *(() if isinstance(belief, QValues) else (layout.width,)))
    if not (include or (include is None and math.prod(shape) <= most)):
        return {}
    if isinstance(belief, QValues):
        return {"Q": (["state", "action"], belief.site_draws(n, seed))}
    return {
        "T": (["state", "action", "next_state" if layout.successors is None else "slot"], belief.site_draws(n, seed))
    }


def latent_variables(posterior: Posterior) -> Variables:
    """The prior's own sites. A name that is taken gets "_site", and a slash, which netCDF forbids, a lookalike."""
    variables: Variables = {}
    for name, draws in (posterior.sampling.latents if posterior.sampling else {}).items():
        name = f"{name}_site" if name in _TAKEN else name.replace("/", "\N{DIVISION SLASH}")
        variables[name] = ([f"{name}_dim_{axis}" for axis in range(draws.ndim - 1)], draws)
    return variables


def prior_variables(prior: Posterior, pairs: Ints, n: int, seed: int) -> Variables:
    """The prior's sites, and if it is on `T`, the value `J` that it expects of the fitted policy."""
    belief, layout = prior.belief, prior.problem.layout
    variables = latent_variables(prior) | target_variable(belief, n, seed, most=_SMALL // 10)
    if not isinstance(belief, QValues):
        policy = 1.0 * np.isin(np.arange(layout.n_pairs), pairs)
        values = [policy_values(mdp, policy) for _, mdp in belief.transitions.models(n, seed, "Drawing from the prior")]
        variables["J"] = ([], np.concatenate(values) @ layout.task.start)
    return variables


def observations(belief: Belief, n: int, seed: int) -> tuple[str, Any, Any, Any, Any]:
    """What was observed: its name, its (N,) pairs and values, and its (n, N) log likelihoods and replicates.

    Of a long log a subset is taken, which is the same for every prior.
    """
    problem, layout, rng = belief.problem, belief.problem.layout, np.random.default_rng([seed, 4])

    def subset(total: int) -> Ints:
        return np.sort(np.random.default_rng(0).choice(total, min(total, MOST_OBSERVATIONS), replace=False))

    if isinstance(belief, QValues):
        pairs = np.flatnonzero(belief.targets.precision)
        pairs = pairs[subset(len(pairs))]
        y, precision = belief.targets.value[pairs], belief.targets.precision[pairs]
        Q = np.concatenate([batch[:, pairs] for batch in belief.draws(n, seed)])
        likelihood = 0.5 * (np.log(precision / (2 * np.pi)) - precision * (y - Q) ** 2)
        return "target", pairs, y, likelihood, Q + rng.standard_normal(Q.shape) * precision**-0.5
    seen = problem.counts.tocoo()
    cell = np.searchsorted(np.cumsum(seen.data), subset(int(seen.data.sum())), side="right")
    group, slot = seen.row[cell], seen.col[cell]
    batches = [
        (T.at(group, slot, layout.width), T.draw(group, rng))
        for T, _ in belief.transitions.models(n, seed, "Predicting")
    ]
    chance, replicates = (np.concatenate(part) for part in zip(*batches, strict=True))
    likelihood = np.log(np.maximum(chance, 1e-300))
    # A certain outcome gives a constant column, which some versions of ArviZ's loo can't take.
    likelihood -= 1e-9 * rng.random(likelihood.shape) * (np.ptp(likelihood, axis=0) < 1e-9)
    return "outcome", layout.leader[group], slot, likelihood, replicates
