"""How often each guarantee is above the true value.

A case draws one log and returns the truth, the guarantee as a function of δ, and sometimes an invalid
shortcut. The guarantee may miss a share δ of logs. The shortcuts show that the audit can fail.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

import pbppl
from common import FIRST_SEED, mapped, print_table, random_mdp
from pbppl import Log, Task, certify, priors, select
from pbppl.data.split import Ordering
from pbppl.domains import Domain
from pbppl.guarantees.certifier import Certifier
from pbppl.problem import resolve
from pbppl.problem.study import Study

#: From δ to a bound and the value that it must not exceed.
Claim = Callable[[float], tuple[float, float]]


class Trial(NamedTuple):
    guarantee: Claim
    shortcut: Claim | None = None


def certified(log: Log, task: Task, policy: object, truth: float, seed: int) -> Claim:
    return lambda delta: (certify(log, task, policy, delta=delta, seed=seed).lower, truth)


def selected(
    log: Log, task: Task, value: Callable[[pbppl.Fit], float], seed: int, prior: object = None, **options: object
) -> Claim:
    def claim(delta: float) -> tuple[float, float]:
        fit = select(log, task, prior, delta=delta, seed=seed, baseline=None, **options)
        return fit.guarantee.lower, value(fit)

    return claim


def one_state(reward: np.ndarray, action: np.ndarray | int = 0) -> Log:
    """Episodes of one step."""
    zeros = np.zeros(len(reward), dtype=int)
    return Log.from_arrays(zeros, zeros + action, zeros, reward=reward, terminated=zeros + 1)


def small(seed: int) -> Domain:
    return random_mdp(seed % 20, states=3, actions=2, branching=3, gamma=0.5)


def confident_wrong_prior(seed: int, holdout: float = 0) -> Trial:
    """Shortcut: the posterior's credible bound."""
    domain = small(seed)
    log, best = domain.sample(30, seed=seed), np.broadcast_to(np.eye(3)[domain.task.reward[0, 0].argmax()], (3, 2, 3))
    prior = priors.dirichlet(0.97 * best + 0.01, 1000)

    def credible(delta: float) -> tuple[float, float]:
        fit = select(log, domain.task, prior, lam=1, delta=delta, draws=40, baseline=None)
        return fit.evaluate().interval[0], domain.value(fit)

    return Trial(
        selected(log, domain.task, domain.value, seed, prior, lam=1, holdout=holdout), None if holdout else credible
    )


def confident_wrong_prior_with_holdout(seed: int) -> Trial:
    return confident_wrong_prior(seed, 0.5)


def _coins(contexts: int, arms: int) -> Task:
    """In each context every arm is the same coin. The last two states are its loss and its win."""
    S = contexts + 2
    reward, start = np.broadcast_to(np.arange(S) == S - 1, (S, arms, S)), (np.arange(S) < contexts) / contexts
    return Task(1, reward=reward, terminal=[S - 2, S - 1], start=start)


def prior_from_the_same_log(seed: int) -> Trial:
    """Shortcut: the same log's frequencies as the prior. `from_log` refuses that, so they are passed as an array."""
    rng, task, counts = np.random.default_rng(seed), _coins(15, 20), np.zeros((2, 17, 20, 17))
    counts[:, :15, :, 15:] = rng.multinomial(16, [0.5, 0.5], (2, 15, 20))
    log, earlier = Log.from_counts(counts[0]), priors.from_log(Log.from_counts(counts[1]), 1000)
    beliefs = earlier, priors.dirichlet(counts[0] / 16, 1000)
    return Trial(*(selected(log, task, lambda fit: 0.5, seed, prior, lam=1, holdout=0.5) for prior in beliefs))


def logger_that_learns(seed: int) -> Trial:
    """Q-learning, which explores less and less."""
    domain, rng = small(seed), np.random.default_rng(seed)
    Q, state, steps, edges = np.zeros((3, 2)), 0, [], domain.T.cumsum(axis=-1)
    for t, (explore, move) in enumerate(rng.random((600, 2)), start=1):
        action = int(rng.integers(2) if explore < 20 / t else Q[state].argmax())
        entered = min(int(np.searchsorted(edges[state, action], move)), 2)
        Q[state, action] += 0.2 * (
            domain.task.reward[state, action, entered] + 0.5 * Q[entered].max() - Q[state, action]
        )
        steps.append((state, action, entered))
        state = entered
    return Trial(selected(Log.from_arrays(*np.transpose(steps)), domain.task, domain.value, seed, holdout=seed % 2 / 2))


def logger_that_drops_losers(seed: int) -> Trial:
    """In each context the logger moves to the next arm at its first loss. Shortcut: a random split of the episodes."""
    rng, contexts, arms = np.random.default_rng(seed), 12, 240
    won = rng.random((1000, contexts)) < 0.8
    arm = (np.cumsum(~won, axis=0) - ~won) % arms
    log = Log.from_arrays(np.tile(np.arange(contexts), 1000), arm.ravel(), contexts + won.ravel())
    task = _coins(contexts, arms)
    return Trial(
        *(selected(log, task, lambda fit: 0.8, seed, holdout=0.7, split=split) for split in ("time", "episodes"))
    )


def optional_stopping(seed: int) -> Trial:
    """The log ends where the running mean looks best. Shortcut: the normal approximation."""
    reward = 1.0 * (np.random.default_rng(seed).random(1000) < 0.5)
    z = np.cumsum(reward - 0.5) / np.sqrt(np.arange(1, 1001))
    reward = reward[: 10 + z[9:].argmax()]

    def normal(delta: float) -> tuple[float, float]:
        return reward.mean() - stats.norm.isf(delta) * 0.5 / np.sqrt(len(reward)), 0.5

    return Trial(certified(one_state(reward), Task(1, start=0, return_range=(0, 1)), [0], 0.5, seed), normal)


def rare_catastrophe(seed: int) -> Trial:
    """Shortcut: the reward range read from the log."""
    reward = np.where(np.random.default_rng(seed).random(60) < 0.02, -100.0, 1.0)
    log, ranges = one_state(reward), [(-100, 1), (reward.min(), reward.max())]
    return Trial(*(certified(log, Task(0.5, start=0, reward_range=bounds), [0], -1.02, seed) for bounds in ranges))


def rare_ending(seed: int) -> Trial:
    """Every step pays 1, and one in 50 ends the episode. Shortcut: assuming that nothing ends if nothing has."""
    zeros, ended = np.zeros(40, dtype=int), np.random.default_rng(seed).random(40) < 0.02
    log, task = Log.from_arrays(zeros, zeros, zeros, terminated=ended), Task(0.95, reward=[[1]], start=0)
    return Trial(*(certified(log, t, [0], 1 / (1 - 0.95 * 0.98), seed) for t in (task, replace(task, terminal=[]))))


def unseen_states(seed: int) -> Trial:
    """A trap that pays nothing is entered once in 100 steps. Shortcut: the states read from the log."""
    trapped = np.cumsum(np.random.default_rng(seed).random(61) < 0.01) > 0
    state = np.where(np.append(False, trapped[:-1]), "trap", "fine")
    log = Log.from_arrays(state[:-1], ["go"] * 60, state[1:], reward=1.0 * (state[:-1] == "fine"))
    task = Task(0.98, start="fine", terminal=[], reward_range=(0, 1))
    tasks = task, replace(task, states=log.states, reward=np.array([[1.0], [0.0]])[: len(log.states)])
    return Trial(*(certified(log, t, dict.fromkeys(log.states, "go"), 1 / (1 - 0.98 * 0.99), seed) for t in tasks))


def unknown_start(seed: int) -> Trial:
    """Six long episodes start in a good or a bad state, and stay there. Shortcut: their frequencies plugged in."""
    firsts = np.random.default_rng(seed).integers(2, size=6)
    state = np.repeat(firsts, 100)
    log, task = (
        Log.from_arrays(state, 0 * state, state, episode=np.arange(600) // 100),
        Task(0.5, reward=[[0], [1]], terminal=[]),
    )
    tasks = task, replace(task, start=np.bincount(firsts, minlength=2) / 6)
    return Trial(*(certified(log, t, [0, 0], 1.0, seed) for t in tasks))


def noisy_rewards(seed: int) -> Trial:
    """Rewards are coins whose bias is the true reward."""
    domain = small(seed)
    log = domain.sample(steps=400, seed=seed)
    log = replace(log, reward=1.0 * (np.random.default_rng(seed).random(400) < log.reward))
    task = replace(domain.task, reward=None, reward_range=(0, 1))
    return Trial(selected(log, task, domain.value, seed, holdout=seed % 2 / 2))


def tied_rows(seed: int) -> Trial:
    """Machines wear by 0, 1 or 2 grades a step, and the last grade lists a successor twice."""
    grade, wear = np.arange(4), np.arange(3)
    successors = np.stack([np.minimum(grade[:, None] + wear, 3), np.tile(wear, (4, 1))], axis=1)
    reward = np.column_stack([-grade, np.full(4, -2)])
    task = Task(0.7, reward=reward, successors=successors, tied=np.tile([0, 1], (4, 1)), start=0, terminal=[])
    domain = Domain("", task, np.array([[0.4, 0.5, 0.1], [0.8, 0.1, 0.1]]), {}, np.full((4, 2), 0.5))
    return Trial(selected(domain.sample(steps=400, seed=seed), task, domain.value, seed, holdout=seed % 2 / 2))


def _gamble() -> Domain:
    """Four live states, from which episodes end in a loss or a win. The logger seldom takes action 1."""
    T = np.random.default_rng(0).dirichlet(np.ones(6), (6, 2))
    reward = np.broadcast_to(np.arange(6) == 5, T.shape)
    return Domain(
        "",
        Task(1, reward=reward, terminal=[4, 5], start=[0.25] * 4 + [0, 0]),
        T,
        {},
        np.array([[0.97, 0.03], [0.5, 0.5]] * 3),
    )


GAMBLE = _gamble()


def undiscounted_with_rare_rows(seed: int) -> Trial:
    """Stacks run out, and well-stocked ones are read in batches."""
    log = GAMBLE.sample(episodes=600, seed=seed)
    return Trial(selected(log, GAMBLE.task, GAMBLE.value, seed, priors.dirichlet(GAMBLE.T, 50), holdout=0.5))


def stochastic_policy(seed: int) -> Trial:
    policy = np.tile([0.7, 0.3], (6, 1))
    task = replace(GAMBLE.task, gamma=0.8, reward=GAMBLE.task.reward - 0.3, start=None, terminal=None)
    truth = pbppl.evaluate(replace(task, terminal=[4, 5]), GAMBLE.T, policy) @ GAMBLE.task.start
    return Trial(certified(GAMBLE.sample(episodes=300, seed=seed), task, policy, truth, seed))


def sorted_by_length(seed: int) -> Trial:
    """The policy goes on where the logger mostly quits, and the longest episodes come first. Shortcut: that order."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(150):
        steps = [(0, 0, int(rng.random() < 0.5))]
        steps += [(1, int(rng.random() < 0.2), 2)] if steps[0][2] else []
        rows.append([(*step, episode) for step in steps])
    state, action, next_state, episode = np.concatenate(sorted(rows, key=len, reverse=True)).T
    log = Log.from_arrays(state, action, np.where(next_state, next_state, 2), episode=episode)
    task = Task(1, reward=[[0, 0], [1, 1], [0, 0]], start=0, terminal=[2], return_range=(0, 1))

    def as_filed(delta: float) -> tuple[float, float]:
        problem = resolve(task, log)
        study = Study(task, log, problem, problem, Ordering(log, False, seed, ()))
        return Certifier(study).fixed(np.array([1.0, 0, 0, 1]), delta).lower, 0.5

    return Trial(certified(log, task, [0, 1, 0], 0.5, seed), as_filed)


def improvement(seed: int) -> Trial:
    """The gain over a given policy."""
    domain, baseline = small(seed), np.full((3, 2), 0.5)

    def claim(delta: float) -> tuple[float, float]:
        log = domain.sample(steps=600, seed=seed)
        fit = select(log, domain.task, baseline=baseline, holdout=0.5, delta=delta, draws=4, seed=seed)
        return fit.improvement.lower, domain.value(fit) - domain.value(baseline)

    return Trial(claim)


CASES = [
    confident_wrong_prior, confident_wrong_prior_with_holdout, prior_from_the_same_log, logger_that_learns,
    logger_that_drops_losers, optional_stopping, rare_catastrophe,
    rare_ending, unseen_states, unknown_start, noisy_rewards, tied_rows,
    undiscounted_with_rare_rows, stochastic_policy, sorted_by_length, improvement,
]  # fmt: skip
DELTAS = 0.05, 0.5


def misses(claims: list[Claim], delta: float) -> int:
    return sum(lower > truth + 1e-9 for lower, truth in (claim(delta) for claim in claims))


def outcome(case: Callable[[int], Trial], seed: int) -> list[float]:
    """Whether the guarantee missed at each δ, and whether the shortcut did, or NaN if there is none."""
    guarantee, shortcut = case(seed)
    return [*(misses([guarantee], delta) for delta in DELTAS), misses([shortcut], DELTAS[0]) if shortcut else np.nan]


def main(executor: Executor | None = None, logs: int = 1000) -> None:
    """Fails unless every guarantee's misses are within binomial error of δ."""
    seeds = range(FIRST_SEED, FIRST_SEED + logs)
    counts = {case.__name__: np.sum(mapped(partial(outcome, case), seeds, executor), axis=0) for case in CASES}
    print_table(
        ["Case", "Missed at δ = 0.05", "At δ = 0.5", "Shortcut missed at δ = 0.05"],
        (
            [name.replace("_", " "), *("" if np.isnan(n) else f"{n / logs:.1%}" for n in row)]
            for name, row in counts.items()
        ),
    )
    if failed := [name for name, row in counts.items() if (row[:2] > stats.binom.isf(0.001, logs, DELTAS)).any()]:
        sys.exit(f"These guarantees missed too often: {failed}. Their counts: {[counts[name] for name in failed]}")
