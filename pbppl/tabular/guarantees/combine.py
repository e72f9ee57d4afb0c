"""The guarantees that users get: the best of several bounds, with δ split between them beforehand."""

from dataclasses import dataclass, field, replace

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.tabular.guarantees import radii
from pbppl.tabular.guarantees.bellman import bellman_guarantee
from pbppl.tabular.guarantees.declared import DeclaredTask, Undeclared
from pbppl.tabular.guarantees.forecast import Forecast
from pbppl.tabular.guarantees.replay import replay_guarantee
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.guarantees.weighting import ASSUMPTIONS, Weighting
from pbppl.tabular.inference.data import DirichletPrior


@dataclass(frozen=True, eq=False)
class Guarantee:
    """With probability at least 1 − `delta` over the log, the policy's true value is at least `lower`.

    Attributes:
        lower: The bound, or `None` if none can be given.
        method: The bound that gave it: "bellman", "replay" or "weighting"; or "none".
        assumptions: What it rests on. The prior's being right is not among them.
        vacuous: Whether it says no more than the task does without any log.
        reason: Without a bound, what to declare or mend to get one.
        warnings: From `certify`, what was assumed or left out in reading the log.
        per_state: (S,) lower bounds on each state's value, which hold together with `lower`.
        needed: If it is vacuous, a rough estimate of how many transitions would give one that is not, if any would.
    """

    lower: float | None
    delta: float
    method: str
    assumptions: tuple[str, ...] = ()
    vacuous: bool = True
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    per_state: Floats | None = field(default=None, repr=False)
    needed: int | None = None

    @classmethod
    def none(cls, delta: float, reason: str) -> "Guarantee":
        return cls(None, delta, "none", reason=reason)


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
        raise Undeclared(
            "The policy was chosen with this log, from states and actions that the log supplied. "
            "Declare the task's `states` and `actions`, or set `holdout`."
        )
    pure = deterministic and bool(np.isin(policy, (0, 1)).all())
    if not (pure or declared.known_rewards):
        raise Undeclared("A policy estimated from the log needs known rewards. Declare `reward`, or set `holdout`.")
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


def by_weighting(weighting: Weighting, policy: Floats, delta: float) -> Guarantee:
    """For a (P,) policy fixed before the decisions that are tested. It says nothing of single states."""
    declared = weighting.declared
    lower = max(weighting.bets(policy, None).lower(delta), declared.low)
    vacuous = lower <= declared.low + 1e-4 * declared.width
    return Guarantee(
        lower, delta, "weighting", ASSUMPTIONS, vacuous, per_state=declared.low * ~declared.layout.terminal
    )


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
