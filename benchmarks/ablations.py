"""What each of the planner's heuristics is worth: the change in regret, on the same logs, when it is turned off."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import one_step
import pbppl
from common import FIRST_SEED, mapped, mean_se, print_table
from pbppl.tabular.inference import dirichlet, repair, screen
from pbppl.tabular.planning import Plan
from pbppl.tabular.posterior import QValues, advantages, cautious
from pbppl.tabular.targets import rewards
from problems import COMPETENT, COVERAGES, DOMAINS, KEPT_OUT, ORDINARY, ROTATED, SIZES, TUNED, Instance

SMALL = [name for name in DOMAINS if name != "ICU-Sepsis"]
OPERATIONS = [*TUNED, *KEPT_OUT]


class Case(NamedTuple):
    """The arguments of one `select`, and the function that gives a policy's regret."""

    log: pbppl.Log
    task: pbppl.Task
    prior: Any
    regret: Callable[[np.ndarray], float]


def pick(rng: np.random.Generator, choices) -> Any:
    return list(choices)[rng.integers(len(choices))]


def known_rewards(names, coverages, priors, rng: np.random.Generator, seed: int) -> Case:
    """A log of any size from one of these domains and loggers, with one of these kinds of prior on `T`, if any."""
    instance = Instance(pick(rng, names), seed)
    log = instance.log(pick(rng, coverages), pick(rng, SIZES))
    prior = instance.prior(pick(rng, priors), log) if priors else None
    return Case(log, instance.domain.task, prior, instance.regret)


def logged_rewards(rng: np.random.Generator, seed: int) -> Case:
    """The task has no rewards. The log has them, with noise of up to their own spread."""
    log, task, _, regret = known_rewards(SMALL, ["uneven"], (), rng, seed)
    S, A = task.shape
    state = np.array(log.states)[log.state]
    action = np.array(log.actions)[log.action]
    after = np.array(log.states)[log.next_state]
    reward = np.broadcast_to(task.reward.reshape(S, A, -1), (S, A, S))[state, action, after]
    reward = reward + rng.random() * reward.std() * rng.normal(size=len(reward))
    log = pbppl.Log.from_arrays(state, action, after, reward=reward, episode=log.episode, terminated=log.terminated)
    return Case(log, replace(task, reward=None), None, regret)


def offers(rng: np.random.Generator, seed: int) -> Case:
    """One step, with a prior on the rewards that is good, shuffled or reversed."""
    kinds = [pick(rng, each) for each in ([5, 50], one_step.ROWS, one_step.TRUTHS, one_step.LOGGERS)]
    campaign = one_step.Campaign(*kinds, seed)
    prior = pbppl.priors.rewards(campaign.belief(pick(rng, one_step.PRIORS)), 10 * one_step.ROWS[campaign.rewards])
    task = pbppl.Task(horizon=1, states=campaign.segments, actions=one_step.OFFERS)
    return Case(pbppl.read_log(campaign.rows()), task, prior, campaign.regret)


def targeted_offers(rng: np.random.Generator, seed: int) -> Case:
    """One step with no prior, logged by a softmax of the good prior's means."""
    campaign = one_step.Campaign(pick(rng, [5, 50]), "normal", pick(rng, one_step.TRUTHS), "uniform", seed)
    chances = softmax(campaign.belief("good") / 0.2, axis=1)
    rows = campaign.rows()
    rows = rows[rng.random(len(rows)) < chances[rows.state, rows.action]]
    task = pbppl.Task(horizon=1, states=campaign.segments, actions=one_step.OFFERS)
    return Case(pbppl.read_log(rows), task, None, campaign.regret)


@cache
def _certain_cliff() -> pbppl.domains.Domain:
    return pbppl.domains.from_gymnasium(gymnasium.make("CliffWalking-v1"))


def q_values(rng: np.random.Generator, seed: int) -> Case:
    """A random walk beside a cliff, where moves are certain, with the optimal Q-values as the prior."""
    cliff = _certain_cliff()
    log = cliff.sample(steps=pick(rng, [500, 1500, 5000]), seed=seed)
    scale = 100 / cliff.regret(cliff.logging_policy)
    return Case(log, cliff.task, cliff.priors["optimal Q"], lambda policy: scale * cliff.regret(policy))


#: Each setting's number of logs, and what makes one.
SETTINGS = {
    "No prior": (600, partial(known_rewards, SMALL, COVERAGES, ())),
    "Competent logger": (250, partial(known_rewards, OPERATIONS, COMPETENT, ())),
    "Good prior": (150, partial(known_rewards, OPERATIONS, COVERAGES, ORDINARY[:1])),
    "Wrong prior": (300, partial(known_rewards, OPERATIONS, COVERAGES, ORDINARY[1:])),
    "Rotated prior": (300, partial(known_rewards, SMALL, COVERAGES, ROTATED[1:])),
    "Logged rewards": (500, logged_rewards),
    "One step, prior": (200, offers),
    "One step, competent": (300, targeted_offers),
    "Prior on Q": (60, q_values),
}
NO_PRIOR = ("No prior", "Competent logger")
WITH_PRIOR = ("Good prior", "Wrong prior")
ON_TRANSITIONS = (*WITH_PRIOR, "Rotated prior")


def _always_passing(conjugate) -> np.ndarray:
    return np.ones(len(conjugate.tested))


def _lowered_alone(belief: QValues, caution: float, charge: np.ndarray) -> Plan:
    layout = belief.problem.layout
    Q = belief.mean - caution * belief.sd * (belief.targets.precision == 0) - charge
    best = belief._greedy(Q)
    return Plan(layout.first_pairs(best), layout.best(Q), Q, best)


def _borrowing_freely(problem, caution, placed, original=cautious.cautious_rewards):
    return original(problem, caution, np.zeros_like(placed))


def _never_the_prior(evidence, trust, compared, original=advantages._probabilities):
    return original(evidence, np.zeros_like(trust), compared)


#: Each part, the settings in which it is turned off, and how: an owner, its attribute, and what takes its place.
PARTS = {
    "Caution: imaginary visits in thin pairs": (
        (*NO_PRIOR, *WITH_PRIOR),
        (cautious, "_thin_visits", lambda n, caution: np.where(n > 0, 0, caution / 2)),
    ),
    "Caution: more of them in untried pairs": (NO_PRIOR, (cautious, "_UNTRIED", 0)),
    "Caution: a light reference": (NO_PRIOR, (cautious, "_REFERENCE_KEPT", 1)),
    "Caution: a reference that stays near": (NO_PRIOR, (cautious, "_kept_near", lambda mdp, *_: mdp)),
    "Caution: a margin on rewards": (("Logged rewards", "One step, competent"), (cautious, "_REWARD_MARGIN", 0)),
    "Caution: imaginary visits pay least": (("Logged rewards",), (cautious, "cautious_rewards", _borrowing_freely)),
    "Caution: a pair's own rewards": (("Logged rewards",), (cautious, "_with_own_rewards", lambda problem, _: problem)),
    "Caution: passed on between Q-values": (("Prior on Q",), (QValues, "plan", _lowered_alone)),
    "**Advantages**": (
        (*NO_PRIOR, *WITH_PRIOR, "Logged rewards", "One step, prior", "One step, competent"),
        (cautious, "corrections", lambda problem, Q, *_: np.zeros(len(Q))),
    ),
    "Advantages: the logger's choices": ((*NO_PRIOR, "One step, competent"), (advantages, "_BETAS", (0,))),
    "Advantages: similar states": (NO_PRIOR, (advantages, "_ETAS", (0,))),
    "Advantages: three values of τ": (NO_PRIOR, (advantages, "_TAUS", (0.15,))),
    "Advantages: weights set by the log": (NO_PRIOR, (advantages, "_shared_weights", lambda _, imaginary: imaginary)),
    "Advantages: a margin": (NO_PRIOR, (advantages, "_MARGIN", 0)),
    "Advantages: shrunk variances": (NO_PRIOR, (advantages, "_IMAGINARY_STEPS", 0.01)),
    "Advantages: untried never up": (NO_PRIOR, (advantages, "_never_up_if_untried", lambda shift, noise: shift)),
    "Advantages: the prior as a case": (ON_TRANSITIONS, (advantages, "_probabilities", _never_the_prior)),
    "**Repair**": (WITH_PRIOR, (dirichlet, "repair", lambda cells, alpha, flat: repair.Repair(alpha, 0, ()))),
    "Repair: a prior on the tilts": (WITH_PRIOR, (repair, "LOG_PRIOR", np.zeros(len(repair.TILTS)))),
    "**Screen**": (ON_TRANSITIONS, (dirichlet.Conjugate, "passing", _always_passing)),
    "Screen: pooled over a state": (ON_TRANSITIONS, (screen, "_UNLIKE", 0.5)),
    "**Screen on rewards**": (("One step, prior",), (rewards._Means, "passing", _always_passing)),
    "Screen on rewards: pooled over states": (("One step, prior",), (rewards, "sound_states", expit)),
}


def trial(setting: str, seed: int) -> dict[str, float]:
    """The regret on one log, and its change without each part. Only the policy is asked for, which costs no folds."""
    case = SETTINGS[setting][1](np.random.default_rng([seed, 7]), seed)

    def regret(**options: Any) -> float:
        return case.regret(pbppl.select(case.log, case.task, case.prior, **options).policy)

    whole = regret()
    without = {"**Caution, with the advantages**": regret(caution=0)}
    for part, (settings, change) in PARTS.items():
        if setting in settings:
            with patch.object(*change):
                without[part] = regret()
    return {"Regret with every part": whole} | {part: each - whole for part, each in without.items()}


def main(executor: Executor | None = None) -> None:
    results = [
        pd.DataFrame(mapped(partial(trial, setting), range(FIRST_SEED, FIRST_SEED + logs), executor))
        for setting, (logs, _) in SETTINGS.items()
    ]
    names = [*results[0].columns[:2], *PARTS]
    rows = [[name, *(mean_se(each[name], 2) if name in each else "" for each in results)] for name in names]
    print_table(["Turned off", *SETTINGS], [["Logs", *map(len, results)], *rows])
