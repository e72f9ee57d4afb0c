"""Eight worlds, each with a NumPyro model of the right form and unknown constants, and one of a wrong form.

Four have many steps, and four have one. `KEPT_OUT` names those that were never used in tuning.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro import deterministic, sample
from scipy.special import expit

from pbppl import Task
from pbppl.domains.measured import World, dosing
from worlds import never, uniform


class Case(NamedTuple):
    """`grid` and `draws` are for solving a world of many steps, as in `worlds.WORLDS`."""

    world: World
    right: Callable
    wrong: Callable
    grid: dict | None = None
    draws: int = 200


def dose_model(features, action, harmless=False):
    """If `harmless`, it thinks that the drug builds up no toxicity."""
    keep = sample("keep", dist.Beta(2, 2).expand([2]))
    drift = sample("drift", dist.Normal(1, 1))
    effect = sample("effect", dist.Normal(0, 1))
    harm = 0 if harmless else sample("harm", dist.HalfNormal(0.3))
    sensitivity = sample("sensitivity", dist.LogNormal(0, 0.5))
    noise = sample("noise", dist.HalfNormal(0.5).expand([3]))
    exposure = action * 75 / features["weight"] * jnp.where(features["genotype"] == "sensitive", sensitivity, 1)
    marker = sample("next_marker", dist.Normal(keep[0] * features["marker"] + drift - effect * exposure, noise[0]))
    built = keep[1] * features["toxicity"] + harm * exposure**2
    toxicity = sample("next_toxicity", dist.FoldedDistribution(dist.Normal(built, noise[1])))
    sample("reward", dist.Normal(1 - 0.25 * jnp.abs(marker - 3) - 0.3 * toxicity, noise[2]))


def machines() -> World:
    """Wear grows faster under load. Running a worn machine is costly, and so is renewing it."""

    def start(n, rng):
        return pd.DataFrame({"wear": rng.uniform(0, 1, n), "load": rng.uniform(0, 1, n), "hall": rng.normal(size=n)})

    def step(frame, action, rng):
        wear, load, _ = frame.to_numpy().T
        running = action == 0
        after = np.where(running, wear, 0) + 0.05 + 0.3 * load + rng.normal(0, 0.08, len(frame))
        reward = -0.8 * running * wear**2 - 1.5 * ~running + rng.normal(0, 0.5, len(frame))
        return frame.assign(wear=after), reward, never(frame)

    return World("Machines", Task(0.9, actions=2), start, step, lambda frame: np.tile([0.8, 0.2], (len(frame), 1)), 20)


def machine_model(features, action, power=2):
    rate = sample("rate", dist.Normal(0, 0.5).expand([2]))
    cost = sample("cost", dist.Normal(0, 2).expand([2]))
    noise = sample("noise", dist.HalfNormal(0.5).expand([2]))
    running = action == 0
    load = features["load"] * (power == 2)
    sample("next_wear", dist.Normal(running * features["wear"] + rate[0] + rate[1] * load, noise[0]))
    sample("reward", dist.Normal(-cost[0] * running * features["wear"] ** power - cost[1] * ~running, noise[1]))


def rooms() -> World:
    """A heater of three settings keeps a room near 20 degrees, against weather that wanders."""

    def start(n, rng):
        return pd.DataFrame({"inside": rng.normal(18, 3, n), "outside": rng.normal(8, 5, n)})

    def step(frame, action, rng):
        inside, outside = frame.to_numpy().T
        n = len(frame)
        inside = inside + 0.15 * (outside - inside) + 1.6 * action + rng.normal(0, 0.5, n)
        outside = 8 + 0.9 * (outside - 8) + rng.normal(0, 2, n)
        reward = -0.3 * np.abs(inside - 20) - 0.4 * action + rng.normal(0, 0.5, n)
        return pd.DataFrame({"inside": inside, "outside": outside}), reward, never(frame)

    return World("Rooms", Task(0.9, actions=3), start, step, partial(uniform, 3), 20)


def room_model(features, action, sealed=False):
    """If `sealed`, it thinks that the weather has no effect."""
    leak = sample("leak", dist.Beta(1, 3))
    heat = sample("heat", dist.Normal(0, 3))
    climate = sample("climate", dist.Normal(10, 10))
    keep = sample("keep", dist.Beta(2, 1))
    cost = sample("cost", dist.Normal(0, 1).expand([2]))
    noise = sample("noise", dist.HalfNormal(2).expand([3]))
    outside = features["outside"]
    pull = leak * ((climate if sealed else outside) - features["inside"])
    inside = sample("next_inside", dist.Normal(features["inside"] + pull + heat * action, noise[0]))
    sample("next_outside", dist.Normal(climate + keep * (outside - climate), noise[1]))
    sample("reward", dist.Normal(-cost[0] * jnp.abs(inside - 20) - cost[1] * action, noise[2]))


def subscribers() -> World:
    """A discount costs revenue now, and lifts a mood that keeps people from leaving."""

    def start(n, rng):
        return pd.DataFrame({"mood": rng.normal(size=n), "fee": rng.uniform(0.5, 2, n)})

    def step(frame, action, rng):
        mood, fee = frame.to_numpy().T
        after = 0.8 * mood + 0.5 * action - 0.2 + rng.normal(0, 0.4, len(frame))
        left = rng.random(len(frame)) < expit(-3 - 1.2 * after)
        return frame.assign(mood=after), fee - 0.7 * action, left

    return World("Subscribers", Task(0.95, actions=2), start, step, partial(uniform, 2), 20)


def subscriber_value(policy: Callable) -> float:
    """With each subscriber's chance of staying in place of a draw, which is far noisier."""
    world = subscribers()
    rng, own = np.random.default_rng(0).spawn(2)
    frame = world.start(2000, rng)
    weight = np.ones(len(frame))
    total = 0.0
    for _ in range(90):
        frame, reward, _ = world.step(frame, world._draw(policy(frame), own), rng)
        total += np.mean(weight * reward)
        weight *= world.task.gamma * expit(3 + 1.2 * frame["mood"].to_numpy())
    return total


def subscriber_model(features, action, moody=True):
    """Unless `moody`, it thinks that people leave whatever their mood."""
    slopes = sample("slopes", dist.Normal(0, 1).expand([3]))
    noise = sample("noise", dist.HalfNormal(1))
    churn = sample("churn", dist.Normal(0, 3).expand([2]))
    mood = sample("next_mood", dist.Normal(slopes[0] * features["mood"] + slopes[1] * action + slopes[2], noise))
    sample("terminated", dist.Bernoulli(logits=churn[0] + moody * churn[1] * mood))
    deterministic("reward", features["fee"] - 0.7 * action)


def once(name: str, columns: int, mean: Callable, sites: int = 0, binary: bool = False) -> World:
    """One step with two actions, whose reward has this mean."""

    def start(n, rng):
        frame = pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")
        labels = [f"s{j:02}" for j in range(sites)]
        return frame.assign(site=pd.Categorical.from_codes(rng.integers(sites, size=n), labels)) if sites else frame

    def step(frame, action, rng):
        means = mean(frame, action)
        reward = 1.0 * (rng.random(len(frame)) < means) if binary else means + rng.normal(size=len(frame))
        return frame, reward, ~never(frame)

    return World(name, Task(horizon=1, actions=2), start, step, partial(uniform, 2), 1)


def numbers(features):
    return np.column_stack([features[name] for name in features if name != "site"])


def linear_model(features, action, scale=0.3):
    x = np.column_stack([np.ones(len(action)), numbers(features)])
    slopes = sample("slopes", dist.Normal(0, scale).expand([2, x.shape[1]]))
    sample("reward", dist.Normal(x @ slopes[0] + action * (x @ slopes[1]), sample("noise", dist.HalfNormal(2))))


def site_model(features, action, pooled=True):
    """Unless `pooled`, each site's effect has a flat prior, and overfits."""
    spread = sample("spread", dist.HalfNormal(1)) if pooled else 30
    with numpyro.plate("site", len(features.categories("site"))):
        effect = spread * sample("effect", dist.Normal())
    lift = effect[features.codes("site")] + sample("slope", dist.Normal(0, 1)) * features["x0"]
    sample("reward", dist.Normal(action * lift, sample("noise", dist.HalfNormal(2))))


def logistic_model(features, action, crossed=True):
    """Unless `crossed`, it thinks that the action does the same for everyone."""
    x = np.column_stack([np.ones(len(action)), numbers(features)])
    slopes = sample("slopes", dist.Normal(0, 0.7).expand([2, x.shape[1]]))
    lift = x @ slopes[1] if crossed else slopes[1, 0]
    sample("reward", dist.Bernoulli(logits=x @ slopes[0] + action * lift))


def wave_model(features, action):
    size = sample("size", dist.Normal(0, 1).expand([3]))
    lift = size[0] * jnp.sin(2 * features["x0"]) + size[1] * (features["x1"] ** 2 - 1)
    sample("reward", dist.Normal(size[2] * features["x1"] + action * lift, sample("noise", dist.HalfNormal(2))))


SLOPES = np.random.default_rng(28).normal(0, 0.25, (2, 12))
EFFECTS = np.random.default_rng(29).normal(0, 0.5, 60)


def _linear(frame, action):
    return numbers(frame) @ SLOPES[0] + action * (numbers(frame) @ SLOPES[1])


def _by_site(frame, action):
    return action * (EFFECTS[frame["site"].str[1:].to_numpy(int)] + 0.3 * frame["x0"].to_numpy())


def _logistic(frame, action):
    return expit(-1 + 2 * (numbers(frame) @ SLOPES[0, :5] + action * (numbers(frame) @ SLOPES[1, :5])))


def _wave(frame, action):
    x0, x1 = numbers(frame).T[:2]
    return 0.5 * x1 + action * (0.6 * np.sin(2 * x0) + 0.3 * (x1**2 - 1))


CASES = {
    "Dosing": Case(
        dosing(),
        dose_model,
        partial(dose_model, harmless=True),
        {"marker": (-3, 11, 22), "toxicity": (0, 6, 4), "weight": (50, 110, 7), "genotype": (0, 1, 2)},
        100,
    ),
    "Machines": Case(
        machines(), machine_model, partial(machine_model, power=1), {"wear": (-0.3, 4, 60), "load": (0, 1, 11)}
    ),
    "Rooms": Case(
        rooms(), room_model, partial(room_model, sealed=True), {"inside": (5, 35, 46), "outside": (-10, 26, 19)}
    ),
    "Subscribers": Case(
        subscribers(),
        subscriber_model,
        partial(subscriber_model, moody=False),
        {"mood": (-4, 4, 41), "fee": (0.5, 2, 11)},
    ),
    "Linear": Case(once("Linear", 12, _linear), linear_model, partial(linear_model, scale=30)),
    "Sites": Case(once("Sites", 2, _by_site, sites=60), site_model, partial(site_model, pooled=False)),
    "Logistic": Case(
        once("Logistic", 5, _logistic, binary=True), logistic_model, partial(logistic_model, crossed=False)
    ),
    "Wave": Case(once("Wave", 4, _wave), wave_model, linear_model),
}
MEANS = {"Linear": _linear, "Sites": _by_site, "Logistic": _logistic, "Wave": _wave}
KEPT_OUT = ("Rooms", "Subscribers", "Logistic", "Wave")
