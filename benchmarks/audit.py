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
from pbppl import Log, Task, priors, select
from pbppl.api.select import resolve as resolve_space
from pbppl.assessment.guarantees import Guarantees
from pbppl.domains import Domain
from pbppl.study.options import Options
from pbppl.study.order import Ordering
from pbppl.study.study import Study
from pbppl.tabular.guarantees.certifier import Certifier
from pbppl.tabular.problem import resolve

#: From δ to a bound and the value that it must not exceed.
Claim = Callable[[float], tuple[float, float]]


class Trial(NamedTuple):
    guarantee: Claim
    shortcut: Claim | None = None


def certified(log: Log, task: Task, policy: object, truth: float, seed: int) -> Claim:
    """The bound itself. Users get it only if the log passes its checks, which can only make a miss rarer."""
    space = resolve_space(log, task, Options(seed=seed), policy=policy)
    return lambda delta: (Guarantees(space, None).value(space.policy(policy, "policy"), delta).lower, truth)


def selected(
    log: Log, task: Task, value: Callable[[pbppl.Fit], float], seed: int, prior: object = None, **options: object
) -> Claim:
    def claim(delta: float) -> tuple[float, float]:
        fit = select(log, task, prior, delta=delta, seed=seed, baseline=None, **options)
        return fit._assessment._guarantees.value(fit._assessment.policy, delta).lower, value(fit)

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


def _learning_log(seed: int) -> Log:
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
    return Log.from_arrays(*np.transpose(steps))


def logger_that_learns(seed: int) -> Trial:
    domain = small(seed)
    return Trial(selected(_learning_log(seed), domain.task, domain.value, seed, holdout=seed % 2 / 2))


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


def tied_pairs(seed: int) -> Trial:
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


def undiscounted_with_rare_pairs(seed: int) -> Trial:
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
        study = Study(task, log, Ordering(log, False, seed, ()))
        return Certifier(study, problem, problem).fixed(np.array([1.0, 0, 0, 1]), delta).lower, 0.5

    return Trial(certified(log, task, [0, 1, 0], 0.5, seed), as_filed)


CASES = [
    confident_wrong_prior, confident_wrong_prior_with_holdout, prior_from_the_same_log, logger_that_learns,
    logger_that_drops_losers, optional_stopping, rare_catastrophe,
    rare_ending, unseen_states, unknown_start, noisy_rewards, tied_pairs,
    undiscounted_with_rare_pairs, stochastic_policy, sorted_by_length,
]  # fmt: skip


def gained(
    log: Log, task: Task, gain: Callable[[np.ndarray, np.ndarray], float], seed: int, **options: object
) -> Claim:
    """`select`'s bound on the gain, and the true `gain` of its policy over its baseline, as tables."""

    def claim(delta: float) -> tuple[float, float]:
        fit = select(log, task, delta=delta, seed=seed, **{"holdout": 0.5} | options)
        baseline = fit._learned.problem.layout.to_table(fit._assessment.baseline.policy, 0)
        return fit._assessment.guaranteed_gain, gain(fit.probabilities, baseline)

    return claim


def gained_in(domain: Domain, log: Log, seed: int, task: Task | None = None, **options: object) -> Claim:
    return gained(
        log, task or domain.task, lambda *both: domain.value(both[0]) - domain.value(both[1]), seed, **options
    )


def gained_by(log: Log, task: Task, policy: list, baseline: list, truth: float, logger: object = None) -> Claim:
    """`certify`'s bound on the gain, for tables of probabilities."""
    space = resolve_space(log, task, Options(logger=logger))
    return lambda delta: (Guarantees(space, None).gain(np.ravel(policy), space.baseline(baseline), delta), truth)


def normal_claim(terms: np.ndarray, truth: float) -> Claim:
    return lambda delta: (terms.mean() - stats.norm.isf(delta) * terms.std() / np.sqrt(len(terms)), truth)


def _placebo(seed: int) -> Domain:
    """Both actions of a small MDP do what its first does."""
    domain = small(seed)
    return replace(domain, T=domain.T[:, [0, 0]])


def held_out_gain(seed: int) -> Trial:
    domain = small(seed)
    return Trial(gained_in(domain, domain.sample(steps=1500, seed=seed), seed))


def fixed_policy_placebo(seed: int) -> Trial:
    domain = _placebo(seed)
    return Trial(gained_by(domain.sample(steps=1500, seed=seed), domain.task, [[1.0, 0]] * 3, [[0.5, 0.5]] * 3, 0))


def gain_under_a_logger_that_learns(seed: int) -> Trial:
    return Trial(gained_in(small(seed), _learning_log(seed), seed, baseline=[0, 0, 0]))


def undiscounted_gain_with_rare_pairs(seed: int) -> Trial:
    """The start is undeclared too."""
    return Trial(gained_in(GAMBLE, GAMBLE.sample(episodes=1000, seed=seed), seed, replace(GAMBLE.task, start=None)))


def _rare_loss() -> Domain:
    """Action 1 pays a little more than action 0, but once in 200 steps loses 40, which more than undoes that."""
    T = np.array([[[0.5, 0.5, 0], [0.5, 0.495, 0.005]]] * 3)
    reward = np.broadcast_to([[0.9, 0.9, 0.9], [1, 1, -40]], T.shape)
    return Domain("", Task(0.5, reward=reward, start=0, terminal=[]), T, {}, np.full((3, 2), 0.5))


RARE_LOSS = _rare_loss()


def safe_with_a_rare_loss(seed: int) -> Trial:
    """Shortcut: rewards as logged, within the range that the log shows."""
    log = RARE_LOSS.sample(steps=400, seed=seed)
    as_logged = replace(RARE_LOSS.task, reward=None, reward_range=(log.reward.min(), 1))
    return Trial(*(gained_in(RARE_LOSS, log, seed, task, safe=True) for task in (RARE_LOSS.task, as_logged)))


def safe_placebo(seed: int) -> Trial:
    """Shortcut: the model's credible bound on the gain."""
    domain = random_mdp(seed % 20, states=8, actions=4, branching=8, gamma=0.5)
    domain = replace(domain, T=domain.T[:, [0] * 4])
    log = domain.sample(steps=1500, seed=seed)

    def credible(delta: float) -> tuple[float, float]:
        return select(log, domain.task, delta=delta, draws=40)._learned.believed_gain(None).interval[0], 0

    return Trial(gained_in(domain, log, seed, safe=True), credible)


def _with_horizon(seed: int) -> tuple[Domain, Log]:
    """Episodes end at random, at a terminal state, and each of three steps pays."""
    task = replace(GAMBLE.task, horizon=3, reward=GAMBLE.task.reward + np.linspace(-0.3, 0.2, 6))
    domain = replace(GAMBLE, task=task, logging_policy=np.full((6, 2), 0.5))
    return domain, domain.sample(episodes=800, seed=seed)


def horizon_value(seed: int) -> Trial:
    """With a holdout, without one, and for a fixed policy, in turn."""
    domain, log = _with_horizon(seed)
    if seed % 3 == 2:
        return Trial(certified(log, domain.task, domain.optimal.policy, domain.value(domain.optimal.policy), seed))
    return Trial(selected(log, domain.task, domain.value, seed, holdout=seed % 3 / 2))


def horizon_gain(seed: int) -> Trial:
    """Every other fit is safe."""
    return Trial(gained_in(*_with_horizon(seed), seed, safe=seed % 2 == 1))


ONE_STEP = Task(horizon=1, states=2, actions=2, reward_range=(0, 1))
SECOND = [[0.0, 1.0]] * 2
FIRST = [[1.0, 0.0]] * 2


def _decisions(action: np.ndarray, reward: np.ndarray, chance: np.ndarray | None, seed: int) -> Log:
    """In two states that make no difference."""
    state = np.random.default_rng([seed, 1]).integers(2, size=len(action))
    ended = np.ones(len(action), dtype=bool)
    return Log.from_arrays(state, 1 * action, state, reward=1.0 * reward, terminated=ended, propensity=chance)


def known_logger_placebo(seed: int) -> Trial:
    action, reward = np.random.default_rng(seed).random((2, 1500)) < 0.3
    return Trial(gained_by(_decisions(action, reward, None, seed), ONE_STEP, SECOND, FIRST, 0, [[0.7, 0.3]] * 2))


def known_logger_with_a_rare_loss(seed: int) -> Trial:
    """Action 1 pays 1 for action 0's 0.99, but nothing once in 100. Shortcut: the normal approximation."""
    action, lost = np.random.default_rng(seed).random((2, 300)) < [[0.3], [0.01]]
    reward = np.where(action, ~lost, 0.99)
    guarantee = gained_by(_decisions(action, reward, None, seed), ONE_STEP, SECOND, FIRST, 0, [[0.7, 0.3]] * 2)
    return Trial(guarantee, normal_claim(reward[action] - 0.99, 0))


def propensities_of_a_logger_that_learns(seed: int) -> Trial:
    """It favours whichever of two like actions has done better so far."""
    chances, reward = np.random.default_rng(seed).random((2, 1000))
    totals = np.array([[0.5, 0.5], [1, 1]])
    steps = []
    for chance, paid in zip(chances, reward < 0.5, strict=True):
        second = 0.1 + 0.8 * np.argmax(totals[0] / totals[1])
        action = int(chance < second)
        totals[:, action] += paid, 1
        steps.append((action, paid, second if action else 1 - second))
    action, paid, chance = np.transpose(steps)
    return Trial(gained_by(_decisions(action.astype(int), paid, chance, seed), ONE_STEP, SECOND, FIRST, 0))


def propensities_of_a_logger_that_saw_more(seed: int) -> Trial:
    """It gives a placebo mostly to those who will do well anyway. Shortcut: the same log without propensities."""
    keen, choice, luck = np.random.default_rng(seed).random((3, 1000))
    second = np.where(keen < 0.5, 0.8, 0.2)
    action = choice < second
    chances = np.where(action, second, 1 - second), None
    return Trial(*(gained_by(_decisions(action, luck < second, p, seed), ONE_STEP, SECOND, FIRST, 0) for p in chances))


def safe_with_a_known_logger(seed: int) -> Trial:
    """Twenty segments, where the offers differ a little."""
    rng = np.random.default_rng(seed)
    means = rng.uniform(0.3, 0.7, (20, 3))
    state = rng.integers(20, size=2000)
    action = rng.integers(3, size=2000)
    reward = 1.0 * (rng.random(2000) < means[state, action])
    log = Log.from_arrays(state, action, state, reward=reward, terminated=np.ones(2000, dtype=bool))
    task = replace(ONE_STEP, states=20, actions=3)

    def gain(policy: np.ndarray, baseline: np.ndarray) -> float:
        return ((policy - baseline) * means).sum() / 20

    return Trial(gained(log, task, gain, seed, safe=True, logger=np.full((20, 3), 1 / 3)))


GAIN_CASES = [
    held_out_gain, fixed_policy_placebo, gain_under_a_logger_that_learns, undiscounted_gain_with_rare_pairs,
    horizon_value, horizon_gain, known_logger_placebo, known_logger_with_a_rare_loss,
    propensities_of_a_logger_that_learns, propensities_of_a_logger_that_saw_more,
    safe_placebo, safe_with_a_rare_loss, safe_with_a_known_logger,
]  # fmt: skip
DELTAS = 0.05, 0.5


def misses(claims: list[Claim], delta: float) -> int:
    return sum(lower is not None and lower > truth + 1e-9 for lower, truth in (claim(delta) for claim in claims))


def outcome(case: Callable[[int], Trial], seed: int) -> list[float]:
    """Whether the guarantee missed at each δ, and whether the shortcut did, or NaN if there is none."""
    guarantee, shortcut = case(seed)
    return [*(misses([guarantee], delta) for delta in DELTAS), misses([shortcut], DELTAS[0]) if shortcut else np.nan]


def main(executor: Executor | None = None) -> None:
    run(CASES, 400, executor)


def gains(executor: Executor | None = None) -> None:
    run(GAIN_CASES, 150, executor)


def run(cases: list[Callable[[int], Trial]], logs: int, executor: Executor | None) -> None:
    """Fails unless every guarantee's misses are within binomial error of δ."""
    seeds = range(FIRST_SEED, FIRST_SEED + logs)
    counts = {case.__name__: np.sum(mapped(partial(outcome, case), seeds, executor), axis=0) for case in cases}
    print_table(
        ["Case", "Missed at δ = 0.05", "At δ = 0.5", "Shortcut missed at δ = 0.05"],
        (
            [name.replace("_", " "), *("" if np.isnan(n) else f"{n / logs:.1%}" for n in row)]
            for name, row in counts.items()
        ),
        detail=True,
    )
    ours, _, shortcuts = np.transpose(list(counts.values())) / logs
    print(
        f"Over {logs} logs in each of {len(cases)} cases, {ours.mean():.1%} of the guarantees were wrong, and at most "
        f"{ours.max():.1%} in one case. Shortcuts were wrong in {np.nanmin(shortcuts):.0%} to "
        f"{np.nanmax(shortcuts):.0%}."
    )
    if failed := [name for name, row in counts.items() if (row[:2] > stats.binom.isf(0.001, logs, DELTAS)).any()]:
        sys.exit(f"These guarantees missed too often: {failed}. Their counts: {[counts[name] for name in failed]}")
