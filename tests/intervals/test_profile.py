"""Profile limits against constrained refits by scipy, closed forms and published values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import brentq, least_squares

import simstudy as ss
from simstudy.engine.streams import Scope
from simstudy.intervals.method import Problem
from simstudy.intervals.profile import Profile
from simstudy.models.bases import Polynomial
from simstudy.models.formula import Formula
from simstudy.models.function import Function
from simstudy.models.mean_function import mean_function
from simstudy.models.model import Batch, Setting, Target
from simstudy.models.network import Network
from simstudy.models.targets import Parameters, derived, for_replicates

CURVES = {
    "decay": ("a*exp(-k*x)", {"a": 2, "k": 1.5}, np.linspace(0, 3, 10)),
    "menten": ("V*x/(K+x)", {"V": 200, "K": 0.3}, np.linspace(0.02, 1.1, 10)),
    "emax": ("E+M*x/(D+x)", {"E": 1, "M": 2, "D": 20}, np.repeat([0, 5, 25, 50, 100.0], 3)),
    "logistic": ("A+(B-A)/(1+exp((M-x)/S))", {"A": 0.1, "B": 2.4, "M": 1.5, "S": 1}, np.linspace(-4, 7, 16)),
    "bod": ("A*(1-exp(-k*x))", {"A": 19, "k": 0.53}, np.array([1, 2, 3, 4, 5, 7.0])),
}


def simulated(name, sigma, reps, **options):
    """The model, the same curve in NumPy, x, and y (reps, n)."""
    expr, start, x = CURVES[name]
    curve = eval(f"lambda x, {', '.join(start)}: {expr}", {"exp": np.exp})
    y = curve(x, **start) + sigma * np.random.default_rng(0).standard_normal((reps, len(x)))
    return Formula(expr=expr, start=start, **options), curve, x, y


def profiled(model, x, y, *, points=None, derive=None, weights=None, method=None, sigma=1.0, batch=None, **asked):
    """The fits, and the limits (2, B, k) of the targets and at the points."""
    x, y, method = np.reshape(x, (len(x), -1)), np.atleast_2d(y), method or Profile()
    domain, points = np.c_[x.min(axis=0), x.max(axis=0)], x[-1:] if points is None else np.c_[points]
    roots = None if weights is None else np.sqrt(weights)
    setting = Setting(Target(domain, x, y[0], np.ones(len(x))), len(x), x, points, method.rule(sigma), roots)
    shape, fitter = mean_function(model, domain, len(x)), model.bind(setting)
    targets = for_replicates([Parameters(shape), *derived(derive, shape, fitter(Batch(y[:1], detail=True))).values()])
    problem, batch = Problem(shape.model, setting, fitter, targets, **asked), Batch(y, **batch or {})
    fits = method.fit(problem, batch)
    answer = method.intervals(problem, batch, fits)
    assert answer.failure is None
    return fits, np.array(answer.of_targets.lower_and_upper), np.array(answer.at_points.lower_and_upper)


def profile_along(residuals, start, path):
    """The least Σ residuals(free, ψ)² for each ψ in turn."""
    sums = []
    for value in path:
        with np.errstate(all="ignore"):
            refit = least_squares(residuals, start, args=(value,), method="lm", xtol=1e-14, ftol=1e-14, x_scale="jac")
        start = refit.x
        sums.append(2 * refit.cost)
    return np.array(sums)


def heights(sums, fits, row=0):
    """0 at the estimate and 1 at a 95% limit."""
    return (sums / fits.rss[row] - 1) * fits.df[row] / stats.t.ppf(0.975, fits.df[row]) ** 2


@pytest.mark.parametrize(
    ("name", "sigma"),
    [
        *[("decay", 0.05), ("decay", 0.4), ("menten", 5), ("menten", 30), ("emax", 0.05), ("emax", 0.4)],
        *[("logistic", 0.05), ("logistic", 0.15), ("bod", 0.3), ("bod", 1.5)],
    ],
)
def test_a_parameters_limit_is_the_first_crossing(name, sigma):
    model, curve, x, y = simulated(name, sigma, 4)
    fits, limits, _ = profiled(model, x, y)
    for (_, row, j), limit in np.ndenumerate(limits):
        theta = fits.theta[row]
        far = theta[j] + np.sign(limit) * abs(theta[j]) * np.geomspace(0.1, 100, 8)
        path = np.linspace(theta[j], limit, 6)[1:] if np.isfinite(limit) else far
        sums = profile_along(
            lambda free, value, j=j, row=row: curve(x, *np.insert(free, j, value)) - y[row], np.delete(theta, j), path
        )
        found = heights(sums, fits, row)
        assert (found[:-1] < 1).all()
        assert found[-1] == pytest.approx(1, abs=1e-6) if np.isfinite(limit) else found[-1] < 1


def test_a_side_is_open_just_when_the_limiting_straight_line_fits():
    model, _, x, y = simulated("menten", 30, 300)
    fits, limits, _ = profiled(model, x, y)
    line = np.sum(y**2, axis=1) - (y @ x) ** 2 / (x @ x)
    is_open = heights(line, fits, slice(None)) < 1
    assert 20 < is_open.sum() < 280
    assert_array_equal(limits[1] == np.inf, np.c_[is_open, is_open])
    assert np.isfinite(limits[0]).all()


@pytest.mark.parametrize("is_prediction", [False, True])
def test_limits_at_points_satisfy_their_equation(is_prediction):
    model, curve, x, y = simulated("decay", 0.3, 3)
    points = np.linspace(0, 2, 100)
    fits, _, limits = profiled(model, x, y, points=points, is_prediction=is_prediction)
    for (_, row, j), limit in np.ndenumerate(limits[..., ::23]):

        def residuals(free, value, at=points[23 * j], row=row):
            if is_prediction:
                return curve(np.r_[x, at], *free) - np.r_[y[row], value]
            return value * np.exp(-free[0] * (x - at)) - y[row]

        path = np.linspace(fits.prediction[row, 23 * j], limit, 4)[1:]
        sums = profile_along(residuals, fits.theta[row, 0 if is_prediction else 1 :], path)
        assert heights(sums[-1], fits, row) == pytest.approx(1, abs=1e-6)


def test_a_points_limits_do_not_depend_on_its_neighbours():
    model, _, x, y = simulated("menten", 50, 20)
    points = np.linspace(0.02, 1.1, 100)
    alone = [profiled(model, x, y, points=[each])[2] for each in points[3::10]]
    assert_allclose(profiled(model, x, y, points=points)[2][..., 3::10], np.concatenate(alone, axis=2), atol=1e-4)


def test_limits_follow_a_monotone_function_even_to_its_asymptote():
    model, _, x, y = simulated("menten", 30, 30, bounds={"K": [0, None]})
    _, limits, _ = profiled(model, x, y, derive={"share": "K/(1+K)", "same": lambda K: K / (1 + K)})
    assert np.isinf(limits[1, :, 1]).any()
    with np.errstate(divide="ignore"):
        expected = 1 / (1 + 1 / limits[..., 1])
    assert_allclose(limits[..., 2], expected, atol=1e-6)
    assert_allclose(limits[..., 3], expected, atol=1e-5)


DOSES = np.array([0.1, 0.3, 1, 3, 10, 30, 100] * 2)
SATURATING = {
    "log": {"expr": "top*x/(exp(l)+x)", "start": {"top": 100, "l": 4}},
    "bounded": {"expr": "top*x/(e+x)", "start": {"top": 100, "e": 100}, "bounds": {"e": [0, None]}},
    "free": {"expr": "top*x/(e+x)", "start": {"top": 100, "e": 100}},
}


def barely_saturating(seed, e=150):
    return 100 * DOSES / (e + DOSES) + 10 * np.random.default_rng(seed).normal(size=14)


def exact_limits(form, y, rss, df, estimate, at, is_prediction=False):
    """For each e the curve is linear in top. The limits end the run of those intervals that holds the estimate."""
    e = np.geomspace(1e-7, 1e11, 20001)
    if form == "free":  # with more values beside the poles
        near = np.r_[np.geomspace(1e-7, 0.01, 500), np.linspace(0.01, 0.49, 3000)]
        e = np.r_[e, -1.0001 * e, -np.outer(np.r_[DOSES[:7], at], np.r_[1 - near, 1 + near]).ravel()]
    limits = estimate, estimate
    for _ in range(2):  # the second time on a fine grid about each limit
        basis = DOSES / (e[:, None] + DOSES)
        square, there = np.sum(basis**2, axis=1), at / (e + at)
        top = basis @ y / square
        room = rss * (1 + stats.t.ppf(0.975, df) ** 2 / df) - y @ y + top**2 * square
        e, centre = e[room > 0], (top * there)[room > 0]
        half, last = np.sqrt((room * (there**2 / square + is_prediction))[room > 0]), None
        lower, upper = centre - half, centre + half
        while limits != last:
            joined = (lower <= limits[1] + 1e-3) & (upper >= limits[0] - 1e-3)
            limits, last = (lower[joined].min(), upper[joined].max()), limits
        e = np.outer(e[np.isin(lower, limits) | np.isin(upper, limits)], 1 + np.linspace(-1e-3, 1e-3, 401)).ravel()
    return limits


@pytest.mark.parametrize("is_prediction", [False, True])
@pytest.mark.parametrize("form", SATURATING)
def test_limits_reach_past_a_plateau_at_infinity(form, is_prediction):
    model, y = Formula(**SATURATING[form]), np.array([barely_saturating(seed) for seed in range(40)])
    asked = {"points": [5.0, 60.0], "is_prediction": is_prediction}
    fits, _, limits = profiled(model, DOSES, y, **asked)
    for (row, j), estimate in np.ndenumerate(fits.prediction):
        expected = exact_limits(form, y[row], fits.rss[row], fits.df[row], estimate, asked["points"][j], is_prediction)
        assert_allclose(limits[:, row, j], expected, atol=2e-3, err_msg=f"seed {row}")
    assert_array_equal(profiled(model, DOSES, y, batch={"rows": slice(12, 18)}, **asked)[2], limits[:, 12:18])


@pytest.mark.parametrize(("form", "seed", "e"), [("bounded", 5, 300), ("log", 5, 300), ("free", 12, 150)])
def test_a_fit_that_ran_away_has_the_exact_limits(form, seed, e):
    y, model = barely_saturating(seed, e), SATURATING[form]
    fit = ss.fit(
        f"y ~ {model['expr']}", {"x": DOSES, "y": y}, model["start"], bounds=model.get("bounds"), method="profile"
    )
    row = fit.predict([5]).iloc[0]
    assert_allclose([row.lower, row.upper], exact_limits(form, y, fit.rss, fit.df, row.estimate, 5), atol=2e-3)


@pytest.mark.parametrize("form", SATURATING)
def test_a_study_whose_fits_run_away_has_the_exact_limits(form):
    model = SATURATING[form]
    data, derive = (
        {"x": DOSES, "y": barely_saturating(6)},
        {"low": model["expr"].replace("*x", "*5").replace("+x", "+5")},
    )
    fit = ss.fit(f"y ~ {model['expr']}", data, model["start"], bounds=model.get("bounds"), method="profile")
    study = fit.study(derive=derive, points=1)
    rows, (x, y) = ss.run(study, reps=20, n_jobs=1, progress=False).replicates(), _first_batch(study)
    y = y[:, np.r_[0:14:2, 1:14:2]]  # a study sorts its design
    assert_array_equal(x, np.sort(DOSES))
    assert (rows["estimate[top]"] > 1e6).any()
    dfs = profiled(Formula(**model | {"start": fit.params["estimate"].to_dict()}), DOSES, y[:20])[0].df
    for (_, row), each, df in zip(rows.iterrows(), y[:20], dfs, strict=True):
        expected = exact_limits(form, each, row["rss"], df, row["estimate[low]"], 5)
        assert_allclose([row["lower[low]"], row["upper[low]"]], expected, atol=2e-3)


def test_a_square_that_can_vanish_has_a_limit_of_zero():
    model, _, x, y = simulated("decay", 0.3, 10)
    limits = profiled(model, x, y, derive="(k - 1.5)**2")[1]
    can_vanish = (limits[0, :, 1] < 1.5) & (limits[1, :, 1] > 1.5)
    assert can_vanish.any()
    assert_array_equal(limits[0, :, 2] == 0, can_vanish)


def test_a_limit_stops_at_a_bound():
    model, _, x, y = simulated("decay", 0.3, 20)
    free = profiled(model, x, y)
    fits, limits, _ = profiled(replace(model, bounds={"k": [1.2, 2.5]}), x, y, derive="(k - 1.2)**2")
    inside = (free[0].theta[:, 1] > 1.2) & (free[0].theta[:, 1] < 2.5)
    assert (fits.theta[:, 1] == 1.2).any()
    assert_allclose(limits[:, inside, 1], free[1][:, inside, 1].clip(1.2, 2.5), rtol=1e-6)
    assert_allclose(limits[..., 2], (limits[..., 1] - 1.2) ** 2, atol=1e-6)


@pytest.mark.parametrize("is_prediction", [False, True])
@pytest.mark.parametrize("bounds", [None, {"a": [-1e3, 1e3]}])
def test_a_straight_line_has_the_t_interval(bounds, is_prediction):
    x = np.arange(8.0)
    y = 1 + x + np.random.default_rng(0).standard_normal(8)
    model, line = Formula(expr="a + b*x", start={"a": 0, "b": 0}, bounds=bounds), stats.linregress(x, y)
    fits, limits, at_zero = profiled(model, x, y, points=[0.0], is_prediction=is_prediction, level=0.9)
    se = np.array(
        [line.intercept_stderr, line.stderr, np.sqrt(line.intercept_stderr**2 + is_prediction * fits.rss[0] / 6)]
    )
    expected = stats.t.interval(0.9, 6, [line.intercept, line.slope, line.intercept], se)
    assert_allclose(np.hstack([limits[:, 0], at_zero[:, 0]]), expected, rtol=1e-7)


def test_a_ratio_in_a_linear_model_has_fiellers_interval():
    x = np.linspace(1, 5, 9)
    y = 2 + x + np.random.default_rng(0).standard_normal(9)
    (slope, intercept), covariance = np.polyfit(x, y, 1, cov=True)
    form = np.outer([slope, intercept], [slope, intercept]) - stats.t.ppf(0.975, 7) ** 2 * covariance
    limits = profiled(Polynomial(size=2), x, y, derive="b0/b1")[1]
    assert_allclose(limits[:, 0, 2], np.sort(np.roots([form[0, 0], -2 * form[0, 1], form[1, 1]])), rtol=1e-6)


def test_a_known_scale_sets_the_rise():
    model, curve, x, y = simulated("decay", 0.2, 1)
    fits, limits, _ = profiled(model, x, y, method=Profile(scale="known"), sigma=0.2)
    sums = profile_along(lambda free, k: curve(x, free[0], k) - y[0], [2.0], limits[:, 0, 1])
    assert_allclose(sums - fits.rss, stats.chi2.ppf(0.95, 1) * 0.04, rtol=1e-6)


def test_each_row_has_its_own_design_and_weights_whatever_rows_are_asked_for():
    model, curve, x, _ = simulated("decay", 0.3, 1)
    rng = np.random.default_rng(1)
    designs, weights = rng.uniform(0, 2, (6, 10)), rng.uniform(1, 2, (6, 10)) * (np.arange(10) > 0)
    y, batch = curve(designs, 2, 1.5) + 0.2 * rng.standard_normal((6, 10)), {"x": designs[..., None]}
    batch["root_weights"] = np.sqrt(weights)
    limits = profiled(model, x, y, batch=batch)[1]
    assert_array_equal(profiled(model, x, y, batch=batch | {"rows": slice(3, 5)})[1], limits[:, 3:5])
    assert_allclose(profiled(model, designs[4, 1:], y[4, 1:], weights=weights[4, 1:])[1][:, 0], limits[:, 4], rtol=1e-6)


def test_an_untraced_function_has_the_formulas_limits():
    model, _, x, y = simulated("decay", 0.4, 5)

    def decay(x, a, k):
        return np.array([float(a) * np.exp(-float(k) * each) for each in x])

    function = Function(function=decay, names=("a", "k"), start=model.start).on(x[:, None])
    assert not function.is_rowwise
    for ours, theirs in zip(profiled(function, np.c_[x, np.arange(10)], y)[1:], profiled(model, x, y)[1:], strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-8)


def test_a_network_of_one_node_has_the_logistic_curves_limits():
    model, _, x, y = simulated("logistic", 0.1, 4)
    assert_allclose(profiled(Network(size=1), x, y, points=x)[2], profiled(model, x, y, points=x)[2], atol=1e-6)


def test_bod_matches_rs_profile(shared):
    data = pd.read_csv(shared / "real" / "bod.csv")
    model = Formula(expr="A*(1-exp(-exp(lrc)*x))", start={"A": 20, "lrc": -0.6})
    for row in pd.read_csv(shared / "published" / "bod_profile.csv").query("tau != 0").itertuples():
        limits = profiled(model, data["Time"].values, data["demand"].values, level=1 - 2 * stats.t.sf(abs(row.tau), 4))
        found = limits[1][int(row.tau > 0), 0, int(row.profiled == "lrc")]
        assert found == pytest.approx(getattr(row, row.profiled), rel=1e-4, abs=1e-4)


def test_dnase_matches_rs_weighted_confint(shared):
    """R interpolates its profile, which costs it the last digit."""
    data = pd.read_csv(shared / "real" / "dnase.csv").query("Run == 1")
    model = Formula(expr="Asym/(1+exp((xmid-log(x))/scal))", start={"Asym": 3, "xmid": 0, "scal": 1})
    limits = profiled(model, data["conc"].values, data["density"].values, weights=np.repeat(np.arange(8, 0, -1), 2))[1]
    assert_allclose(limits[:, 0], [[2.14936, 1.28535, 0.97526], [2.5724, 1.6966, 1.1068]], atol=1e-4)


def test_a_study_stores_the_limits_of_a_one_parameter_model():
    settings = {"truth": {"name": "formula", "expr": "exp(-2*x)"}, "n": 10, "sigma": 0.1, "points": 5}
    model = {"name": "formula", "expr": "exp(-k*x)", "start": {"k": 2}}
    study = ss.regression_study(model=model, method="profile", **settings)
    row, (x, y) = ss.run(study, reps=2, progress=False).replicates().iloc[0], _first_batch(study)
    goal = row["rss"] * (1 + stats.t.ppf(0.975, 9) ** 2 / 9)
    upper = brentq(lambda k: np.sum((y[0] - np.exp(-k * x)) ** 2) - goal, row["estimate[k]"], 20)
    assert row["upper[k]"] == pytest.approx(upper, rel=1e-7)


def _first_batch(study):
    recipe = study.cells[0].recipe
    scope = Scope(0, recipe.workload.stream)
    data = recipe.draw(recipe.prepare(), scope.rng("data"), scope)
    return data.x[:, 0], data.y


@pytest.mark.parametrize(
    "model",
    [
        "spline",
        {"name": "legendre", "penalty": 1},
        {"name": "legendre", "select": "aic"},
        {"name": "mlp", "max_iter": 0},
    ],
)
def test_a_fit_that_is_no_least_squares_is_refused(model):
    with pytest.raises(ss.InputError, match="minimises the sum of squares"):
        ss.regression_study(model=model, method="profile")


def test_a_target_whose_profile_is_lost_leaves_the_others_whole():
    truth, derive = {"name": "formula", "expr": "1 + 0.1*x"}, {"rises": "b1 > 0"}
    study = ss.regression_study(truth=truth, model="linear", n=20, points=3, derive=derive, method="profile")
    results = ss.run(study, reps=100, n_jobs=1)
    failed = results.parameters().set_index("target")["n_failed"]
    assert failed["b1"] == 0 < failed["rises"]
    assert "limit of rises" in results.warnings()["reason"][0]
