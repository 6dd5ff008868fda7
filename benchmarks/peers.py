"""Other ways to do a nonlinear study: draw, fit, delta variance, and coverage at the points.

Each peer maps responses (B, n) to (rss, prediction, unit variance); `whole_job` does the rest.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import leastsq
from scipy.special import stdtrit


@dataclass(frozen=True)
class Problem:
    model: Callable
    jacobian: Callable
    start: np.ndarray
    x: np.ndarray
    signal: np.ndarray
    points: np.ndarray
    truth: np.ndarray
    sigma: float
    max_iter: int
    tol: float
    is_network: bool  # identity damping, and a variance that survives a singular Jacobian


def whole_job(peer, problem, seed, reps):
    """IMSE, both variances and coverage."""
    np.empty(30_000_000, np.uint8)  # makes glibc keep freed arrays, as simstudy does for itself
    rng, n, df = np.random.default_rng(seed), len(problem.x), len(problem.x) - len(problem.start)
    size, sums = batch_size(problem), np.zeros((4, len(problem.points)))
    for first in range(0, reps, size):
        y = problem.signal + problem.sigma * rng.standard_normal((min(size, reps - first), n))
        rss, prediction, unit = peer(problem, y)
        error, variance = prediction - problem.truth, unit * (rss / df)[:, None]
        squared = error**2
        sums += [each.sum(axis=0) for each in (error, squared, variance, squared <= stdtrit(df, 0.975) ** 2 * variance)]
    return sums / max(reps, 1)


def batch_size(problem):
    return int(np.clip(2**18 // (len(problem.start) * len(problem.x)), 1, 512))


def _by_svd(jacobian, gradients):
    """Unit variances for (..., p, n) and (..., p, m), with scaled columns and a rank cut."""
    scale = np.maximum(np.linalg.norm(jacobian, axis=-1, keepdims=True), 1e-100)
    _, singular, right = np.linalg.svd(np.linalg.qr(np.swapaxes(jacobian / scale, -1, -2), mode="r"))
    inverse = np.where(singular > 1e-12 * singular[..., :1], 1 / singular, 0)
    return np.sum((inverse[..., None] * right @ (gradients / scale)) ** 2, axis=-2)


def scipy_loop(problem, responses):
    model, jacobian, x, points = problem.model, problem.jacobian, problem.x, problem.points
    rss, prediction, unit = np.empty(len(responses)), *np.empty((2, len(responses), len(points)))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for row, y in enumerate(responses):
            theta, covariance, info, _, _ = leastsq(
                lambda theta, y: model(theta, x) - y,
                problem.start,
                args=(y,),
                Dfun=lambda theta, y: jacobian(theta, x),
                col_deriv=True,
                full_output=True,
                ftol=problem.tol,
                xtol=problem.tol,
                maxfev=problem.max_iter + 1,
                diag=np.ones(len(problem.start)) if problem.is_network else None,
            )
            gradients = jacobian(theta, points)
            rss[row], prediction[row] = info["fvec"] @ info["fvec"], model(theta, points)
            if problem.is_network or covariance is None:
                unit[row] = _by_svd(jacobian(theta, x), gradients)
            else:
                unit[row] = (covariance @ gradients * gradients).sum(axis=0)
    return rss, prediction, unit


def _predict(problem, theta, y):
    columns = theta.T[:, :, None]
    jacobian, gradients = (problem.jacobian(columns, x).transpose(1, 0, 2) for x in (problem.x, problem.points))
    if problem.is_network:
        unit = _by_svd(jacobian, gradients)
    else:
        unit = np.einsum("bpm,bpm->bm", np.linalg.inv(jacobian @ jacobian.transpose(0, 2, 1)) @ gradients, gradients)
    return np.sum((y - problem.model(columns, problem.x)) ** 2, axis=1), problem.model(columns, problem.points), unit


@np.errstate(all="ignore")
def batched_numpy(problem, y):
    """Levenberg-Marquardt on all fits at once, with Nielsen's damping; finished fits drop out."""
    p = len(problem.start)
    theta, live, damping = np.tile(problem.start, (len(y), 1)), np.arange(len(y)), np.full(len(y), 1e-6)
    residual = y - problem.model(problem.start, problem.x)
    rss = np.einsum("bn,bn->b", residual, residual)
    for _ in range(problem.max_iter):
        jacobian = problem.jacobian(theta[live].T[:, :, None], problem.x).transpose(1, 0, 2)
        normal, gradient = jacobian @ jacobian.transpose(0, 2, 1), jacobian @ residual[..., None]
        added = damping[:, None] * (np.ones(p) if problem.is_network else np.diagonal(normal, 0, 1, 2))
        normal[:, np.arange(p), np.arange(p)] += added
        step = np.linalg.solve(normal, gradient)[..., 0]
        trial = y[live] - problem.model((theta[live] + step).T[:, :, None], problem.x)
        gain, fall = rss - np.einsum("bn,bn->b", trial, trial), np.sum(step * (gradient[..., 0] + added * step), axis=1)
        better = gain > 0
        theta[live[better]] += step[better]
        residual[better], rss = trial[better], np.where(better, rss - gain, rss)
        damping = np.maximum(damping * np.where(better, np.maximum(1 / 3, 1 - (2 * gain / fall - 1) ** 3), 4), 1e-12)
        going = ~(np.maximum(np.abs(gain), fall) <= problem.tol * rss)
        live, residual, rss, damping = live[going], residual[going], rss[going], damping[going]
        if not len(live):
            break
    return _predict(problem, theta, y)


@cache
def _optimistix_solver(model, max_iter, tol):
    import jax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    # It stops on the change in parameters and residuals, which goes as the root of the change in RSS.
    solver = optimistix.LevenbergMarquardt(rtol=tol**0.5, atol=tol**0.5)

    def solve(start, x, y):
        def residual(theta, _):
            return model(theta, x, jax.numpy) - y

        return optimistix.least_squares(residual, solver, start, max_steps=max_iter + 1, throw=False).value

    return jax.jit(jax.vmap(solve, (None, None, 0)))


@np.errstate(all="ignore")
def optimistix_vmap(problem, y):
    whole = np.resize(
        y, (min(batch_size(problem), 64 if problem.is_network else 512), y.shape[1])
    )  # one compiled shape
    solve = _optimistix_solver(problem.model, problem.max_iter, problem.tol)
    chunks = [np.resize(y[first : first + len(whole)], whole.shape) for first in range(0, len(y), len(whole))]
    return _predict(problem, np.concatenate([solve(problem.start, problem.x, each) for each in chunks])[: len(y)], y)
