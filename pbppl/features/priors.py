"""Each kind of prior as Q-values at any rows: a function's, a solved simulator's or log's, or a NumPyro model's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core import checks
from pbppl.core.arrays import Floats
from pbppl.core.errors import InputError, PriorError
from pbppl.core.labels import listing
from pbppl.core.parallel import HoldsUserCode
from pbppl.data import Log, read_features
from pbppl.data.answers import answers, call, in_order
from pbppl.data.column import objects
from pbppl.data.features import stacked
from pbppl.data.task import Task
from pbppl.features.declared import Logged, Simulator, Values
from pbppl.features.latent import Model
from pbppl.features.learning import learn
from pbppl.features.policy import Policy
from pbppl.features.steps import FeatureSteps, as_task_sees, steps_of
from pbppl.modelling.base import Prior, UserModel, name_of
from pbppl.study.options import Options
from pbppl.study.overlap import refuse_overlap

#: A simulator is run from this many logged rows, for this many random steps from each.
_STARTS = 2000
_STEPS = 4


@dataclass(frozen=True, eq=False)
class PriorValues(HoldsUserCode):
    """A prior as read. It is the Q-values of a `solved` policy, or comes from the user's `function`.

    Attributes:
        function_name: Of that function, which a saved fit does not hold.
        model: If the function is a NumPyro model, how its draws become Q-values.
    """

    task: Task
    name: str
    solved: Policy | None = None
    function: Callable[..., Any] | None = None
    function_name: str | None = None
    model: Model | None = None
    warnings: tuple[str, ...] = ()

    def at(self, frame: pd.DataFrame) -> Floats:
        """The mean Q-values at some rows, and then the J directions in which they vary: (n, A, 1 + J)."""
        assert self.task.actions is not None
        shape = len(frame), len(self.task.actions)
        if self.solved is not None:
            return self.solved.scores(frame, np.zeros((*shape, 1)), 0, cautious=False)[..., None]
        if self.function is None:
            raise PriorError(f"This needs the prior's function. Pass load(path, prior={self.function_name}).")
        if self.model is not None:
            values = self.model.at(self.function, frame, self.task)
        else:
            name = f"The prior, {self.name},"
            frame = frame.reset_index(drop=True)
            result = answers(call(self.function, name, PriorError, frame), frame, self.task.actions, name, PriorError)
            if result.shape != shape:
                raise PriorError(
                    f"{name} gave shape {result.shape} for {shape[0]:,} rows. Give it {shape}, with a column for "
                    f"each of {listing(map(repr, self.task.actions))}."
                )
            values = result[..., None]
        if (bad := ~np.isfinite(values).all(axis=(1, 2))).any():
            raise PriorError(
                f"The prior, {self.name}, is not finite at {frame.iloc[int(bad.argmax())].to_dict()}. Give it a value "
                "for every row, also where a feature is missing."
            )
        return values


def read_prior(prior: Prior, steps: FeatureSteps, log: Log, seed: int) -> PriorValues:
    """Of the `log`, only the fitted `steps` have a say, in where a simulator starts and how a model is summed up."""
    task = steps.task
    name = prior.describe()
    if isinstance(prior, Values):
        return PriorValues(task, name, function=prior.function, function_name=name_of(prior.function))
    if isinstance(prior, UserModel) and "features" in inspect.signature(prior.function).parameters:
        model = Model.of(prior.function, steps.frame, task, seed)
        return PriorValues(task, name, function=prior.function, function_name=name, model=model)
    if isinstance(prior, Simulator):
        experience = _simulated(prior, steps, np.random.default_rng([seed, 6]))
    elif isinstance(prior, Logged):
        experience = _logged(prior.log, steps, log)
    else:
        raise PriorError(
            f"The prior {name} is about a table of states, and this log has `features`. Use priors.values, "
            "priors.simulator, priors.from_log with a log of features, or a NumPyro model with an argument `features`."
        )
    learned = learn(experience, Options(seed=seed))
    unsettled = "The prior's own Q-values did not settle, so it may earn less trust than it deserves. Lower gamma (γ)."
    return PriorValues(task, name, solved=learned.policy, warnings=() if learned.settled else (unsettled,))


def _logged(other: Log, fitted: FeatureSteps, log: Log) -> FeatureSteps:
    task = fitted.task
    steps = steps_of(as_task_sees(other, task), task)
    refuse_overlap(log, as_task_sees(other, task))
    if extra := [name for name in steps.frame if name not in fitted.frame]:
        raise PriorError(f"The prior's log has features that the fitted log lacks: {listing(extra)}. Leave them out.")
    stacked([steps.frame[:1], fitted.frame[:1]])  # This refuses a column of numbers in one and labels in the other.
    return steps


def _simulated(prior: Simulator, steps: FeatureSteps, rng: np.random.Generator) -> FeatureSteps:
    """Short runs with random actions, from logged rows."""
    task = steps.task
    assert task.actions is not None
    numeric = all(type(label) in (int, float) for label in task.actions)
    labels = np.array(task.actions) if numeric else objects(task.actions)
    length = 1 if task.horizon == 1 else _STEPS
    frame = steps.frame.iloc[rng.choice(steps.state, _STARTS * _STEPS // length)].reset_index(drop=True)
    before = []
    after = []
    outcomes = []
    for _ in range(length):
        action = rng.integers(len(labels), size=len(frame))
        following, reward, ended = _stepped(prior, frame, labels[action], rng)
        before.append(frame)
        after.append(following)
        outcomes.append((action, reward, ended | (task.horizon == 1)))
        if not len(frame := following[~ended].reset_index(drop=True)):
            break
    action, reward, ended = map(np.concatenate, zip(*outcomes, strict=True))
    n = len(action)
    state = np.arange(n)
    return replace(
        steps,
        frame=stacked([*before, *after]),
        state=state,
        action=action,
        reward=reward,
        next_state=np.where(ended, state, state + n),
        ended=ended,
        known=np.ones(n, dtype=bool),
        episode=state,
        step=rng.integers(steps.stages, size=n),
        prior=np.zeros((2 * n, len(labels), 1)),
    ).pruned()


def _stepped(prior: Simulator, frame: pd.DataFrame, action: Any, rng: np.random.Generator) -> tuple[Any, Floats, Any]:
    name = f"The prior, {prior.describe()},"
    result = call(prior.function, name, PriorError, frame, action, rng)
    try:
        following, reward, ended = (in_order(part, frame, "It", PriorError) for part in result)
        following = read_features(following, frame).set_axis(frame.index)
        reward = np.broadcast_to(checks.floats(reward, "Its reward", PriorError), len(frame))
        ended = np.broadcast_to(np.asarray(ended, dtype=bool), len(frame))
    except (InputError, TypeError, ValueError) as cause:
        raise PriorError(
            f"{name} must return the next data frame, the rewards and which rows ended, each with a row for every "
            f"row that it got. {cause}"
        ) from cause
    if not np.isfinite(reward).all():
        row = frame.iloc[int(np.isfinite(reward).argmin())].to_dict()
        raise PriorError(f"{name} gave a reward that is not finite at {row}. Make it work where a feature is missing.")
    return following, reward, ended
