"""Studies of linear models, against vectorised NumPy and statsmodels: each model, design, noise and method."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import Case, on_all_cores
from numpy.polynomial.legendre import legvander
from scipy.special import stdtrit

import simstudy as ss

END = 2 * np.pi
POINTS = (np.arange(200) + 0.5) / 200 * END


def truth(x):
    return 0.5 * np.sin(5 * x)


def fourier(x, size):
    angles = x[..., None] * np.arange(1, size // 2 + 1)
    return np.concatenate([np.ones((*x.shape, 1)), np.cos(angles), np.sin(angles)], axis=-1)


def b_splines(x, derivative=0):
    from scipy.interpolate import BSpline

    return BSpline(np.pad(np.linspace(0, END, 252), 3, mode="edge"), np.eye(254), 3)(x, derivative)


def ar1(rng, size):
    from scipy.signal import lfilter

    shocks = rng.standard_normal(size)
    shocks[:, 1:] *= 0.75**0.5
    return lfilter([1], [1, -0.5], shocks)


def heteroscedastic(rng, size):
    scales = np.linspace(1, 5, size[1])
    return rng.standard_normal(size) * scales / np.sqrt(np.mean(scales**2))


BASES = {
    "fourier": fourier,
    "legendre": lambda x, size: legvander(x / np.pi - 1, size - 1),
    "polynomial": lambda x, size: legvander(x / np.pi - 1, size - 1),
}
NOISES = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "student": lambda rng, size: rng.standard_t(5, size) * 0.6**0.5,
    "skewed": lambda rng, size: rng.standard_exponential(size) - 1,
    "heteroscedastic": heteroscedastic,
    "ar1": ar1,
}


@dataclass(frozen=True)
class Cell:
    model: str = "fourier"
    model_size: int = 11
    n: int = 500
    design: str = "midpoint"
    noise: str = "normal"
    method: str = "delta"


def spline_factors(x, df):
    """U and V with predictions V Uᵀy and fitted values U Uᵀy, in the Demmler-Reinsch basis."""
    from scipy.linalg import eigh
    from scipy.optimize import brentq

    nodes = ((np.arange(251)[:, None] + [0.5 - 12**-0.5, 0.5 + 12**-0.5]) * END / 251).ravel()
    basis, curvature = b_splines(x), b_splines(nodes, 2) * 1e-4
    shares, vectors = eigh(curvature.T @ curvature, basis.T @ basis + curvature.T @ curvature)
    shares = np.clip(shares, 0, 1)
    ratio = np.exp(brentq(lambda t: np.sum((1 - shares) / (1 - shares + shares * np.exp(t))) - df, -20, 25))
    vectors /= np.sqrt(1 - shares + ratio * shares)
    return basis @ vectors, b_splines(POINTS) @ vectors


def fixed_design(cell, x, rng):
    """A function from responses (B, n) to predictions, variances and degrees of freedom."""
    if cell.model == "spline":
        left, right = spline_factors(x, cell.model_size)
    else:
        left, upper = np.linalg.qr(BASES[cell.model](x, cell.model_size))
        right = np.linalg.solve(upper.T, BASES[cell.model](POINTS, cell.model_size).T).T
    overlap, leverage = left.T @ left, np.sum(left**2, axis=1)
    df, unit = len(x) - 2 * np.trace(overlap) + np.sum(overlap**2), np.sum(right @ overlap * right, axis=1)
    squared_weights = (left @ right.T) ** 2 if cell.method in ("hc0", "hc3") else None

    def fit(y):
        coordinates = y @ left
        prediction = coordinates @ right.T
        if cell.method == "delta":
            fitted = coordinates if cell.model != "spline" else 2 * coordinates - coordinates @ overlap
            rss = np.einsum("bn,bn->b", y, y) - np.einsum("bk,bk->b", coordinates, fitted)
            return prediction, (rss / df)[:, None] * unit, df
        residuals = y - coordinates @ left.T
        if cell.method != "bootstrap":
            return prediction, (residuals / (1 - leverage) ** (cell.method == "hc3")) ** 2 @ squared_weights, df
        draws = ((2 * rng.integers(2, size=(200, len(x)), dtype=np.int8) - 1) * each for each in residuals)
        shifts = (each / np.sqrt(1 - leverage) @ left for each in draws)
        return prediction, np.array([np.sum(right @ np.cov(each.T) * right, axis=1) for each in shifts]), df

    return fit


def redrawn(cell, x, y, rng):
    if cell.model == "spline":
        fits = [fixed_design(cell, design, rng)(row[None]) for design, row in zip(x, y, strict=True)]
        return np.vstack([each[0] for each in fits]), np.vstack([each[1] for each in fits]), fits[0][2]
    basis, at_points, df = (
        BASES[cell.model](x, cell.model_size),
        BASES[cell.model](POINTS, cell.model_size),
        cell.n - cell.model_size,
    )
    inverse, moments = np.linalg.inv(basis.transpose(0, 2, 1) @ basis), (y[:, None] @ basis)[:, 0]
    theta = (inverse @ moments[..., None])[..., 0]
    rss = np.einsum("bn,bn->b", y, y) - np.einsum("bk,bk->b", theta, moments)
    return theta @ at_points.T, np.einsum("bmk,mk->bm", at_points @ inverse, at_points) * (rss / df)[:, None], df


def with_statsmodels(cell, x, rng):
    from statsmodels.regression.linear_model import OLS

    basis, at_points = (BASES[cell.model](each, cell.model_size) for each in (x, POINTS))

    def fit(y):
        kind = "nonrobust" if cell.method == "delta" else cell.method.upper()
        fits = [OLS(row, basis).fit(cov_type=kind).get_prediction(at_points) for row in y]
        return (
            np.array([each.predicted_mean for each in fits]),
            np.array([each.var_pred_mean for each in fits]),
            cell.n - cell.model_size,
        )

    return fit


def script(fitter, cells, seed, reps):
    """Cell by cell: sums of IMSE, estimated variance and coverage, and their per-point parts."""
    np.empty(30_000_000, np.uint8)  # makes glibc keep freed arrays, as simstudy does for itself
    rng, totals = np.random.default_rng(seed), []
    for cell in cells:
        x = (np.arange(cell.n) + 0.5) / cell.n * END
        fit, signal, sums = fitter(cell, x, rng), truth(x), np.zeros((4, len(POINTS)))
        size = int(np.clip(2**17 // cell.n // (4 if cell.design == "random" else 1), 1, 512))
        for first in range(0, reps, size):
            noise = 0.2 * NOISES[cell.noise](rng, (min(size, reps - first), cell.n))
            if cell.design == "random":
                x = rng.random(noise.shape) * END
                prediction, variance, df = redrawn(cell, x, truth(x) + noise, rng)
            else:
                prediction, variance, df = fit(signal + noise)
            error = prediction - truth(POINTS)
            squared = error**2
            sums += [
                each.sum(axis=0) for each in (squared, variance, squared <= stdtrit(df, 0.975) ** 2 * variance, error)
            ]
        totals.append(sums.mean(axis=1)[:3])
    return np.array(totals)


def case(name, sizes=(11,), target=None, statsmodels=False, checked=2000, **settings):
    cells = [Cell(model_size=size, **settings) for size in sizes]
    study = ss.regression_study(sigma=0.2, points=200, grid={"model_size": sizes}, **settings)
    fitters = {"NumPy": fixed_design} | ({"statsmodels": with_statsmodels} if statsmodels else {})

    def ours(reps):
        return ss.run(study, reps, progress=False).summary()

    def check():
        table, names, worst = ours(checked), ["imse", "var_estimated", "coverage"], 0
        for fitter in fitters.values():
            theirs = script(fitter, cells, 0, checked) / checked
            errors = np.sqrt(2) * table[[f"{each}_mcse" for each in names]].to_numpy()
            worst = max(worst, np.max(np.abs(table[names].to_numpy() - theirs) / errors))
        assert worst < 4, f"{worst:.1f} MCSEs apart"
        return f"within {worst:.1f} MCSEs"

    peers = {label: partial(on_all_cores, partial(script, fitter, cells)) for label, fitter in fitters.items()}
    return Case(name, ours, peers, check, {"NumPy": target} if target else {})


def cases():
    yield case("Fourier sweep, sizes 3 to 21, n=500", range(3, 22, 2), target=3)
    yield case("Fourier, one cell, n=500", target=1 / 1.5, statsmodels=True)
    yield case("Legendre, 30 terms, n=20,000", [30], model="legendre", n=20_000, checked=300)
    yield case("Polynomial, 4 terms, n=20", [4], model="polynomial", n=20)
    yield case("Spline, df 30", [30], model="spline")
    yield case("Redrawn design, Fourier, 11 terms", design="random")
    yield case(
        "Redrawn design, Legendre, 25 terms, n=2,000", [25], model="legendre", design="random", n=2000, checked=300
    )
    yield case("Redrawn design, spline", [30], model="spline", design="random", checked=40)
    for noise in list(NOISES)[1:]:
        yield case(f"Noise: {noise}", noise=noise)
    yield case("Method: hc0", method="hc0")
    yield case("Method: hc3", method="hc3", statsmodels=True)
    yield case("Method: bootstrap, n=100", method="bootstrap", n=100, checked=500)
