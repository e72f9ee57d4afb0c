"""Solving x = b + γPx, where P is a sparse matrix plus one outer product."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import LinearOperator, bicgstab, lgmres, splu

from pbppl.core.arrays import Floats, run_ids, sum_by

#: Up to this many states, dense LU beats trying an iterative solver first.
SMALL = 200
#: Up to this many, dense LU is the fallback. Sparse LU is slow on graphs that fill in.
DENSE = 1500
#: The largest residual accepted from the iterative solver, relative to the solution.
RESIDUAL = 1e-14
#: Numbers within this factor of each other count as being of one size.
SAME_SIZE = 1e4
#: An entry of a solution is corrected if its residual is above this, relative to its own size.
_OWN_RESIDUAL = 1e-10
#: Each correction gains about 14 of a float's 308 orders of magnitude.
_MOST_CORRECTIONS = 25


def usual_size(values: Floats, copies: int) -> Floats:
    """For each copy, the most that is of one size with its smallest value, 0 aside. One huge value can't raise it."""
    sizes = np.abs(values).reshape(copies, -1)
    return SAME_SIZE * sizes.min(axis=1, where=sizes > 0, initial=1e300)


def fixed_point(
    M: csr_array, u: Floats, v: Floats, b: Floats, *, copies: int = 1, guess: Floats | None = None
) -> Floats:
    """The x with ``x = b + M @ x + u * (v @ x)``.

    With several `copies`, M is block diagonal and u is 0. A solver's error is relative to the largest entry of x, so
    where some are far smaller, their own residuals are solved for in turn.
    """
    x = _solution(M, u, v, b, copies, guess)
    usual = usual_size(b, copies)[:, None]
    if (np.abs(x).reshape(copies, -1) <= usual).all():
        return x
    for _ in range(_MOST_CORRECTIONS):
        residual = b + M @ x + u * (v @ x) - x
        size = (np.abs(b) + M @ np.abs(x) + u * (v @ np.abs(x))).reshape(copies, -1) + usual
        wrong = np.abs(residual) > _OWN_RESIDUAL * size.ravel()
        if not wrong.any():
            break
        x = x + _solution(M, u, v, np.where(wrong, residual, 0), copies, None)
    return x


def rough_fixed_point(M: csr_array, b: Floats) -> Floats:
    """An x that leaves about a thousandth of b in ``b + M @ x - x``, or less. That is enough for a Newton step."""
    size = np.abs(b).max()
    if len(b) > SMALL and size:
        with np.errstate(all="ignore"):
            x = size * bicgstab(eye_array(len(b), format="csr") - M, b / size, rtol=1e-4, maxiter=100)[0]
            if np.abs(b + M @ x - x).max() <= size / 1000:
                return x
    return fixed_point(M, np.zeros(len(b)), np.zeros(len(b)), b)


def _solution(M: csr_array, u: Floats, v: Floats, b: Floats, copies: int, guess: Floats | None) -> Floats:
    """No one solver suits every graph, so a large system is tried iteratively, with its residual checked, and
    factorised only if that stalls twice.
    """
    size = len(b) // copies
    if size > SMALL and (x := _iterative(partial(bicgstab, maxiter=100), M, u, v, b, guess)) is not None:
        return x
    if size <= DENSE:
        return _dense(M, u, v, b, size)
    # GMRES is slower, but does not break down, as BiCGSTAB does when b is a single state.
    x = _iterative(partial(lgmres, maxiter=10, M=_along_likely_moves(M)), M, u, v, b, guess)
    return _sparse(M, u, v, b) if x is None else x


def _dense(M: csr_array, u: Floats, v: Floats, b: Floats, size: int) -> Floats:
    cells = run_ids(M.indptr) * size + M.indices % size
    system = np.eye(size) - sum_by(cells, M.data, len(b) * size).reshape(-1, size, size)
    if u.any():
        system -= np.outer(u, v)
    return np.linalg.solve(system, b.reshape(-1, size, 1)).ravel()


def _sparse(M: csr_array, u: Floats, v: Floats, b: Floats) -> Floats:
    x, y = splu((eye_array(len(b)) - M).tocsc()).solve(np.column_stack([b, u])).T
    return x + y * (v @ x) / (1 - v @ y)  # Sherman–Morrison


def _along_likely_moves(M: csr_array) -> LinearOperator:
    """A preconditioner for long, nearly certain paths, which stall BiCGSTAB while the rare moves between them fill
    in an LU. A state has at most one move of probability above ½, so those moves alone factorise in linear space.
    """
    likely = M.tocsc()
    likely.sum_duplicates()
    likely.data *= likely.data > 0.5
    likely.eliminate_zeros()
    return LinearOperator(M.shape, matvec=splu(eye_array(M.shape[0], format="csc") - likely).solve, dtype=float)


def _iterative(
    solver: Callable[..., tuple[Floats, int]], M: csr_array, u: Floats, v: Floats, b: Floats, guess: Floats | None
) -> Floats | None:
    """A Krylov solver, restarted on the true residual for as long as each restart shrinks it tenfold."""
    product = (lambda x: x - M @ x - u * (v @ x)) if u.any() else (lambda x: x - M @ x)
    operator = LinearOperator(M.shape, matvec=product, dtype=float)
    x = np.zeros(len(b)) if guess is None else guess
    previous = np.inf
    with np.errstate(all="ignore"):  # A breakdown gives NaN, which fails both tests below.
        while True:
            residual = b - operator @ x
            error = np.abs(residual).max()
            if error <= RESIDUAL * np.abs(x).max() < np.inf:
                return x
            if not error < previous / 10:
                return None
            previous = error
            wanted = np.clip(RESIDUAL * np.abs(x).max() / error / 10, 1e-10, 1e-2)
            x = x + error * solver(operator, residual / error, rtol=wanted)[0]
