"""The guarantees that users get: the best of several bounds, with δ split between them beforehand."""

from dataclasses import replace

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.study.answers import Guarantee
from pbppl.study.space import NoGuarantee
from pbppl.tabular.guarantees import radii
from pbppl.tabular.guarantees.bellman import bellman_guarantee
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.guarantees.forecast import Forecast
from pbppl.tabular.guarantees.replay import replay_guarantee
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.inference.data import DirichletPrior


def for_fixed_policy(sample: Sample, policy: Floats, forecast: Forecast | None, delta: float, seed: int) -> Guarantee:
    """For a policy fixed before the sample: the better of the first radius and replay, each at δ/2."""
    guarantee = _bellman(sample, policy, radii.fixed_policy(sample, policy, np.log(delta / 2)), delta)
    assert guarantee.lower is not None
    if sample.fits_replay:
        lower = replay_guarantee(sample, policy, forecast, delta / 2, seed)
        if lower > guarantee.lower + 1e-6 * sample.declared.width:
            return replace(guarantee, lower=lower, method="replay")
    return guarantee


def for_any_policy(
    sample: Sample,
    policy: Floats,
    delta: float,
    prior: DirichletPrior | None = None,
    centre: Ints | None = None,
    *,
    deterministic: bool = True,
) -> Guarantee:
    """For a policy chosen with the sample: pair by pair, the smaller of the second and third radii.

    `deterministic` is whether the way of choosing may give such a policy. δ is then split, even if this one mixes.
    `centre` is the (S,) pairs that the prior alone would choose.
    """
    declared = sample.declared
    layout = sample.declared.layout
    if not all(declared.closed):
        raise NoGuarantee(
            "The policy was chosen with this log, from states and actions that the log supplied. "
            "Declare the task's `states` and `actions`, or set `holdout`."
        )
    pure = deterministic and bool(np.isin(policy, (0, 1)).all())
    if not (pure or declared.known_rewards):
        raise NoGuarantee("A policy estimated from the log needs known rewards. Declare `reward`, or set `holdout`.")
    log_share = np.log(delta / (deterministic + declared.known_rewards))
    found = []
    if pure and layout.horizon:
        found.append(radii.later_steps(sample, log_share))
    elif pure:
        live = ~layout.terminal
        differs = None if centre is None else policy[centre[live]] == 0
        mass = radii.log_policy_mass(np.bincount(layout.state, minlength=len(live))[live], differs)
        found.append(radii.weighted_policy(sample, mass, log_share))
    if declared.known_rewards:
        found.append(radii.any_policy(sample, prior, log_share))
    return _bellman(sample, policy, found[0].tightest(found[-1]), delta)


def _bellman(sample: Sample, policy: Floats, radius: radii.Radii, delta: float) -> Guarantee:
    """Whether it is vacuous takes another solve, which is left to `says_nothing`."""
    values = bellman_guarantee(sample, policy, radius)
    return Guarantee(values.start, delta, "bellman", _assumptions(sample), False, per_state=values.states)


def says_nothing(lower: float, declared: DeclaredTask, policy: Floats) -> bool:
    """Whether a Bellman guarantee is no more than it would be with no log."""
    none = np.zeros(0, dtype=int)
    nothing = Sample(declared, none, none, None if declared.known_rewards else 1.0 * none, none, none, ordered=True)
    without = bellman_guarantee(nothing, policy, radii.Radii(np.zeros(declared.layout.n_pairs), 0.0))
    return bool(lower <= without.start + 1e-4 * declared.width)


def _assumptions(sample: Sample) -> tuple[str, ...]:
    declared = sample.declared
    fields = ("reward", "reward_range", "return_range", "successors", "tied")
    facts = [name for name in fields if getattr(declared.layout.task, name) is not None]
    facts += ["the list of states"] * declared.closed[0]
    facts += ["that only terminal states end an episode"] * (not declared.may_end and declared.layout.task.horizon != 1)
    has_steps = bool(declared.layout.horizon) and sample.ordered
    return (
        "The state holds all that matters for the next step, and the system does not change over time.",
        "There is no hidden confounding: nothing outside the state drove both the logged action and its outcome.",
        "No record was dropped because of its outcome.",
        f"What the task declares is true: {', '.join(facts)}.",
        *["A state that the log shows only at the horizon's last step can't occur earlier."] * has_steps,
        *["The episodes' first states are independent draws from the start."] * (declared.start is None),
        *["Each pair's number of samples was fixed in advance."] * (not sample.ordered),
    )
