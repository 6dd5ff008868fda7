"""Fits against certified and published numbers."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import simstudy as ss

LINEAR = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]


def digits(found, certified):
    return -np.log10(np.max(np.abs(np.asarray(found) / certified - 1)) + 1e-17)


def fit_nist(problem, start):
    data = {name: problem[name] for name in [*problem["predictors"], "y"]}
    left = "log(y)" if problem["response_transform"] else "y"
    start = start and dict(zip(problem["parameters"], problem[start], strict=True))
    return ss.fit(f"{left} ~ {problem['formula']}", data, start)


def test_nist_nonlinear_from_both_starts(nist):
    right_errors = 0
    for name, problem in nist.items():
        for start in ("start1", "start2"):
            fit = fit_nist(problem, start)
            assert digits(fit.params["estimate"], problem["certified_values"]) >= 6, (name, start)
            assert fit.converged and not fit.warnings and not fit.notes, (name, start)
            right_errors += digits(fit.params["se"], problem["certified_sds"]) >= 4
    assert right_errors >= 52


def test_nist_nonlinear_with_no_start(nist):
    fits = {name: fit_nist(problem, None) for name, problem in nist.items()}
    missed = [name for name, fit in fits.items() if fit.rss > nist[name]["certified_rss"] * (1 + 1e-6) + 1e-22]
    assert missed == []
    assert all("search" in fit.notes[0] for fit in fits.values())


@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear(shared, name):
    lines = (shared / "nist" / "linear" / f"{name}.dat").read_text().splitlines()
    certified = np.array([line.split()[1:] for line in lines[:60] if re.match(r"\s*B\d+\s+\S+\s+\S+\s*$", line)], float)
    rows = np.array([line.split() for line in lines[60:] if line.strip()], float)
    inputs = [f"x{j}" for j in range(1, rows.shape[1])]
    data, p = pd.DataFrame(rows, columns=["y", *inputs]), len(certified)
    terms = inputs if p == 1 else ["1", *inputs] if name == "Longley" else [f"x1^{j}" for j in range(p)]
    formula = "y ~ " + " + ".join(f"b{j}*{term}" for j, term in enumerate(terms))
    fits = [ss.fit(formula, data), ss.fit({"name": "basis", "terms": terms}, data, x=inputs)]
    fits += [ss.fit("polynomial", data, x=inputs, model_size=p)] if p > 1 else []
    for fit in fits:
        assert fit.rank == p and fit.converged
        assert digits(fit.params["estimate"], certified[:, 0]) >= (5 if name == "Wampler5" else 6), fit.title
        if certified[0, 1]:
            assert digits(fit.params["se"], certified[:, 1]) >= 6, fit.title


@pytest.mark.parametrize("with_start", [True, False])
@pytest.mark.parametrize(
    ("file", "formula", "where", "start", "estimates", "errors", "sigma", "point"),
    [
        (
            *("puromycin", "rate ~ Vm*conc/(K+conc)", "state == 'treated'", {"Vm": 200, "K": 0.05}),
            *([212.68374, 0.06412128], [6.947155, 0.0082809], 10.933658, (0.4, 183.30014, 4.072038)),
        ),
        (
            *("bod", "demand ~ A*(1-exp(-exp(lrc)*Time))", None, {"A": 20, "lrc": -1.05}),
            *([19.142575, -0.632821], [2.495917, 0.382386], 2.549033, (4, 16.854870, 1.147790)),
        ),
        (
            *("ryegrass", "rootl ~ c + (d-c)/(1+(conc/e)**b)", None, {"b": 2, "c": 0, "d": 8, "e": 3}),
            *([2.982229, 0.481410, 7.792962, 3.057955], [0.458429, 0.209506, 0.189733, 0.185829], 0.519626),
            (2, 6.185156, 0.283561),
        ),
        (
            *("nasturtium", "weight ~ t1/(1+exp(t2+t3*log(conc)))", None, {"t1": 1000, "t2": -1, "t3": 1}),
            *([897.8629, -0.614388, 1.350254], [13.71367, 0.106859, 0.108800], 55.55935, (2, 377.37288, 15.84405)),
        ),
        (
            *("cars", "dist ~ a + b*speed", None, {"a": 0, "b": 0}),
            *([-17.579095, 3.932409], [6.758440, 0.415513], 15.379587, (15, 41.407037, 2.181343)),
        ),
    ],
)
def test_real_data(shared, with_start, file, formula, where, start, estimates, errors, sigma, point):
    fit = ss.fit(formula, shared / "real" / f"{file}.csv", start if with_start else None, where=where)
    assert_allclose(fit.sigma, sigma, rtol=2e-6)
    assert_allclose(fit.predict([point[0]]).iloc[0, :2], point[1:], rtol=5e-6)
    if with_start:  # a logistic curve is the same with its ends swapped, so a search may find either
        assert_allclose(fit.params[["estimate", "se"]].T, [estimates, errors], rtol=1e-5)


def test_dnase_intervals_match_sas(shared):
    formula = "density ~ Asym/(1+exp((xmid-log(conc))/scal))"
    fit = ss.fit(formula, shared / "real" / "dnase.csv", {"Asym": 3, "xmid": 0, "scal": 1}, where="Run == 1")
    published = [
        [0.008857, 1.48029, 1.51856, 1.45376, 1.54510],
        [0.012272, 1.67025, 1.72327, 1.64754, 1.74598],
        [0.007548, 0.43872, 0.47133, 0.41047, 0.49958],
        [0.010014, 1.58988, 1.63315, 1.56474, 1.65829],
        [0.009314, 1.27678, 1.31703, 1.25081, 1.34300],
    ]
    assert fit.df == 13
    assert_allclose(fit.predict({"conc": [8, 12, 1, 10, 5.5]}).iloc[:, 1:], published, atol=1e-5)


def test_dnase_with_four_parameters(shared):
    start = {"A": 0, "B": 2, "xmid": 1, "scal": 1}
    fit = ss.fit("density ~ A+(B-A)/(1+exp((xmid-log(conc))/scal))", shared / "real/dnase.csv", start, where="Run==1")
    published = [[-0.007897, 2.377239, 1.507403, 1.062579], [0.017200, 0.109516, 0.102080, 0.056996]]
    assert_allclose(fit.params[["estimate", "se"]].T, published, atol=2e-6)


def test_groups_in_one_formula_match_their_own_fits(shared):
    formula = "rate ~ where(state == 'treated', V1*conc/(K1+conc), V2*conc/(K2+conc))"
    fit = ss.fit(formula, shared / "real" / "puromycin.csv", {"V1": 200, "K1": 0.05, "V2": 160, "K2": 0.05})
    assert_allclose(fit.params["estimate"], [212.7, 0.06412, 160.3, 0.04771], rtol=2e-4)
    assert_allclose(fit.predict({"conc": [0.4], "state": ["treated"]})["estimate"], 183.30014)
    with pytest.raises(ss.InputError, match="did you mean `treated`"):
        fit.predict({"conc": [0.4], "state": ["treatd"]})


def test_sandwich_errors_at_dose_zero(shared):
    start = {"b": 2, "c": 0, "d": 8, "e": 3}
    fit = ss.fit("rootl ~ c + (d-c)/(1+(conc/e)**b)", shared / "real" / "ryegrass.csv", start, method="hc0")
    assert_allclose(fit.params["se"], [0.440258, 0.117142, 0.154727, 0.261883], rtol=1e-5)
