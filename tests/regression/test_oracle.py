"""Every exact value of both papers, reproduced through the product."""

import json
import re

import numpy as np
import pytest
from scipy.optimize import brentq

import simstudy as ss
from simstudy.models.bases import Sigmoids
from simstudy.models.model import Batch, Setting, Target
from simstudy.models.network import Network
from simstudy.models.spline import Spline
from simstudy.numerics.fits import VarianceRule
from simstudy.regression.designs import Grid
from simstudy.regression.truths import Magic

POINTS = [-0.6, -0.3, 0, 0.05, 0.3, 0.6]
DOMAIN = np.array([[-0.6, 0.6]])
X = Grid()(200, DOMAIN)
EQ26 = "t1*sigmoid(t2*x+t3) + t4*sigmoid(t5*x+t6) + t7", [-0.11, -25, 0.1, -0.065, -7, -0.2, 0.09]
EQ27 = (
    "t1*sigmoid(t2*(x+1) + t3*(2-x) + 5*t4) + t5*sigmoid(t6*x+t7) + t8",
    [-0.11, -15, 10, -0.98, -0.065, -7, -0.2, 0.09],
)


def malmstrom(**settings):
    settings = {"truth": "magic", "design": "grid", "n": 200, "sigma": 1, "method": {"scale": "known"}} | settings
    return ss.run(ss.regression_study(**settings), reps=2, n_jobs=1)


def leverages(**model):
    return {
        "mean_h_validation": malmstrom(points=200, **model).summary()["var_estimated"][0],
        "mean_h_design": malmstrom(points="design", **model).summary()["var_estimated"][0],
        "h_at_points": malmstrom(points=POINTS, **model).pointwise()["var_estimated"],
    }


def magic(c):
    truth = Magic(C=float(c))
    whole = malmstrom(truth=truth, model="sigmoids").pointwise()
    at_points = malmstrom(truth=truth, model="sigmoids", points=POINTS).pointwise()["true_value"]
    yield {"rms": np.sqrt(whole["true_value"] ** 2 @ whole["weight"]), "f_at_points": at_points}


def pseudo_true(c):
    truth, model = Magic(C=float(c)), Network(size=2)
    nodes = model.quadrature(lambda x: truth(x[:, 0]), DOMAIN)
    theta = model.best_fit(Target(DOMAIN, nodes.x, truth(nodes.x[:, 0]), nodes.weights))[0]
    units, constant = [], theta[6]
    for (slope, bias), weight in zip(theta[:4].reshape(2, 2), theta[4:6], strict=True):
        sign = -np.sign(slope)  # w s(u) = w - w s(-u)
        constant += weight if sign < 0 else 0
        units.append([sign * weight, sign * slope, sign * bias])
    distance = malmstrom(truth=truth, model="mlp", model_size=2).summary()["L"][0]
    yield {"rms_error": np.sqrt(distance), "theta": [*np.ravel(sorted(units, key=lambda unit: unit[1])), constant]}


def linear_bias(c, j):
    truth, model = Magic(C=float(c)), Sigmoids(size=3 + int(j))
    y = truth(X[:, 0])
    fitter = model.bind(Setting(Target(DOMAIN, X, y, np.ones(200)), 200, X, X, VarianceRule()))
    errors = malmstrom(truth=truth, model=model, sigma=0, grid={"points": [200, "design"]}).summary()["imse"]
    yield {"mse_validation": errors[0], "mse_design": errors[1], "beta": fitter(Batch(y[None])).theta[0]}


def theorem_2_linear(j):
    model = Sigmoids(size=3 + int(j))
    yield leverages(model=model) | {"cond_design": np.linalg.cond(model.basis(X, DOMAIN))}


def equality_points():
    def residual(x):  # of the added function on the three before it
        truth = {"name": "formula", "expr": "sigmoid(x + 1)"}
        return malmstrom(truth=truth, domain=DOMAIN, model="sigmoids", sigma=0, points=list(x)).pointwise()["bias"]

    grid = np.linspace(-0.6, 0.6, 101)
    changes = np.flatnonzero(np.diff(np.sign(residual(grid))))
    roots = [brentq(lambda x: residual([x])[0], grid[i], grid[i + 1], xtol=1e-13) for i in changes]
    h = malmstrom(model="sigmoids", points=roots, grid={"model_size": [3, 4]}).pointwise()["var_estimated"].to_numpy()
    yield {"roots": roots, "h1_over_h0": h[len(roots) :] / h[: len(roots)]}


def theorem_1_polynomial():
    yield leverages(model="polynomial", model_size=3)
    yield leverages(model={"name": "basis", "terms": [1, "x", "x+1", "x^2"]})


def theorem_2_polynomial():
    yield leverages(model="polynomial", model_size=4)


def theorem_1_network():
    for expr, theta in (EQ26, EQ27):
        start = {f"t{j + 1}": value for j, value in enumerate(theta)}
        yield leverages(model={"name": "formula", "expr": expr, "start": start, "max_iter": 0})


def zhu(model, design, size):
    settings = {"model": model, "design": design.replace("endpoint", "grid"), "model_size": int(size), "n": 500}
    table = ss.run(ss.regression_study(**settings, method={"scale": "known"}, grid={"sigma": [0, 0.2, 1]}), 2).summary()
    values = {"bias2": table["bias2"][0], "variance_factor": 500 * table["var_estimated"][2]}
    yield values | {"L": table["L"][0], "imse": table["imse_exact"]}


def shrinkage():
    study = ss.regression_study(model={"penalty": 500}, model_size=101, n=500, sigma=1)
    plain = ss.regression_study(model_size=101, n=500, sigma=1)
    yield {
        "imse": ss.run(study, 2).summary()["imse_exact"][0],
        "claimed_bound": ss.run(plain, 2).summary()["imse_theory"][0],
    }


def spline(df):
    model, domain = Spline(size=int(df)), np.array([[0, 2 * np.pi]])
    settings = {"design": "grid", "n": 500, "sigma": 1, "points": "design", "method": {"scale": "known"}}
    trace = 500 * ss.run(ss.regression_study(model=model, **settings), 2).summary()["var_estimated"][0]
    smoothing = model.smoothing(model.basis(Grid()(500, domain), domain), domain)
    yield next(zhu("spline", "grid", df)) | {"lambda": smoothing, "tr_SSt": trace}


REPRODUCERS = {
    r"magic_C(.+)": magic,
    r"net2_pseudotrue_C(.+)": pseudo_true,
    r"linear_bias_C(.+)_j(\d)": linear_bias,
    r"thm2_linear_j(\d)": theorem_2_linear,
    r"thm2_equality_points": equality_points,
    r"thm1_polynomial": theorem_1_polynomial,
    r"thm2_polynomial": theorem_2_polynomial,
    r"thm1_net": theorem_1_network,
    r"zhu_(fourier|legendre)_(\w+)_q(\d+)": zhu,
    r"zhu_shrinkage_counterexample": shrinkage,
    r"zhu_spline_df(\d+)": spline,
}


@pytest.fixture(scope="module")
def entries(shared):
    return json.loads((shared / "oracle.json").read_text())["entries"]


def test_no_entry_is_left_out(entries):
    assert [
        each["id"] for each in entries if not any(re.fullmatch(pattern, each["id"]) for pattern in REPRODUCERS)
    ] == []


@pytest.mark.parametrize("pattern", REPRODUCERS)
def test_against_oracle(entries, pattern):
    matches = [(entry, match) for entry in entries if (match := re.fullmatch(pattern, entry["id"]))]
    assert matches
    for entry, match in matches:
        for found in REPRODUCERS[pattern](*match.groups()):
            for name, expected in entry["values"].items():
                tolerances = {"rtol": float(entry["rtol"]), "atol": float(entry["atol"])}
                np.testing.assert_allclose(
                    found[name], np.array(expected, float), **tolerances, err_msg=f"{entry['id']} {name}"
                )
