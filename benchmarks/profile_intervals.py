"""Studies of profile intervals, against a scipy loop that finds the same limits by leastsq and brentq."""

from functools import cache, partial

import curves
import numpy as np
from harness import Case, on_all_cores
from nonlinear import LOGISTIC, MENTEN, problem_of
from scipy.optimize import brentq, leastsq
from scipy.special import stdtrit

import simstudy as ss


def crossing(excess, estimate, half_width):
    """Bracket the root outwards from the Wald limit."""
    near, far = estimate, estimate + 1.2 * half_width
    for _ in range(30):
        if excess(far) > 0:
            return brentq(excess, near, far, xtol=1e-7 * abs(half_width))
        near, far = far, 2 * far - estimate
    return np.copysign(np.inf, half_width)


def limits_of(problem, y):
    """(2, p + m): the parameters and then the points, with exact Jacobians and warm starts."""
    x, p = problem.x, len(problem.start)
    curve, slopes = problem.model, lambda theta, x: problem.jacobian(theta, x).T
    theta, unit, info, *_ = leastsq(
        lambda theta: curve(theta, x) - y, problem.start, Dfun=lambda theta: slopes(theta, x), full_output=True
    )
    rss = info["fvec"] @ info["fvec"]
    rise = rss * stdtrit(len(y) - p, 0.975) ** 2 / (len(y) - p)

    def of_parameter(j):
        held, free = theta.copy(), np.arange(p) != j

        def at(values):
            held[free] = values
            return held

        def excess(value):
            held[j] = value
            at(leastsq(lambda u: curve(at(u), x) - y, held[free], Dfun=lambda u: slopes(at(u), x)[:, free])[0])
            return np.sum((curve(held, x) - y) ** 2) - rss - rise

        return excess

    def of_point(point, variance):
        """The constraint is one more row, with a great weight."""
        last, rows, weights = theta.copy(), np.r_[x, point], np.r_[np.ones(len(x)), 1e4 / np.sqrt(variance)]

        def excess(value):
            goal = np.r_[y, value]
            last[:] = leastsq(
                lambda u: weights * (curve(u, rows) - goal), last, Dfun=lambda u: weights[:, None] * slopes(u, rows)
            )[0]
            return np.sum((curve(last, x) - y) ** 2) - rss - rise

        return excess

    gradients = np.vstack([np.eye(p), slopes(theta, problem.points)])
    estimates, variances = np.r_[theta, curve(theta, problem.points)], np.sum(gradients @ unit * gradients, axis=1)
    limits = np.empty((2, len(estimates)))
    for end, j in np.ndindex(limits.shape):
        excess = of_parameter(j) if j < p else of_point(problem.points[j - p], variances[j])
        limits[end, j] = crossing(excess, estimates[j], (2 * end - 1) * np.sqrt(rise * variances[j]))
    return limits


def scipy_job(problem, seed, reps):
    noise = problem.sigma * np.random.default_rng(seed).standard_normal((reps, len(problem.x)))
    return [limits_of(problem, y) for y in problem.signal + noise]


def case(name, settings, model, points):
    study = ss.regression_study(method="profile", points=points, **settings)
    problem = cache(partial(problem_of, study, model, getattr(curves, f"{model.__name__}_jacobian")))

    def check():
        ours, names = ss.run(study, reps=4, progress=False).replicates(), list(settings["model"]["start"])
        lower, upper = np.stack([limits_of(problem()[0], y) for y in problem()[1][:4]], axis=1)
        found = [ours[[f"{end}[{name}]" for name in names]] for end in ("lower", "upper")]
        error = np.max(
            np.abs(np.array(found) - [lower[:, : len(names)], upper[:, : len(names)]])
            / (upper - lower)[:, : len(names)]
        )
        assert error < 1e-6, f"limits differ by {error:.1e} of the width"
        weights = study.cells[0].recipe.prepare().constants["weights"]
        np.testing.assert_allclose(ours["width"], (upper - lower)[:, len(names) :] @ weights, rtol=1e-5)
        return f"limits within {error:.0e} of the width"

    return Case(
        name,
        lambda reps: ss.run(study, reps=reps, progress=False).summary(),
        {"scipy loop": lambda reps: on_all_cores(partial(scipy_job, problem()[0]), reps)},
        check,
        {"scipy loop": 30},
    )


def cases():
    for points, where in ((1, "one point"), ("auto", "the default points")):
        yield case(f"Profile, Michaelis-Menten, n=12, {where}", MENTEN(n=12), curves.michaelis_menten, points)
        yield case(f"Profile, logistic, n=50, {where}", LOGISTIC(n=50), curves.logistic, points)
