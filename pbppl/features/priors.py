"""Each kind of prior as Q-values at any rows: a function's, a solved simulator's or log's, or a NumPyro model's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pbppl.core import checks
from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import InputError, PriorError
from pbppl.core.labels import listing
from pbppl.core.parallel import HoldsUserCode
from pbppl.data import Log, read_features
from pbppl.data.answers import answers, call, in_order
from pbppl.data.column import objects
from pbppl.data.features import stacked
from pbppl.data.task import Task, for_each_action
from pbppl.features.declared import Logged, Simulator, Values
from pbppl.features.learning import learn
from pbppl.features.models.record import ModelRecord
from pbppl.features.moments import Moments
from pbppl.features.policy import Policy
from pbppl.features.solver import Outcome, solve
from pbppl.features.steps import FeatureSteps, as_task_sees, steps_of
from pbppl.features.surface import Surface
from pbppl.modelling.base import Prior, UserModel, name_of
from pbppl.study.options import Options
from pbppl.study.overlap import refuse_overlap

if TYPE_CHECKING:
    from pbppl.features.models.fitting import FittedModel


@dataclass(frozen=True, eq=False)
class PriorValues(HoldsUserCode):
    """A prior as read. It is the Q-values that were `solved`, or comes from the user's `function`.

    Attributes:
        function_name: Of that function, which a saved fit does not hold.
        moments: In a fit that release 0.2.0 saved, how the draws of that function become Q-values.
        model: The NumPyro model that was solved; or in a loaded fit, the record of it.
        changes: (N, A) how the model's Q-values at each fitted step move if that step is left out.
        flags: The columns that the `function` does not get, as they are no features.
    """

    task: Task
    name: str
    solved: Policy | Surface | None = None
    function: Callable[..., Any] | None = None
    function_name: str | None = None
    moments: Moments | None = None
    warnings: tuple[str, ...] = ()
    model: "FittedModel | ModelRecord | None" = None
    changes: Floats | None = None
    flags: tuple[str, ...] = ()

    @property
    def record(self) -> ModelRecord | None:
        return self.model if self.model is None or isinstance(self.model, ModelRecord) else self.model.record

    def in_fold(self, steps: FeatureSteps, kept: Bools) -> tuple["PriorValues", FeatureSteps]:
        """The prior as it would be with only some of the steps, and all the steps with its values."""
        if self.model is None or isinstance(self.model, ModelRecord):
            return self, steps
        solved, changes = self.model.solved(kept)
        prior = replace(self, solved=solved, changes=changes)
        return prior, replace(steps, prior=prior.at(steps.frame))

    def for_trust(self, steps: FeatureSteps) -> FeatureSteps:
        """With values at each fitted step that owe nothing to it, so that no step vouches for its own fit."""
        if self.changes is None:
            return steps
        values = steps.prior.copy()
        values[steps.state[: len(self.changes)], :, 0] += self.changes
        return replace(steps, prior=values)

    def at(self, frame: pd.DataFrame) -> Floats:
        """The Q-values at some rows, as `FeatureSteps.prior` holds them."""
        assert self.task.actions is not None
        values = np.array(self._net(frame), dtype=float)
        values[..., 0] += for_each_action(self.task.cost, self.task.actions)
        return values

    def _net(self, frame: pd.DataFrame) -> Floats:
        assert self.task.actions is not None
        shape = len(frame), len(self.task.actions)
        if isinstance(self.solved, Surface):
            return self.solved.values(frame)[..., None]
        if self.solved is not None:
            return self.solved.scores(frame, np.zeros((*shape, 1)), 0, cautious=False)[..., None]
        if self.function is None:
            raise PriorError(f"This needs the prior's function. Pass load(path, prior={self.function_name}).")
        frame = frame.drop(columns=list(self.flags))
        if self.moments is not None:
            values = self.moments.at(self.function, frame, self.task)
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


def read_prior(prior: Prior, steps: FeatureSteps, log: Log, options: Options) -> PriorValues:
    """Of the `log`, only the fitted `steps` have a say, in where a simulator starts and in a model's posterior."""
    task = steps.task
    name = prior.describe()
    if isinstance(prior, Values):
        return PriorValues(
            task, name, function=prior.function, function_name=name_of(prior.function), flags=steps.flags.added
        )
    if isinstance(prior, Simulator):
        return PriorValues(task, name, solve(partial(_simulated, prior, steps), steps.without_flags(), options.seed))
    if isinstance(prior, UserModel) and "features" in inspect.signature(prior.function).parameters:
        from pbppl.features.models.fitting import FittedModel  # It imports JAX.

        model = FittedModel.of(prior.function, name, steps.without_flags(), log, options)
        solved, changes = model.solved()
        return PriorValues(task, name, solved, warnings=model.warnings, model=model, changes=changes)
    if not isinstance(prior, Logged):
        raise PriorError(
            f"The prior {name} is about a table of states, and this log has `features`. Use priors.values, "
            "priors.simulator, priors.from_log with a log of features, or a NumPyro model with an argument `features`."
        )
    learned = learn(_logged(prior.log, steps, log), Options(seed=options.seed))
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


def _simulated(prior: Simulator, steps: FeatureSteps, frame: pd.DataFrame, action: Ints, seed: int) -> Outcome:
    """One step of the user's simulator, which takes the actions' labels."""
    task = steps.task
    assert task.actions is not None
    numeric = all(type(label) in (int, float) for label in task.actions)
    labels = np.array(task.actions) if numeric else objects(task.actions)
    name = f"The prior, {prior.describe()},"
    result = call(prior.function, name, PriorError, frame, labels[action], np.random.default_rng(seed))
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
    return Outcome(following, steps.net(reward, action), 1.0 * ended)
