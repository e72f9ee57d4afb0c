"""The domains of Fard and Pineau (2010)."""

from collections.abc import Sequence

import numpy as np

from pbppl import priors
from pbppl.core import checks
from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError
from pbppl.data.task import Task
from pbppl.domains.domain import Domain
from pbppl.tabular.planning import solve


def chain() -> Domain:
    """The paper's chain: 10 states, two actions that reset and one that moves forward, γ = 0.9.

    Half of all steps go to a uniformly random state instead. Forward from the last state wraps to
    the first, and a pair's reward is its probability of entering the last state. The priors have
    strength 10: "good" is the truth, and "misleading" swaps forward with one reset. Forward is the
    last action, so that a tie, which goes to the first, never flatters a method.

    Example:
        >>> chain().T.shape, list(chain().priors)
        ((10, 3, 10), ['good', 'misleading'])
    """
    S = 10
    T = np.full((S, 3, S), 0.5 / S)
    T[:, :2, 0] += 0.5
    T[np.arange(S), 2, (np.arange(S) + 1) % S] += 0.5
    task = Task(
        0.9,
        states=S,
        actions=["reset 1", "reset 2", "forward"],
        reward=T[:, :, -1],
        start=np.full(S, 1 / S),
        terminal=[],
    )
    return Domain(
        description="The 10-state chain of Fard and Pineau (2010).",
        task=task,
        T=T,
        priors={"good": priors.dirichlet(T, 10), "misleading": priors.dirichlet(T[:, [0, 2, 1]], 10)},
        logging_policy=np.full((S, 3), 1 / 3),
        worst_state_regret=True,
    )


# The paper draws its maps and does not list them, so these are a reading of its Figure 2.
_MAPS = {
    "prior": ["........G", ".........", "..#####..", "..#####..", "........."],
    "similar": ["........G", ".........", "..####...", "..#####..", "....##..."],
    "different": ["...#....G", "...#..#..", "...#..#..", "......#..", "......#.."],
}
_HEADINGS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def puddle(world: str | Sequence[str] = "similar") -> Domain:
    """The paper's 5 × 9 puddle world, state 9 · row + column, with γ = 0.9.

    A move goes as intended with probability 0.7, and otherwise in a random direction. A step from
    a puddle pays −1, and the goal pays +1 for ever. The prior "old agent" is the Q-values of another
    map, with standard deviation 0.1. `world` is "similar" to that map, "different", or the "prior" map itself.
    Or draw your own, as 5 strings of 9 cells: "." is dry, "#" a puddle and "G" a goal.

    Example:
        >>> puddle("different").T.shape
        (45, 4, 45)
    """
    named = isinstance(world, str)
    task, T = _puddle(_MAPS[checks.choice(world, "world", list(_MAPS))] if named else _drawn(world))
    return Domain(
        description=f"The puddle world of Fard and Pineau (2010), on the {world if named else 'given'} map.",
        task=task,
        T=T,
        priors={"old agent": priors.normal(solve(*_puddle(_MAPS["prior"])).Q, 0.1)},
        logging_policy=np.full((len(T), 4), 1 / 4),
        worst_state_regret=True,
    )


def _drawn(world: object) -> list[str]:
    if not isinstance(world, Sequence) or len(world) != 5:
        raise OptionError(f"world must name a map, or draw one as a list of 5 strings, but is {world!r}.")
    for row, line in enumerate(world):
        if not (isinstance(line, str) and len(line) == 9 and set(line) <= set(".#G")):
            raise OptionError(f"Row {row} of the map is {line!r}. Give it 9 cells, each '.', '#' or 'G'.")
    return list(world)


def _puddle(lines: list[str]) -> tuple[Task, Floats]:
    cells = np.array([list(line) for line in lines])
    S = cells.size
    places = np.argwhere(cells != "")
    moved = [np.ravel_multi_index((places + heading).T, cells.shape, mode="clip") for heading in _HEADINGS.values()]
    intended = np.eye(S)[np.transpose(moved)]
    T = 0.7 * intended + 0.3 * intended.mean(axis=1, keepdims=True)
    goal = cells.ravel() == "G"
    T[goal] = goal
    reward = np.tile((1.0 * goal - (cells.ravel() == "#"))[:, None], 4)
    return Task(0.9, states=S, actions=list(_HEADINGS), reward=reward, start=np.full(S, 1 / S), terminal=[]), T
