"""Six worlds whose states are measurements. Each takes the `error` of its constants, for a prior that is a little off.

Mountain car and inventory were kept out of all tuning.
"""

import itertools
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pbppl import Task
from pbppl.domains.measured import World, dosing


def uniform(actions: int, frame: pd.DataFrame) -> np.ndarray:
    return np.full((len(frame), actions), 1 / actions)


def never(frame: pd.DataFrame) -> np.ndarray:
    return np.zeros(len(frame), dtype=bool)


def wet_chicken(error: float = 0, gamma: float = 0.95) -> World:
    """The river of `domains.wet_chicken`, with nothing rounded."""
    moves = np.array([(0, 0), (-1, 0), (-2, 0), (0, -1), (0, 1)])

    def start(n, rng):
        return pd.DataFrame({"x": np.zeros(n), "y": np.zeros(n)})

    def step(frame, action, rng):
        x, y = frame.to_numpy().T
        stream = 0.6 * (1 - error) * y
        x = x + moves[action, 0] + stream + (3.5 * (1 - error) - stream) * rng.uniform(-1, 1, len(x))
        y = np.clip(y + moves[action, 1] + rng.uniform(-0.25, 0.25, len(x)), 0, 5)
        afloat = x <= 5
        x = np.maximum(x, 0) * afloat
        return pd.DataFrame({"x": x, "y": y * afloat}), x, never(frame)

    return World("Wet Chicken", Task(gamma, actions=5), start, step, partial(uniform, 5), 100)


def cart_pole(error: float = 0, gamma: float = 0.99) -> World:
    """Gymnasium's equations, from starts that are spread more widely."""
    names = ["position", "speed", "angle", "spin"]

    def start(n, rng):
        return pd.DataFrame(rng.uniform(-1, 1, (n, 4)) * [1, 0.3, 0.05, 0.2], columns=names)

    def step(frame, action, rng):
        _, speed, angle, spin = frame.to_numpy().T
        half = 0.5 * (1 + error)
        push = (10 * (1 - error) * (2 * action - 1) + 0.1 * half * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (half * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
        change = np.column_stack([speed, push - 0.1 * half * turn * np.cos(angle) / 1.1, spin, turn])
        after = np.clip(frame.to_numpy() + 0.02 * change, -20, 20)
        fell = (np.abs(after[:, 0]) > 2.4) | (np.abs(after[:, 2]) > 0.2095)
        return pd.DataFrame(after, columns=names), np.ones(len(frame)), fell

    return World("Cart-pole", Task(gamma, actions=2), start, step, partial(uniform, 2), 200)


def offers(error: float = 0, effect: float = 1) -> World:
    """One step. Three of ten columns decide which of four offers pays most."""
    names = ["tenure", "spend", "visits", *(f"other_{j}" for j in range(7))]

    def start(n, rng):
        return pd.DataFrame(rng.normal(size=(n, 10)), columns=names)

    def step(frame, action, rng):
        tenure, spend, visits = frame[names[:3]].to_numpy().T + error
        lifts = [0 * spend, 0.6 * (1 + error) * tenure, np.sin(1.5 * spend) * (1 - error) * 0.6, 0.5 - 0.5 * visits**2]
        reward = 0.5 * spend + effect * np.choose(action, lifts) + rng.normal(size=len(frame))
        return frame, reward, ~never(frame)

    return World("One step", Task(horizon=1, actions=4), start, step, partial(uniform, 4), 1)


def mountain_car(error: float = 0) -> World:
    """Gymnasium's equations, from anywhere in the valley at any speed."""

    def start(n, rng):
        return pd.DataFrame({"position": rng.uniform(-1.2, 0.5, n), "speed": rng.uniform(-0.07, 0.07, n)})

    def step(frame, action, rng):
        position, speed = frame.to_numpy().T
        speed = np.clip(speed + 0.001 * (1 + error) * (action - 1) - 0.0025 * np.cos(3 * position), -0.07, 0.07)
        position = np.clip(position + speed, -1.2, 0.6)
        speed = np.where(position <= -1.2, 0, speed)
        return pd.DataFrame({"position": position, "speed": speed}), -np.ones(len(frame)), position >= 0.5

    return World("Mountain car", Task(0.99, actions=3), start, step, partial(uniform, 3), 20)


def inventory(error: float = 0, effect: float = 1, columns: int = 20) -> World:
    """Orders of 0 to 8 units meet a demand that follows a forecast. All but two of the columns do nothing."""
    names = ["stock", "forecast", *(f"other_{j}" for j in range(columns - 2))]

    def rows(stock, forecast, rng):
        others = rng.normal(size=(len(stock), columns - 2))
        return pd.DataFrame(np.column_stack([stock, forecast, others]), columns=names)

    def start(n, rng):
        return rows(rng.uniform(0, 12, n), rng.uniform(1, 7, n), rng)

    def step(frame, action, rng):
        n = len(frame)
        order = 4 + effect * (2 * action - 4)
        forecast = frame["forecast"].to_numpy()
        held = np.minimum(frame["stock"].to_numpy() + order, 20)
        sold = np.minimum(held, forecast * (1 + error) * rng.gamma(6, 1 / 6, n))
        reward = 2 * sold - order - 1.0 * (order > 0) - 0.25 * (held - sold)
        forecast = np.clip(0.8 * forecast + 0.8 + rng.normal(0, 1, n), 0.5, 8)
        return rows(held - sold, forecast, rng), reward, never(frame)

    return World("Inventory", Task(0.9, actions=5), start, step, partial(uniform, 5), 20)


def doses(error: float = 0) -> World:
    return dosing(1 + error, 1 - error)


#: Each world, the grid of the columns that matter on which it is solved, and the draws of each step for that.
WORLDS = {
    "Wet Chicken": (wet_chicken, {"x": (0, 5, 26), "y": (0, 5, 26)}, 200),
    "Cart-pole": (
        cart_pole,
        {"position": (-2.5, 2.5, 11), "speed": (-3, 3, 13), "angle": (-0.22, 0.22, 17), "spin": (-3, 3, 17)},
        1,
    ),
    "Dosing": (
        doses,
        {"marker": (-3, 11, 22), "toxicity": (0, 6, 4), "weight": (50, 110, 7), "genotype": (0, 1, 2)},
        100,
    ),
    "One step": (offers, {"tenure": (-3, 3, 2), "spend": (-3, 3, 25), "visits": (-3, 3, 17)}, 200),
    "Mountain car": (mountain_car, {"position": (-1.2, 0.6, 120), "speed": (-0.07, 0.07, 120)}, 1),
    "Inventory": (inventory, {"stock": (0, 20, 21), "forecast": (0.5, 8, 16)}, 200),
}


def interpolation(frame: pd.DataFrame, grid: dict) -> csr_array:
    """Each row as a mixture of the corners of its cell."""
    sizes = [size for _, _, size in grid.values()]
    places = []
    for name, (low, high, size) in grid.items():
        values = frame[name].cat.codes if frame[name].dtype == "category" else frame[name]
        places.append(np.clip((values.to_numpy() - low) / (high - low) * (size - 1), 0, size - 1 - 1e-9))
    cell, within = np.divmod(np.array(places), 1)
    corners = np.array(list(itertools.product([0, 1], repeat=len(grid))))[:, :, None]
    weights = np.where(corners, within, 1 - within).prod(axis=1)
    nodes = np.ravel_multi_index(tuple((cell.astype(int) + corners).swapaxes(0, 1)), sizes)
    rows = np.tile(np.arange(len(frame)), len(corners))
    return csr_array((weights.ravel(), (rows, nodes.ravel())), (len(frame), np.prod(sizes)))


@dataclass(frozen=True, eq=False)
class GridValues:
    """Q-values on a grid, as a function of a frame."""

    grid: dict
    q: np.ndarray

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        return interpolation(frame, self.grid) @ self.q


@cache
def solved(name: str, error: float = 0, **constants: float) -> GridValues:
    make, grid, draws = WORLDS[name]
    return on_grid(make(error, **constants), grid, draws)


def on_grid(world: World, grid: dict, draws: int) -> GridValues:
    """By value iteration. Every node and action meets the same luck, as far as rows can."""
    nodes = np.array(list(itertools.product(*(np.linspace(*axis) for axis in grid.values()))))
    frame = world.start(len(nodes) * draws, np.random.default_rng(0))
    for column, values in zip(grid, np.repeat(nodes, draws, axis=0).T, strict=True):
        categories = frame[column].dtype == "category" and frame[column].dtype
        frame[column] = pd.Categorical.from_codes(values.astype(int), dtype=categories) if categories else values
    node = np.arange(len(frame)) // draws
    rewards = []
    moves = []
    for action in world.task.actions:
        after, reward, ended = world.step(frame, np.full(len(frame), action), np.random.default_rng(1))
        rewards.append(reward.reshape(-1, draws).mean(axis=1))
        moves.append(csr_array((~ended / draws, (node, np.arange(len(frame))))) @ interpolation(after, grid))
    q = np.column_stack(rewards)
    for _ in range(0 if world.task.horizon else min(int(6 / (1 - world.task.gamma)), 600)):
        best = q.max(axis=1)
        q = np.column_stack(rewards) + world.task.gamma * np.column_stack([move @ best for move in moves])
    return GridValues(grid, q)


def true_value(world: World, policy: object) -> float:
    return world.value(policy, 20_000 if world.task.horizon else 200 if world.task.gamma > 0.98 else 1000)


@cache
def extremes(name: str) -> tuple[float, float]:
    """The values of the policy that solves the true world on a grid, and of acting at random."""
    world = WORLDS[name][0]()
    actions = np.array(world.task.actions)
    best = true_value(world, lambda frame: actions[solved(name)(frame).argmax(axis=1)])
    return best, true_value(world, partial(uniform, len(actions)))
