"""One small result of every kind, and the numbers that describe it. Only released names are used."""

import inspect

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import pbppl
from pbppl import Log, Task, compare, priors, read_log, select

RNG = np.random.default_rng(0)
T = RNG.dirichlet(np.ones(4), (4, 2))
TASK = Task(0.8, states=4, actions=["a", "b"], reward=RNG.random((4, 2)), start=0, terminal=[])
WORLD = pbppl.domains.Domain("", TASK, T, {}, np.full((4, 2), 0.5))
DIRICHLET = priors.dirichlet(0.8 * T + 0.05, 20)
NORMAL = priors.normal(WORLD.optimal.Q, 0.2)
FEW = {"draws": 40}


def hierarchy():
    numpyro.sample("T", dist.Dirichlet(numpyro.sample("strength", dist.LogNormal(2.0, 1.0)) * T))


def correlated():
    numpyro.sample("Q", dist.MultivariateNormal(WORLD.optimal.Q.ravel(), 0.1 * np.eye(8) + 0.1))


def customers():
    """A state of two columns, noisy rewards, and episodes that end without a next state."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "episode": np.repeat(np.arange(80), 5),
            "segment": np.repeat(rng.choice(["retail", "北"], 80), 5),
            "tier": rng.integers(1, 3, 400),
            "action": rng.choice(["call", "wait"], 400),
            "terminated": np.arange(400) % 5 == 4,
        }
    )
    frame["reward"] = rng.random(400).round(2) + (frame.action == "call")
    return read_log(frame, columns={"state": ["segment", "tier"]})


def reduced(folder):
    frame = WORLD.sample(steps=600).to_frame()
    frame["reward"] += np.random.default_rng(2).random(600)
    frame[:300].to_parquet(folder / "0.parquet")
    frame[300:].to_parquet(folder / "1.parquet")
    return select(read_log(folder), Task(0.8, states=4, actions=["a", "b"], reward_range=(0, 2)), **FEW)


def tied():
    """Tied pairs, a successor that is listed twice, and a forbidden action."""
    allowed = np.ones((5, 2), dtype=bool)
    allowed[0, 1] = False
    moves = {"run": [0, 1, 2], "fix": {"from": 0, "by": [0, 1]}}
    reward = np.column_stack([-np.arange(5.0), np.full(5, -3.0)])
    task = Task.from_offsets(0.9, moves, states=5, tied=True, reward=reward, start=0, allowed=allowed, terminal=[])
    chances = np.array([[0.5, 0.3, 0.2], [0.9, 0.1, 0]])
    world = pbppl.domains.Domain("", task, chances, {}, allowed / allowed.sum(axis=1, keepdims=True))
    return select(world.sample(steps=400), task, priors.dirichlet(chances, 5), **FEW)


def endings(declared):
    """At γ = 1, with rewards that depend on the next state. State 3 is terminal, and other steps end too."""
    rng = np.random.default_rng(3)
    state, action, next_state = rng.integers(3, size=300), rng.integers(2, size=300), rng.integers(4, size=300)
    terminated = (next_state == 3) | (rng.random(300) < 0.1)
    if declared:
        task = Task(1, reward=rng.random((4, 2, 4)), terminal=[3], start=0)
        return select(Log.from_arrays(state, action, next_state, terminated=terminated), task, **FEW)
    log = Log.from_arrays(state, action, next_state, reward=1.0 * (next_state == 3), terminated=terminated)
    return select(log, Task(1, return_range=(0, 1)), **FEW)


def offers():
    """One step, with propensities, pooled rewards and a prior on them. Only some changes are guaranteed."""
    rng = np.random.default_rng(4)
    rates = np.array([[0.2, 0.7], [0.5, 0.52], [0.4, 0.1]])
    state, action = rng.integers(3, size=900), rng.integers(2, size=900)
    frame = pd.DataFrame({"state": state, "action": action, "reward": rng.binomial(1, rates[state, action])})
    log = read_log(frame.assign(propensity=0.5), columns={"propensity": "propensity"})
    task = Task(horizon=1, states=3, actions=2, reward_range=(0, 1))
    return select(log, task, priors.rewards(rates, 10), safe=True, **FEW)


def horizon():
    task = Task(horizon=3, states=4, actions=["a", "b"], reward=TASK.reward, start=0, terminal=[])
    return select(WORLD.sample(20), task, DIRICHLET, **FEW)


def repaired():
    """The prior takes one action to lead to the best state more often than it does."""
    hopeful = T.copy()
    hopeful[:, 1] = 0.5 * T[:, 1] + 0.5 * np.eye(4)[WORLD.optimal.V.argmax()]
    return select(WORLD.sample(200), TASK, priors.dirichlet(hopeful, 50), **FEW)


def measurements():
    world = pbppl.domains.dosing()
    return select(world.sample(150), world.task, **FEW)


def budgeted(state):
    """A cost, a loss, weights, flags and a budget. The logger goes by x, and never calls where that is high."""
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"x": rng.integers(6, size=400), "consent": rng.random(400) < 0.8, "weight": rng.random(400)})
    called = rows.consent & (rng.random(400) < 0.6) & (rows.x < 5)
    rows = rows.assign(action=np.where(called, "call", "wait"), pain=rng.normal(size=400) - called * rows.x / 2)
    log = read_log(rows, columns={state: ["x"], "loss": "pain", "weight": "weight", "eligible": {"call": "consent"}})
    return select(log, Task(horizon=1, cost={"call": 0.2}), budget=pbppl.Budget(0.2, {"call": 1}), **FEW)


def model_of_steps():
    farm = pbppl.domains.fields()
    return select(farm.sample(40), farm.task, farm.priors["saturating"], **FEW)


#: Each takes an empty folder.
CASES = {
    "dirichlet": lambda _: select(WORLD.sample(steps=500), TASK, DIRICHLET, **FEW),
    "q": lambda _: select(WORLD.sample(steps=500), TASK, NORMAL, baseline=[0, 0, 0, 0], **FEW),
    "correlated_q": lambda _: select(WORLD.sample(20), TASK, correlated, baseline=None, **FEW),
    "latent": lambda _: select(WORLD.sample(20), TASK, hierarchy, **FEW),
    "theorem2": lambda _: select(WORLD.sample(20), TASK, DIRICHLET, bound="paper", k=200, **FEW),
    "theorem3": lambda _: select(WORLD.sample(20), TASK, NORMAL, bound="paper", **FEW),
    "columns": lambda _: select(customers(), Task(0.9, reward_range=(0, 2)), **FEW),
    "reduced": reduced,
    "tied": lambda _: tied(),
    "declared_endings": lambda _: endings(True),
    "logged_endings": lambda _: endings(False),
    "holdout": lambda _: select(WORLD.sample(steps=4000), TASK, DIRICHLET, holdout=0.5, **FEW),
    "comparison": lambda _: compare(WORLD.sample(steps=500), TASK, {"T": DIRICHLET, "broken": lambda: None}, **FEW),
    "offers": lambda _: offers(),
    "horizon": lambda _: horizon(),
    "repaired": lambda _: repaired(),
    "measurements": lambda _: measurements(),
    "budgeted_table": lambda _: budgeted("state"),
    "budgeted_features": lambda _: budgeted("features"),
    "model_of_steps": lambda _: model_of_steps(),
}


def numbers(result):
    """What a fit answers, as flat lists. A comparison gives its table and each entry's."""
    if isinstance(result, pbppl.Comparison):
        entries = {f"{name}: {key}": value for name in result for key, value in numbers(result[name]).items()}
        return entries | {f"table: {name}": column.tolist() for name, column in result.table.reset_index().items()}
    value, gain, guarantee = result.evaluate(), result.improvement, result.guarantee
    found = {
        "lam": result.lam,
        "objective": [result.objective, result.kl, result.kl_se],
        "curve": result.curve,
        "guarantee": [guarantee.lower, guarantee.delta],
        "value": [value.mean, *value.interval],
        "checked value": [result.value.mean, *result.value.interval],
        "gain": gain and [gain.mean, *gain.interval, gain.probability, gain.lower],
        "words": [result.engine, guarantee.method, gain and gain.verdict],
        "transitions": result.transitions,
    }
    if result.task.states is not None:
        found |= {
            "policy": result.policy,
            "probabilities": result.probabilities,
            "trust": result.trust,
            "guarantee by state": guarantee.per_state,
            "value of the first action": result.evaluate(np.zeros(result.policy.shape[-1])).mean,
            "sampled policies": result.sample_policies(3),
        }
    table = {f"table: {name}": column.tolist() for name, column in result.policy_table().map(plain).items()}
    return {name: np.ravel(entry).tolist() for name, entry in found.items()} | table


def plain(cell):
    return str(cell) if isinstance(cell, tuple) else cell


def parameters(function):
    """Each parameter's name, kind and default."""
    listed = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed]
