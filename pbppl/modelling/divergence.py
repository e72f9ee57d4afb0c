"""`kl_divergence`, between NumPyro distributions."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, logsumexp

from pbppl.core import checks
from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.errors import InputError, OptionError
from pbppl.modelling.base import unwrapped
from pbppl.modelling.precision import own_settings

#: The families for which NumPyro's formula is exact.
_CLOSED = ("Normal", "MultivariateNormal", "Gamma", "CategoricalProbs")


class Divergence(NamedTuple):
    """A KL divergence in nats, and its Monte Carlo standard error, which is 0 for a closed form."""

    value: float
    se: float


def kl_divergence(q: Any, p: Any, method: str = "auto", *, draws: int = 10_000, seed: int = 0) -> Divergence:
    """KL(q ‖ p) between NumPyro distributions, summed over batch dimensions, in double precision.

    Args:
        q, p: Their events must have one shape, and their batches must broadcast.
        method: ``"exact"`` needs a closed form, ``"mc"`` averages ln q − ln p over draws from q, and
            ``"auto"`` takes the first that works.
        draws, seed: For the Monte Carlo estimate.

    Example:
        >>> import numpyro.distributions as dist
        >>> kl_divergence(dist.Normal(1.0, 1.0).expand([4]), dist.Normal(0.0, 1.0))
        Divergence(value=2.0, se=0.0)
    """
    import jax
    import numpyro.distributions as dist

    checks.choice(method, "method", ("auto", "exact", "mc"))
    draws = checks.count(draws, "draws", least=2)
    seed = checks.count(seed, "seed", least=0)
    for name, given in (("q", q), ("p", p)):
        if not isinstance(given, dist.Distribution):
            raise InputError(f"{name} must be a NumPyro distribution, but is a {type(given).__name__}.")
    shape = _common_shape(q, p)
    with own_settings():
        q = _prepared(q, "q")
        p = _prepared(p, "p")
        if method != "mc" and (value := _closed_form(q, p, shape)) is not None:
            return Divergence(value, 0.0)
        if method == "exact":
            raise OptionError(
                f"There is no closed form from {type(q).__name__} to {type(p).__name__}. Use method='auto'."
            )
        rng = np.random.default_rng(seed)
        step = max(1, 2_000_000 // int(np.prod(shape)))
        sizes = [min(step, draws - done) for done in range(0, draws, step)]
        ratios = np.concatenate(
            [_log_ratios(q, p, (n, *shape), rng, jax.random.key(rng.integers(2**31))) for n in sizes]
        )
    if np.isposinf(ratios).any():
        return Divergence(np.inf, 0.0)
    if not np.isfinite(ratios).all():
        raise InputError("Some draws from q have no finite density under q or p. Check both for extreme parameters.")
    return Divergence(float(ratios.mean()), float(ratios.std(ddof=1) / np.sqrt(draws)))


def _common_shape(q: Any, p: Any) -> tuple[int, ...]:
    """The shape of one draw. Only batch dimensions broadcast: NumPyro would stretch an event of size 1 too."""
    from numpyro.distributions import constraints

    events = max(q.event_dim, p.event_dim)
    tails = [d.shape()[len(d.shape()) - events :] if len(d.shape()) >= events else None for d in (q, p)]
    try:
        if tails[0] != tails[1]:
            raise ValueError
        shape = np.broadcast_shapes(q.shape(), p.shape())
    except ValueError:
        raise InputError(f"q has shape {q.shape()} and p has shape {p.shape()}. Give both the same shape.") from None
    simplex = [isinstance(unwrapped(d).support, type(constraints.simplex)) for d in (q, p)]
    if q.support.is_discrete != p.support.is_discrete or simplex[0] != simplex[1]:
        raise InputError(
            "q and p live on different kinds of space, so their densities can't be compared. Use two alike."
        )
    return shape


def _prepared(distribution: Any, name: str) -> Any:
    """Without wrappers, in double precision, and with its parameters checked."""
    import jax
    import numpyro.distributions as dist

    def double(leaf: Any) -> Any:
        return np.asarray(leaf, float) if np.asarray(leaf).dtype.kind == "f" else leaf

    base = jax.tree.map(double, unwrapped(distribution))
    if isinstance(base, dist.MaskedDistribution | dist.ImproperUniform | dist.Delta):
        raise InputError(f"{name} is a {type(base).__name__}, which has no proper density. Use one that has.")
    if type(base) is dist.Dirichlet:
        checks.non_negative(np.asarray(base.concentration, float), f"The concentration of {name}", InputError)
        if not np.asarray(base.concentration).any(axis=-1).all():
            raise InputError(f"The concentration of {name} has a pair that is all zero. Give it some weight.")
        return base
    try:
        base.validate_args()
    except ValueError as cause:
        raise InputError(f"{name} has an invalid parameter: {cause}") from cause
    return base


def _concentrations(q: Any, p: Any, shape: tuple[int, ...]) -> list[Floats] | None:
    """Both concentrations, if both are Dirichlets or both are Betas."""
    if type(q) is not type(p) or type(q).__name__ not in ("Dirichlet", "Beta"):
        return None
    if type(q).__name__ == "Dirichlet":
        return [np.broadcast_to(np.asarray(d.concentration, float), shape) for d in (q, p)]
    return [
        np.stack([np.broadcast_to(np.asarray(c, float), shape) for c in (d.concentration1, d.concentration0)], -1)
        for d in (q, p)
    ]


def _closed_form(q: Any, p: Any, shape: tuple[int, ...]) -> float | None:
    import numpyro.distributions as dist

    if (pair := _concentrations(q, p, shape)) is not None:
        return dirichlet_kl(pair[0].ravel(), pair[1].ravel(), np.arange(pair[0].size) // pair[0].shape[-1])
    if {type(q), type(p)} == {dist.Normal, dist.MultivariateNormal}:
        q, p = (
            d
            if d.event_dim
            else dist.MultivariateNormal(
                np.broadcast_to(d.loc, shape), scale_tril=np.broadcast_to(d.scale, shape)[..., None] * np.eye(shape[-1])
            )
            for d in (q, p)
        )
    if type(q) is not type(p) or type(q).__name__ not in _CLOSED:
        return None
    if type(q) is dist.CategoricalProbs and q.probs.shape[-1] != p.probs.shape[-1]:
        raise InputError("q and p have different numbers of categories. Give both the same.")
    return float(np.broadcast_to(dist.kl_divergence(q, p), shape[: len(shape) - q.event_dim]).sum())


def _log_ratios(q: Any, p: Any, shape: tuple[int, ...], rng: np.random.Generator, key: Any) -> Floats:
    """(n,) ln q − ln p at draws from q. Gamma variates are drawn as logs, since NumPyro clips the tiny ones."""
    import numpyro.distributions as dist

    n = shape[0]
    if (pair := _concentrations(q, p, shape)) is not None:
        a, b = pair
        if ((a > 0) != (b > 0)).any():
            return np.full(n, np.inf)
        logs = log_gamma_variates(a, rng)
        logs = np.where(a > 0, logs - logsumexp(logs, axis=-1, keepdims=True), 0)
        constant = [gammaln(c[0].sum(axis=-1)).sum() - gammaln(c[0][c[0] > 0]).sum() for c in pair]
        return ((a - b) * logs).reshape(n, -1).sum(axis=1) + constant[0] - constant[1]
    if isinstance(q, dist.Gamma) and isinstance(p, dist.Gamma):
        logs = log_gamma_variates(np.broadcast_to(np.asarray(q.concentration, float), shape), rng) - np.log(q.rate)
        ours, theirs = (
            np.asarray(d.concentration * (logs + np.log(d.rate)) - d.rate * np.exp(logs) - gammaln(d.concentration))
            for d in (q, p)
        )
        return (ours - theirs).reshape(n, -1).sum(axis=1)
    x = q.expand(shape[1 : len(shape) - q.event_dim]).sample(key, (n,))
    if isinstance(q, dist.Dirichlet | dist.Beta | dist.Gamma) and (np.asarray(x) < 1e-300).any():
        raise InputError("q's concentration is so small that its draws underflow. Compare it with its own family.")
    outside = ~np.asarray(p.support(x)).reshape(n, -1).all(axis=1)
    ours, theirs = (np.asarray(d.log_prob(x)).reshape(n, -1).sum(axis=1) for d in (q, p))
    return np.where(outside, np.inf, ours - np.where(outside, 0, theirs))


def dirichlet_kl(q: Floats, p: Floats, group: Ints, repeats: Floats | float = 1.0) -> float:
    """The sum over groups of KL(Dir(q) ‖ Dir(p)), where each entry stands for `repeats` like it.

        KL = ln Γ(Σq) − ln Γ(Σp) − Σ [ln Γ(q) − ln Γ(p)] + Σ (q − p)(ψ(q) − ψ(Σq))

    An outcome that is 0 in both is impossible in both, and drops out. One that is 0 in only one
    puts the two on different faces of the simplex, and the divergence is infinite.
    """
    repeats = np.broadcast_to(repeats, q.shape)
    used = (repeats > 0) & ((q > 0) | (p > 0))
    q = q[used]
    p = p[used]
    repeats = repeats[used]
    group = np.unique(group[used], return_inverse=True)[1]
    if (q == 0).any() or (p == 0).any():
        return np.inf
    q_total = sum_by(group, repeats * q, 0)
    p_total = sum_by(group, repeats * p, 0)
    entries = gammaln(p) - gammaln(q) + (q - p) * (digamma(q) - digamma(q_total)[group])
    return max(float((gammaln(q_total) - gammaln(p_total)).sum() + repeats @ entries), 0.0)


def log_gamma_variates(shape: Floats, rng: np.random.Generator) -> Floats:
    """ln Gamma(shape) = ln Gamma(shape + 1) − Exponential / shape, which is −∞ where shape is 0."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape
