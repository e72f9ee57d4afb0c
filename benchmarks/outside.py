"""Other tools' own code on our logs. It runs in an environment of its own, and writes build/peers/PART.json.

    python -m venv peers && peers/bin/pip install econml lightgbm d3rlpy pyarrow cloudpickle tqdm
    PYTHONPATH=. peers/bin/python benchmarks/outside.py one_step timing many_steps

Each peer gets the setting that does best on each family's tuning logs, while pbppl has one setting for all.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from common import FIRST_SEED
from effects import FAMILIES, LOGS, TRIALS, Problem
from fitted_trees import fitted_trees
from worlds import WORLDS, extremes, true_value

RESULTS = Path(__file__).parents[1] / "build" / "peers"
TUNING_LOGS = 4
#: The worlds of many steps, the length of their logs, and how many logs each has.
STEP_WORLDS = ("Wet Chicken", "Cart-pole", "Dosing", "Inventory")
STEPS = 2000
STEP_LOGS = 10
TIMED_ROWS = (2000, 20_000)


def _inputs(problem: Problem) -> list[np.ndarray]:
    both = pd.get_dummies(pd.concat([problem.features, problem.fresh])).to_numpy(float)
    return np.split((both - both.mean(axis=0)) / np.maximum(both.std(axis=0), 1e-9), [len(problem.features)])


def _boosters() -> tuple:
    from lightgbm import LGBMClassifier, LGBMRegressor

    settings = {"n_estimators": 100, "learning_rate": 0.06, "num_leaves": 12, "verbosity": -1, "n_jobs": 1}
    return LGBMRegressor(**settings), LGBMClassifier(**settings | {"n_estimators": 40, "num_leaves": 6})


def ridge(problem: Problem, setting: None) -> np.ndarray:
    from sklearn.linear_model import RidgeCV

    logged, fresh = _inputs(problem)
    arms = (problem.action == a for a in range(len(problem.cost)))
    fits = (RidgeCV(np.logspace(-2, 4, 13)).fit(logged[arm], problem.reward[arm]) for arm in arms)
    return np.column_stack([fit.predict(fresh) for fit in fits])


def boosting(problem: Problem, leaves: int) -> np.ndarray:
    """Cross-validation sets each arm's number of trees."""
    import lightgbm

    logged, fresh = _inputs(problem)
    settings = {"num_leaves": leaves, "learning_rate": 0.06, "min_data_in_leaf": 10, "verbosity": -1, "num_threads": 1}
    values = []
    for a in range(len(problem.cost)):
        data = lightgbm.Dataset(logged[problem.action == a], problem.reward[problem.action == a], free_raw_data=False)
        stop = lightgbm.early_stopping(20, verbose=False)
        errors = lightgbm.cv(settings | {"metric": "l2"}, data, 600, nfold=4, stratified=False, callbacks=[stop])
        values.append(lightgbm.train(settings, data, len(errors["valid l2-mean"])).predict(fresh))
    return np.column_stack(values)


def causal_forest(problem: Problem, leaf: int) -> np.ndarray:
    from econml.dml import CausalForestDML

    logged, fresh = _inputs(problem)
    outcome, logger = _boosters()
    forest = CausalForestDML(
        model_y=outcome, model_t=logger, discrete_treatment=True, min_samples_leaf=leaf, n_jobs=1, random_state=0
    )
    effects = forest.fit(problem.reward, problem.action, X=logged).const_marginal_effect(fresh)
    return np.column_stack([np.zeros(len(fresh)), effects.reshape(len(fresh), -1)])


def policy_tree(problem: Problem, depth: int) -> np.ndarray:
    from econml.policy import DRPolicyTree

    logged, fresh = _inputs(problem)
    outcome, logger = _boosters()
    tree = DRPolicyTree(
        model_regression=outcome, model_propensity=logger, min_propensity=0.02, max_depth=depth, random_state=0
    )
    tree.fit(problem.reward - problem.cost[problem.action], problem.action, X=logged)
    return np.eye(len(problem.cost))[tree.predict(fresh)] + problem.cost


ONE_STEP = {
    "Causal forest": (causal_forest, (5, 25)),
    "Policy tree": (policy_tree, (2, 4)),
    "Ridge": (ridge, (None,)),
    "Boosting": (boosting, (3, 12)),
}


def share_gains(problem: Problem, effect: np.ndarray) -> list[float]:
    """The true gain over no treatment, before cost, of treating the tenth, the fifth and the half that rank highest."""
    ranked = (problem.means[:, 1] - problem.means[:, 0])[np.argsort(-effect, kind="stable")]
    return [ranked[: int(share * len(ranked))].sum() / len(ranked) for share in (0.1, 0.2, 0.5)]


def one_step() -> dict:
    results = {}
    for family, make in (FAMILIES | TRIALS).items():
        for peer, (learn, settings) in ONE_STEP.items():

            def run(setting: object, seed: int, learn=learn, make=make) -> dict:
                problem = make(seed)
                values = learn(problem, setting)
                chosen = (values - problem.cost).argmax(axis=1)
                gains = share_gains(problem, values[:, 1] - values[:, 0])
                return {"regret": problem.regret(chosen), "value": problem.value(chosen), "gains": gains}

            tuned = {each: sum(run(each, seed)["regret"] for seed in range(TUNING_LOGS)) for each in settings}
            best = min(tuned, key=tuned.get)
            print(family, peer, {each: round(total / TUNING_LOGS, 1) for each, total in tuned.items()}, flush=True)
            results.setdefault(family, {})[peer] = [run(best, FIRST_SEED + j) for j in range(LOGS)]
    return results


def timed_problem(n: int, seed: int) -> Problem:
    """Twenty features, of which four matter, and two actions."""
    rng = np.random.default_rng([seed, 4])
    x = rng.normal(size=(n + 1000, 20))
    means = np.column_stack([x[:, 0] + np.sin(x[:, 1])] * 2) + np.outer(0.5 * x[:, 2] + 0.5 * (x[:, 3] > 0), [0, 1])
    action = rng.integers(2, size=n)
    rows = pd.DataFrame(x).add_prefix("x")
    return Problem(rows[:n], action, means[np.arange(n), action] + rng.normal(size=n), np.zeros(2), rows[n:], means[n:])


def timing() -> dict:
    causal_forest(timed_problem(300, 0), 5)
    results = {}
    for n in TIMED_ROWS:
        for seed in range(FIRST_SEED, FIRST_SEED + 3):
            problem = timed_problem(n, seed)
            began = time.process_time()
            causal_forest(problem, 5)
            results.setdefault(str(n), []).append(time.process_time() - began)
    return results


def deep(kind: str, world, seed: int, setting: float):
    """d3rlpy's discrete CQL, whose setting is its conservatism, or BCQ, whose setting is its threshold."""
    import d3rlpy
    import torch
    from d3rlpy import algos, dataset

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    table = world.table(STEPS, seed)
    names = [name.removeprefix("next_") for name in table if name.startswith("next_")]
    actions = np.array(world.task.actions)
    scale = pd.get_dummies(table[names]).astype(float).agg(["mean", "std"]).to_numpy()

    def inputs(frame: pd.DataFrame) -> np.ndarray:
        return ((pd.get_dummies(frame).to_numpy(float) - scale[0]) / scale[1]).astype(np.float32)

    # Each step is an episode of its own, so that the last of a run keeps its next state.
    reward = ((table.reward / (table.reward.std() or 1)) * (1 - world.task.gamma) ** 0.5).to_numpy(np.float32)
    states = np.stack([inputs(table[names]), inputs(table[[f"next_{name}" for name in names]])], axis=1)
    steps = zip(states, np.searchsorted(actions, table.action), reward, table.terminated, strict=True)
    episodes = [
        dataset.Episode(both[: 2 - end], np.full((2 - end, 1), action), np.full((2 - end, 1), paid), end)
        for both, action, paid, end in steps
    ]
    buffer = dataset.ReplayBuffer(dataset.InfiniteBuffer(), episodes=episodes, action_size=len(actions))
    network = d3rlpy.models.VectorEncoderFactory([64, 64])
    shared = {"gamma": world.task.gamma, "learning_rate": 2e-3, "target_update_interval": 40, "batch_size": 64}
    own = {"alpha": setting} if kind == "CQL" else {"action_flexibility": setting}
    learner = getattr(algos, f"Discrete{kind}Config")(encoder_factory=network, **shared, **own).create("cpu")
    learner.build_with_dataset(buffer)
    for _ in range(2000):
        learner.update(buffer.sample_transition_batch(64))
    return lambda frame: actions[learner.predict(inputs(frame))]


MANY_STEPS = {
    "CQL": (partial(deep, "CQL"), (0.01, 0.1)),
    "BCQ": (partial(deep, "BCQ"), (0.1, 0.4)),
    "ExtraTrees": (lambda world, seed, _: fitted_trees(world.table(STEPS, seed), world.task, seed), (None,)),
}


def many_steps() -> dict:
    results = {}
    for name in STEP_WORLDS:
        world = WORLDS[name][0]()
        best, random = extremes(name)
        for peer, (learn, settings) in MANY_STEPS.items():

            def regret(setting: object, seed: int, learn=learn, world=world, best=best, random=random) -> float:
                return 100 * (best - true_value(world, learn(world, seed, setting))) / (best - random)

            setting = min(settings, key=lambda each: regret(each, 0)) if len(settings) > 1 else settings[0]
            results.setdefault(name, {})[peer] = [regret(setting, FIRST_SEED + j) for j in range(STEP_LOGS)]
            print(name, peer, setting, np.mean(results[name][peer]), file=sys.stderr, flush=True)
    return results


def saved(part: str) -> dict:
    path = RESULTS / f"{part}.json"
    if not path.exists():
        raise SystemExit(f"Run benchmarks/outside.py {part} first, as that file's first lines say.")
    return json.loads(path.read_text())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[1:]:
        found = {"one_step": one_step, "timing": timing, "many_steps": many_steps}[part]()
        (RESULTS / f"{part}.json").write_text(json.dumps(found))
