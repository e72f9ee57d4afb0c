"""A fit's two guarantees: on its value, and on its gain over a baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pbppl.arrays import Floats, Ints
from pbppl.errors import OptionError
from pbppl.guarantees import Guarantee
from pbppl.planning.chain import policy_values
from pbppl.posterior import Belief
from pbppl.problem import Problem, pair_probabilities
from pbppl.problem.policies import logged_frequencies
from pbppl.results import Fit
from pbppl.selection.assurance import Assurance


@dataclass(frozen=True, eq=False)
class Baseline:
    """A (P,) policy to improve on. `source` is "logged", "given", or "fit" for one that may have seen the log."""

    policy: Floats
    source: str

    @classmethod
    def of(cls, baseline: Any, problem: Problem) -> "Baseline | None":
        if baseline is None:
            return None
        if not isinstance(baseline, str):
            return cls(pair_probabilities(problem.layout, baseline), "fit" if isinstance(baseline, Fit) else "given")
        if baseline != "logged":
            raise OptionError(f"baseline must be 'logged', a policy or None, but is {baseline!r}.")
        return cls(logged_frequencies(problem.layout, problem.visits), "logged")

    @property
    def description(self) -> str:
        logged = "the log's action frequencies, which only estimate current practice"
        return {"logged": logged, "given": "the policy given", "fit": "another fit's policy"}[self.source]


@dataclass(frozen=True, eq=False)
class Claims:
    """Each claim fails with probability at most δ on its own."""

    assurance: Assurance
    belief: Belief
    pairs: Ints
    baseline: Baseline | None
    delta: float

    def value(self) -> Guarantee:
        return self._ours(self.delta)

    def gain(self) -> float | None:
        """A lower bound on our value less an upper bound on the baseline's, each at δ/2."""
        if self.baseline is None or (ours := self._ours(self.delta / 2).lower) is None:
            return None
        policy, source = self.baseline.policy, self.baseline.source
        if source == "given":
            negated = self.assurance.fixed(policy, self.delta / 2, -1)
        elif source == "fit":
            negated = self.assurance.any(policy, self.delta / 2, -1)
        else:
            negated = self._fitted(policy, self.delta / 2, -1)
        return None if negated.lower is None else ours + negated.lower

    def _ours(self, delta: float) -> Guarantee:
        return self._fitted(1.0 * np.isin(np.arange(self.belief.problem.layout.n_pairs), self.pairs), delta, 1)

    def _fitted(self, policy: Floats, delta: float, sign: int) -> Guarantee:
        """Our policy, or with `sign` −1 the logged one: both were made from the fitted part of the log."""
        if self.assurance.cut is None:
            return self.assurance.any(policy, delta, sign, deterministic=sign > 0)
        values = policy_values(self.belief.transitions.mean_model(reference=False), policy)[0]
        return self.assurance.held_out(policy, delta, sign, values)
