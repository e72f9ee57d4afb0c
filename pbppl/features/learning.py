"""`learn`: Bayesian fitted-Q. Bellman backups take turns with steps that raise the evidence of their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbppl.bounds.evidence import Score, evidence_bound
from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import percent
from pbppl.features.bellman import EPSILONS, Bellman, Solution
from pbppl.features.encoding import Encoding
from pbppl.features.habits import Habits
from pbppl.features.kernel import Kernel, action_places, spread_rows
from pbppl.features.policy import Policy
from pbppl.features.regression import Regression, first_hyperparameters, tuned
from pbppl.features.rivals import Rivals
from pbppl.features.steps import FeatureSteps
from pbppl.features.trust import Posterior, prior_columns
from pbppl.study.options import Options
from pbppl.study.prediction import parts_of

#: The most steps that each round of tuning sees. The last also bounds the steps that are backed up between rounds.
_ROUNDS = (2000, 2000, 10_000)
#: With one step the targets never move, and other learners stand beside the process.
_ROUNDS_OF_ONE = (1500, 4000)
#: A prior whose values spread this many times more, or less, than the log's seems to be in other units.
_OTHER_UNITS = 5.0
#: Where nothing ends, plans discount by at least this much. Beyond it, lasting differences between rows, such as a
#: patient's weight, add up to values whose fitting errors drown the differences between actions.
_MOST_GAMMA = 0.99
#: Trees are fitted to at most this many steps, in this many parts. With fewer than the last, the process is alone.
_MOST_BOOSTED = 200_000
_PARTS = 3
_FEWEST_BOOSTED = 100
#: The nats by which the learners together must beat a prior taken alone. They too are tuned, if only a little.
_CLEARLY = 2.0
#: As far as the logger's choices have proved telling, a change from them must gain this many standard errors.
_STAY = 7.0


@dataclass(frozen=True, eq=False)
class FittedQ:
    """What `learn` decided, as plain data.

    Attributes:
        targets: (N,) of the first stage's last backup, before cost.
        epsilon: The chance of a random action that planning allowed for.
        curve: The evidence bound at each λ, for those targets.
    """

    policy: Policy
    targets: Floats
    epsilon: float
    settled: bool
    score: Score
    curve: dict[float, Score]
    warnings: tuple[str, ...]


def learn(steps: FeatureSteps, options: Options) -> FittedQ:
    """Learn a policy from some steps, and how far to trust the prior's values that come with them."""
    if steps.task.horizon is None and steps.task.gamma > _MOST_GAMMA and not steps.ended.any():
        learned = learn(replace(steps, task=replace(steps.task, gamma=_MOST_GAMMA)), options)
        warning = (
            f"No episode ends, and values can't be fitted over so many steps. So the plan, the prior's units and the "
            f"model's belief have γ = {_MOST_GAMMA}, and only the estimates have the task's. Lower gamma to match."
        )
        return replace(learned, warnings=(warning, *learned.warnings))
    encoding = Encoding.of(steps.frame)
    steps, habits, chances = _with_habits(steps, encoding, options.seed)
    plan = _tuned(steps, encoding, habits, options)
    if not steps.prior.any() or isinstance(options.lam, float):
        return _with_rivals(plan.finished(options.delta), plan.bellman, chances, options.seed)
    # Length scales that were tuned beside a poor prior may suit the log less than those that were tuned without it.
    plain = _tuned(replace(steps, prior=np.zeros_like(steps.prior)), encoding, habits, options)
    other = replace(plain.bellman, steps=steps)
    rivals = plan.bellman, other
    targets = plan.solution.backups[0].targets
    if _objective(other, targets) > _objective(plan.bellman, targets):
        solution, epsilon = _plan(other, plan.caution, EPSILONS[0], None, final=True)
        plan = replace(plain, bellman=other, solution=solution, epsilon=epsilon)
    fitted = plan.finished(options.delta)
    alone = None if options.caution or steps.stages > 1 else _prior_alone(fitted, rivals, options.delta)
    fitted = _with_rivals(fitted, plan.bellman, chances, options.seed)
    return alone if alone and not _beats(fitted.policy.rivals, alone, len(steps)) else fitted


def _beats(rivals: Rivals | None, alone: FittedQ, n: int) -> bool:
    """Whether their left-out errors refute a prior that no process could."""
    return rivals is not None and n * np.log(alone.policy.posteriors[0].noise / max(rivals.error, 1e-300)) > _CLEARLY


def process_alone(steps: FeatureSteps, options: Options) -> Policy:
    """The Gaussian process with nothing beside it, for where only a quick regression is wanted."""
    return _tuned(steps, Encoding.of(steps.frame), None, options).finished(options.delta).policy


def without_rivals(steps: FeatureSteps, options: Options) -> Policy:
    """With no prior: the encoding, the habits and the kernel that `learn` would find."""
    if steps.task.horizon != 1:
        return learn(steps, options).policy
    encoding = Encoding.of(steps.frame)
    steps, habits, _ = _with_habits(steps, encoding, options.seed)
    return _tuned(steps, encoding, habits, options).finished(options.delta).policy


def _some_steps(steps: FeatureSteps, seed: int) -> tuple[Ints, Ints]:
    """The steps that trees are fitted to, and parts of them that leave one another out. Copies stay together."""
    some = np.sort(np.random.default_rng([seed, 23]).permutation(len(steps))[:_MOST_BOOSTED])
    few = len(np.unique(steps.episode)) < 10 * _PARTS
    return some, parts_of((steps.state if few else steps.episode)[some], _PARTS, seed)


def _with_habits(steps: FeatureSteps, encoding: Encoding, seed: int) -> tuple[FeatureSteps, Habits, Floats]:
    """The steps with the logger's habits, those habits, and its (O, A) chances. No step vouches for its own action."""
    inputs = encoding.inputs(steps.frame)
    some, part = _some_steps(steps, seed)
    state = steps.state[some]
    unit = float(steps.gross.std() * np.sqrt(steps.lifetime))
    bar = 4 * float(np.abs(steps.value_range).max() + np.abs(steps.cost).max() or 1)
    habits, left_out = Habits.of(inputs[state], steps.action[some], steps.eligible[state], part, unit, bar)
    chances = np.empty(steps.eligible.shape)
    others = np.setdiff1d(np.arange(len(inputs)), state)
    chances[state] = left_out
    if len(others):
        chances[others] = habits.chances(inputs[others], steps.eligible[others])
    return replace(steps, usual=habits.usual(chances), penalty=habits.penalty(inputs, steps.eligible)), habits, chances


def _with_rivals(fitted: FittedQ, bellman: Bellman, chances: Floats, seed: int) -> FittedQ:
    """For one step, with the other learners beside the process."""
    steps = bellman.steps
    policy = fitted.policy
    posterior = policy.posteriors[0]
    if steps.task.horizon != 1 or len(np.unique(steps.state)) < _FEWEST_BOOSTED or len(np.unique(steps.action)) < 2:
        return fitted
    some, part = _some_steps(steps, seed)
    state = steps.state[some]
    action = steps.action[some]
    target = steps.gross[some] - posterior.constant - bellman.trusts[0].columns[state, action] @ posterior.coefficients
    if target.std() <= 1e-6 * steps.gross.std() or not np.ptp(steps.gross):
        return fitted
    process = np.empty((len(some), steps.n_actions))
    for k in range(_PARTS):
        others = Regression(policy.kernel, bellman.features, state[part != k], action[part != k])
        weights = others.covariance @ others.totals(target[part != k])
        process[part == k] = bellman.features.values(weights)[state[part == k]]
    rivals = Rivals.of(policy.encoding.inputs(steps.frame.iloc[state]), action, target, part, chances[state], process)
    posterior = posterior._replace(weights=rivals.weights[0] * posterior.weights)
    stay = 0.0
    if steps.usual is not None and policy.habits is not None:
        error = posterior.noise / np.sqrt(len(steps)) / policy.habits.unit
        stay = min(policy.caution, 1) * float(min(2 * bellman.trusts[0].surely(posterior), _STAY * error))
    return replace(fitted, policy=replace(policy, posteriors=[posterior], rivals=rivals, stay=stay))


@dataclass(frozen=True, eq=False)
class _Plan:
    """A solution under one kernel."""

    encoding: Encoding
    habits: Habits | None
    bellman: Bellman
    solution: Solution
    epsilon: float
    caution: float
    reach: float

    def finished(self, delta: float) -> FittedQ:
        steps = self.bellman.steps
        solution = self.solution
        posteriors = [backup.posterior for backup in solution.backups]
        covariances = [trust.regression.covariance.astype(np.float32) for trust in self.bellman.trusts]
        policy = Policy(
            self.encoding,
            self.bellman.kernel,
            posteriors,
            covariances,
            self.caution,
            self.reach,
            steps.cost,
            steps.flags,
            self.habits,
        )
        trust = self.bellman.trusts[0]
        targets = solution.backups[0].targets
        usable = targets[steps.usable(0)]
        curve = trust.curve(usable, delta) if steps.prior.any() else {}
        score = trust.score(usable, None, delta)
        settled = not (solution.inflated or solution.moving)
        warnings = (*_unsettled(solution, self.epsilon), *_other_units(steps, solution))
        return FittedQ(policy, targets, self.epsilon, settled, score, curve or {0.0: score}, warnings)


def _tuned(steps: FeatureSteps, encoding: Encoding, habits: Habits | None, options: Options) -> _Plan:
    """Plans and the tuning of the kernel take turns."""
    rng = np.random.default_rng([options.seed, 5])
    caution = 1.0 if options.caution is None else options.caution
    lam = options.lam if isinstance(options.lam, float) else None
    sample = steps.sample(_ROUNDS[-1], rng)
    inputs = encoding.inputs(sample.frame)
    logs = first_hyperparameters(len(encoding.columns))
    places = action_places(steps.task.actions or ())

    def kernel_at(logs: Floats) -> Kernel:
        return _kernel(logs, inputs[sample.state], encoding, len(steps), places, rng)

    kernel = kernel_at(logs)
    bellman = Bellman(sample, kernel, kernel.features(inputs), lam)
    solution, epsilon = _plan(bellman, caution, EPSILONS[0], None, final=False)
    rounds = _ROUNDS_OF_ONE if steps.task.horizon == 1 else _ROUNDS
    for size in rounds:
        some = rng.permutation(len(sample))[:size]
        kernel = kernel_at(logs)
        targets = _unexplained(sample, solution)[some]
        logs = tuned(logs, kernel, encoding.owner, inputs[sample.state[some]], sample.action[some], targets)
        kernel = Kernel.of(logs, (kernel.shared.centres, kernel.own.centres), encoding.owner, places)
        bellman = Bellman(sample, kernel, kernel.features(inputs), lam)
        solution, epsilon = _plan(bellman, caution, epsilon, solution.values[0], final=size == rounds[-1])

    reach = 1.5 * float(np.quantile(kernel.shared.nearest(inputs)[1], 0.99)) + 0.5
    if sample is not steps:
        bellman = Bellman(steps, kernel, kernel.features(encoding.inputs(steps.frame)), lam)
        start = solution.backups[0].posterior.values(bellman.features, bellman.trusts[0].columns) - steps.cost
        start = (1 - epsilon) * start.max(axis=1) + epsilon * start.mean(axis=1)
        solution, epsilon = _plan(bellman, caution, epsilon, start.clip(*steps.value_range), final=True)
    return _Plan(encoding, habits, bellman, solution, epsilon, caution, reach)


def _objective(bellman: Bellman, targets: Floats, delta: float = 1.0) -> float:
    """For the (N,) targets of the first stage, at the best trusts."""
    return bellman.trusts[0].score(targets[bellman.steps.usable(0)], None, delta).objective


def _prior_alone(fitted: FittedQ, rivals: Sequence[Bellman], delta: float) -> FittedQ | None:
    """The prior's Q-values as they are, if no process explains their own Bellman targets better.

    On a short log a process mostly fits noise. It then stays in the policy only for its uncertainty.
    """
    steps = rivals[0].steps
    q = steps.prior[..., 0]
    best = np.where(steps.eligible, q - steps.cost, (q - steps.cost).min()).max(axis=1)
    targets = steps.gross + steps.onward * best[steps.next_state]
    residual = targets - q[steps.state, steps.action]
    noise = float(np.sqrt(residual.var() + 1e-6 * targets.var() + 1e-30))
    evidence = -len(steps) / 2 * float(np.log(2 * np.pi * np.e * noise**2))
    score = Score(evidence, 0.0, evidence_bound(evidence, 0.0, delta))
    if score.objective < max(_objective(rival, targets, delta) for rival in rivals):
        return None
    level = residual.mean() / max(1 - steps.onward.mean(), 1 / steps.lifetime)
    _, coefficients, weights, _ = fitted.policy.posteriors[0]
    posterior = Posterior(float(level), 1.0 * (np.arange(len(coefficients)) < 2), 0 * weights, noise)
    policy = replace(fitted.policy, posteriors=[posterior], caution=0.0)
    curve = rivals[0].trusts[0].curve(targets, delta) | {1.0: score}
    return FittedQ(policy, targets + steps.onward * level, 0.0, True, score, curve, ())


def _kernel(logs: Floats, inputs: Floats, encoding: Encoding, n: int, places: Ints, rng: np.random.Generator) -> Kernel:
    """With centres that are spread over the columns that matter, and more of them for a longer log."""
    shared = int(np.clip(np.sqrt(n), 64, 128))
    counts = shared, int(np.clip(3 * shared // len(places), 24, shared))
    scales = np.exp(logs[:-3].reshape(2, -1))[:, encoding.owner].astype(np.float32)
    pool = inputs[rng.permutation(len(inputs))[:3000]]
    first, second = (spread_rows(pool, scale, count, rng) for scale, count in zip(scales, counts, strict=True))
    return Kernel.of(logs, (first, second), encoding.owner, places)


def _plan(bellman: Bellman, caution: float, least: float, start: Floats | None, final: bool) -> tuple[Solution, float]:
    """With the first epsilon, from the `least` on, under which values don't inflate, and in the `final` plan settle."""
    for epsilon in EPSILONS[EPSILONS.index(least) :]:
        solution = bellman.best(caution, epsilon, start, 3 if final else 1)
        if not (solution.inflated or (final and solution.moving)):
            break
        start = None
    return solution, epsilon


def _unexplained(steps: FeatureSteps, solution: Solution) -> Floats:
    """(N,) what is left to f + g of each step's target, at the step's own stage."""
    columns = prior_columns(steps.prior, steps.usual)[steps.state, steps.action]
    left = np.empty(len(steps))
    for stage, (targets, posterior, _) in enumerate(solution.backups):
        own = steps.stage == stage
        left[own] = targets[own] - posterior.constant - columns[own] @ posterior.coefficients
    return left


def _unsettled(solution: Solution, epsilon: float) -> tuple[str, ...]:
    mend = "Go by the verdict, which does not rest on them. A lower gamma (γ), a horizon or more data would help."
    if solution.inflated:
        return (f"The fit has not settled: its Q-values are more than the rewards could add up to. {mend}",)
    if solution.moving:
        return (f"The fit has not settled: its Q-values were still moving when it stopped. {mend}",)
    if epsilon:
        return (
            f"Q-values ran away over the steps, so the plan allows for a random action {percent(epsilon)} of the time, "
            "under which they settle. The policy itself never acts at random, but it may be more careful than it need "
            "be, and the model's values are too low. A lower gamma (γ) avoids this.",
        )
    return ()


def _other_units(steps: FeatureSteps, solution: Solution) -> tuple[str, ...]:
    """A prior that spreads far more than the targets do, or follows the fitted values and spreads far less."""
    targets, _, q = solution.backups[0]
    prior = steps.prior[steps.state, steps.action, 0]
    fitted = (q + steps.cost)[steps.state, steps.action]
    if not (prior.std() and fitted.std()):
        return ()
    too_large = prior.std() > _OTHER_UNITS * targets.std()
    too_small = fitted.std() > _OTHER_UNITS * prior.std() and np.corrcoef(prior, fitted)[0, 1] > 0.5
    if not (too_large or too_small):
        return ()
    return (
        f"The prior seems to be in other units: its Q-values have a standard deviation of {prior.std():.3g}, and the "
        f"log's of {fitted.std():.3g}. So it can't help. Give it in units of the reward, added up as the task does.",
    )
