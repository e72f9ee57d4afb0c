"""The problems on which policies are compared: a domain, a log of it, and three priors."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import gymnasium
import numpy as np

import pbppl
from common import random_mdp
from pbppl import domains
from pbppl.domains import Domain

#: Each domain's maker, and the strength of its priors.
DOMAINS = {
    "Chain": (domains.chain, 10),
    "Puddle world": (domains.puddle, 20),
    "Wet Chicken": (domains.wet_chicken, 20),
    "ICU-Sepsis": (domains.icu_sepsis, 200),
    "FrozenLake": (lambda: domains.from_gymnasium(gymnasium.make("FrozenLake-v1")), 20),
    "Random MDPs": (None, 20),
}
#: Transitions logged, for each allowed pair.
SIZES = (4, 16, 64)
COVERAGES = ("even", "uneven")
PRIORS = ("good", "partly wrong", "wrong")
#: The puddle world's goal is never left, so its logger starts again after this many steps.
RUN = 20


@cache
def _base(name: str) -> Domain:
    return DOMAINS[name][0]()


@dataclass(frozen=True)
class Instance:
    """One domain, with its actions in a random order so that no method gains from how it breaks ties."""

    name: str
    seed: int

    @cached_property
    def domain(self) -> Domain:
        if self.name == "Random MDPs":
            return random_mdp(self.seed)
        base = _base(self.name)
        if self.name == "ICU-Sepsis":  # Too large to copy for each seed, and its best actions are in no one place.
            return base
        order = self._order
        task = replace(base.task, actions=len(order), reward=base.task.reward[:, order])
        return Domain(base.description, task, base.T[:, order], {}, base.logging_policy[:, order])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.random.default_rng([self.seed, 2]).permutation(_base(self.name).T.shape[1])

    @cached_property
    def allowed(self) -> np.ndarray:
        task = self.domain.task
        return np.ones(self.domain.T.shape[:2], dtype=bool) if task.allowed is None else task.allowed

    def logger(self, coverage: str) -> np.ndarray:
        """Uniform for an even log. Else the domain's own or, if it has none, a habit that is followed 70% of the
        time, and is the best action in half of the states and a random one in the rest.
        """
        uniform = self.allowed / self.allowed.sum(axis=1, keepdims=True)
        if coverage == "even":
            return uniform
        if self.name in ("Wet Chicken", "ICU-Sepsis"):
            return self.domain.logging_policy
        rng, (S, A) = np.random.default_rng([self.seed, 3]), uniform.shape
        habit = np.where(rng.random(S) < 0.5, self.domain.optimal.policy, rng.integers(A, size=S))
        return 0.7 * np.eye(A)[habit] + 0.3 * uniform

    def log(self, coverage: str, size: int) -> pbppl.Log:
        """`size` outcomes of every pair, or one run of the logger with as many steps in all."""
        if coverage == "even":
            return self.domain.sample(size, seed=self.seed)
        pairs = np.delete(self.allowed, list(self.domain.task.terminal), axis=0).sum()
        if self.name == "Puddle world":
            return self._short_runs(int(size * pairs) // RUN)
        return self.domain.sample(steps=int(size * pairs), policy=self.logger(coverage), seed=self.seed)

    def _short_runs(self, runs: int) -> pbppl.Log:
        rng, logger = np.random.default_rng([self.seed, 5]), self.logger("uneven")
        states, actions = [rng.choice(len(logger), runs, p=self.domain.task.start)], []
        for _ in range(RUN):
            actions.append(rng.multinomial(1, logger[states[-1]]).argmax(axis=1))
            states.append(rng.multinomial(1, self.domain.T[states[-1], actions[-1]]).argmax(axis=1))
        columns = (np.transpose(column).ravel() for column in (states[:-1], actions, states[1:]))
        return pbppl.Log.from_arrays(*columns, episode=np.arange(runs).repeat(RUN))

    def belief(self, kind: str) -> np.ndarray:
        """The truth; or with the actions mixed up in every state, or in 30% of them."""
        T, wrong = self.domain.T, np.roll(self.domain.T, 1, axis=1)
        if self.name == "Chain":  # The paper's misleading prior, which swaps forward with one reset.
            wrong = _base("Chain").priors["misleading"].T[:, self._order]
        states = np.random.default_rng([self.seed, 4]).permutation(len(T)) < 0.3 * len(T)
        return {"good": T, "partly wrong": np.where(states[:, None, None], wrong, T), "wrong": wrong}[kind]

    def prior(self, kind: str):
        if self.name == "ICU-Sepsis":
            return self.domain.priors[kind]
        return pbppl.priors.dirichlet(self.belief(kind), DOMAINS[self.name][1])

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return self.domain.value(self.logger("even")), float(self.domain.optimal.V @ self.domain.task.start)

    def regret(self, policy) -> float:
        """The shortfall in true value from the start, where the uniformly random policy's is 100."""
        random, best = self._ends
        return 100 * (best - self.domain.value(policy)) / (best - random)
