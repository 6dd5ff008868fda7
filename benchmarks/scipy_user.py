"""A fit and an audit as a careful scipy user writes them: python scipy_user.py fit|audit FILE [REPS]"""

import sys

import numpy as np
from scipy.optimize import curve_fit, leastsq
from scipy.special import stdtrit

START = [0.0, 1.5, 1.0, 0.0]
AT = [-3.0, -1.0, 0.0, 1.0, 3.0]


def model(x, low, high, slope, middle):
    return low + (high - low) / (1 + np.exp(slope * (middle - x)))


def gradients(x, low, high, slope, middle):
    """One row per parameter."""
    rise = 1 / (1 + np.exp(slope * (middle - x)))
    bend = (low - high) * rise * (1 - rise)
    return np.array([1 - rise, rise, bend * (middle - x), bend * slope])


def fit(x, y, jacobian=True):
    theta, covariance = curve_fit(model, x, y, START, **({"jac": gradients, "col_deriv": True} if jacobian else {}))
    return theta, np.sqrt(np.diag(covariance))


def refits(x, truth, sigma, points, seed, reps):
    """Errors and standard errors (reps, targets). Only the fit itself is left inside the loop."""
    responses = model(x, *truth) + sigma * np.random.default_rng(seed).standard_normal((reps, len(x)))
    thetas = np.array(
        [
            leastsq(lambda p, y: model(x, *p) - y, truth, (y,), lambda p, y: gradients(x, *p), col_deriv=True)[0]
            for y in responses
        ]
    )
    columns = thetas.T[..., None]
    jacobians, at_points = (gradients(each, *columns).transpose(1, 0, 2) for each in (x, points))
    variances = np.sum((responses - model(x, *columns)) ** 2, axis=1) / (len(x) - 4)
    covariances = np.linalg.inv(jacobians @ jacobians.mT) * variances[:, None, None]
    spread = np.hstack([covariances.diagonal(0, 1, 2), np.sum(covariances @ at_points * at_points, axis=1)])
    return np.hstack([thetas - truth, model(points, *columns) - model(points, *truth)]), np.sqrt(spread)


def audit(x, y, reps):
    from joblib import Parallel, cpu_count, delayed

    truth, df, workers = fit(x, y)[0], len(x) - 4, cpu_count()
    sigma, points = np.sqrt(np.sum((y - model(x, *truth)) ** 2) / df), np.r_[AT, np.linspace(x.min(), x.max(), 30)]
    jobs = (delayed(refits)(x, truth, sigma, points, seed, -(-reps // workers)) for seed in range(workers))
    errors, ses = map(np.vstack, zip(*Parallel(workers)(jobs), strict=True))
    t, quantile, shown = np.abs(errors) / ses, stdtrit(df, 0.975), slice(4 + len(AT))
    slopes = np.hstack([np.eye(4), gradients(np.array(AT), *truth)])
    se = sigma * np.linalg.norm(np.linalg.pinv(gradients(x, *truth)) @ slopes, axis=0)
    return {
        "coverage": np.mean(t[:, shown] <= quantile, axis=0),
        "width": 2 * quantile * ses[:, shown].mean(axis=0),
        "var_ratio": np.mean(ses[:, shown] ** 2, axis=0) / errors[:, shown].var(axis=0, ddof=1),
        "calibrated": se * np.quantile(t[:, shown], 0.95, axis=0),
        "whole curve": np.mean(t[:, shown.stop :].max(axis=1) <= quantile),
    }


if __name__ == "__main__":
    import pandas as pd

    x, y = pd.read_csv(sys.argv[2]).to_numpy().T
    print(fit(x, y) if sys.argv[1] == "fit" else audit(x, y, int(sys.argv[3])))
