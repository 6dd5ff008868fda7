"""The options of `fit`, its honesty about bad fits, and its commands."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import curve_fit, minimize_scalar

import simstudy as ss

X = np.linspace(0.2, 6, 25)
DATA = pd.DataFrame({"x": X, "y": 3 * np.exp(-0.7 * X) + 0.5 + 0.05 * np.random.default_rng(0).standard_normal(25)})
DECAY, START = "y ~ a*exp(-k*x) + c", {"a": 2, "k": 1, "c": 0}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


@pytest.fixture(scope="module")
def fit():
    return ss.fit(DECAY, DATA, START)


@pytest.mark.parametrize("model", [DECAY, decay])
@pytest.mark.parametrize("start", [START, None])
def test_against_curve_fit(model, start):
    theta, covariance = curve_fit(decay, X, DATA["y"], [2, 1, 0], sigma=1 + X, xtol=1e-14, ftol=1e-14)
    params = ss.fit(model, DATA, start, sigma="1 + x").params
    assert_allclose(params[["estimate", "se"]].T, [theta, np.sqrt(np.diag(covariance))], rtol=1e-6)


@pytest.mark.parametrize("level", [0.5, 0.99])
def test_weighted_intervals_against_statsmodels(level):
    data, new = DATA.assign(w=1 / X), pd.DataFrame({"x": [1.0, 9.0], "w": [2.0, 0.5]}, index=["near", "far"])
    theirs = sm.WLS(data["y"], np.vander(X, 3, increasing=True), data["w"]).fit()
    expected = theirs.get_prediction(np.vander(new["x"], 3, increasing=True), weights=new["w"].to_numpy())
    for model in ("y ~ b0 + b1*x + b2*x^2", "polynomial"):
        fit = ss.fit(model, data, weights="w", level=level)
        assert_allclose(fit.params[["lower", "upper"]], theirs.conf_int(1 - level))
        assert_allclose(fit.predict(new), expected.summary_frame(1 - level))
        assert_allclose(fit.predict(new["x"], weights=[2, 0.5]), expected.summary_frame(1 - level))
        assert_allclose(fit.residuals, theirs.resid)
        assert list(fit.predict(new).index) == ["near", "far"]
        assert fit.predict([1.0])["pred_lower"].isna().all()  # its weight is not known


def test_a_polynomial_in_two_inputs_reports_powers():
    data = DATA.assign(z=10 + np.cos(5 * X))
    x, z = X, data["z"]
    theirs = sm.OLS(data["y"], np.column_stack([x**0, x, z, x * x, x * z, z * z])).fit()
    fit = ss.fit("polynomial", data, x=["x", "z"], model_size=6)
    assert_allclose(fit.params[["estimate", "se"]].T, [theirs.params, theirs.bse], rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "size"),
    [("spline", 5), ("legendre", 5), ("fourier", 7), ("mlp", 1), ({"name": "legendre", "select": "bic"}, 9)],
)
def test_built_in_models_follow_the_curve(model, size):
    fit = ss.fit(model, DATA, model_size=size, domain=[0, 9] if model == "fourier" else None)
    predicted = fit.predict()
    assert_allclose(predicted["estimate"], decay(X, 3, 0.7, 0.5), atol=0.25)
    assert_allclose(np.sum((DATA["y"] - predicted["estimate"]) ** 2), fit.rss)
    assert (predicted["se"] > 0).all() and fit.title in str(fit)


def test_the_simultaneous_band_is_scheffes(fit):
    band = fit.predict([1.0, 3.0], simultaneous=True)
    assert_allclose((band["upper"] - band["estimate"]) / band["se"], np.sqrt(3 * stats.f.ppf(0.95, 3, 22)))


def test_a_derived_quantity_matches_a_reparametrised_fit(fit):
    expected = ss.fit("y ~ a*2^(-x/half) + c", DATA, {"a": 2, "half": 1, "c": 0}).params.loc["half"]

    def by_search(p):
        return minimize_scalar(lambda t: (np.exp(-p["k"] * t) - 0.5) ** 2, (0.5, 1.5), tol=1e-10).x

    derived = fit.derive({"text": "log(2)/k", "named": lambda k: np.log(2) / k, "searched": by_search})
    assert_allclose(derived, [expected] * 3, rtol=1e-5)
    with pytest.raises(ss.InputError, match="does not change"):
        fit.derive(lambda k: round(k))


def test_awkward_names_and_an_expression_on_the_left():
    data = pd.DataFrame({"dose (µg)": X, "Réponse": np.exp(DATA["y"]), "N": np.cos(X)})
    fit = ss.fit("log(réponse) ~ E*exp(-lambda*`dose (µg)`) + I + beta*N", data)
    plain = ss.fit("y ~ a*exp(-k*x) + c + d*z", DATA.assign(z=np.cos(X)), START | {"d": 0})
    assert list(fit.params.index) == ["E", "lambda", "I", "beta"]
    assert_allclose(fit.params, plain.params, rtol=1e-7)


@pytest.mark.parametrize("make", [pd.DataFrame.copy, lambda data: {name: np.array(data[name]) for name in data}])
def test_editing_the_data_afterwards_leaves_the_fit_alone(make):
    data = make(DATA.copy())
    fit = ss.fit("y ~ a + b*x", data)
    if isinstance(data, dict):
        data["x"] *= 60
    else:
        data.loc[3, "x"] = 60.0
    assert_allclose(fit.predict()["estimate"], np.polyval(np.polyfit(X, DATA["y"], 1), X))


def test_a_series_of_weights_meets_its_own_rows(file):
    """A file's rows are numbered as an editor does, from 2, and pandas numbers the same rows from 0."""
    weights = pd.Series(1 / X)
    expected = np.polyfit(X, DATA["y"], 1, w=np.sqrt(weights))
    for data, given in ((file, weights), (file, weights.set_axis(range(2, 27))[::-1]), (DATA, weights[::-1])):
        assert_allclose(ss.fit("y ~ b*x + a", data, weights=given).params["estimate"], expected)
    nested = DATA.set_index([X, -X])
    assert_allclose(ss.fit("y ~ b*x + a", nested, weights=weights).params["estimate"], expected)


def test_a_column_called_pi_goes_in_backticks():
    fit = ss.fit("y ~ b*`pi` + a", DATA.rename(columns={"x": "pi"}))
    assert_allclose(fit.params["estimate"], np.polyfit(X, DATA["y"], 1))


def test_new_points_of_the_wrong_shape_are_refused(fit):
    for new in ([[1, 2]], np.ones((2, 2, 2))):
        with pytest.raises(ss.InputError, match="must be a table with the columns x"):
            fit.predict(new)


def test_a_constant_is_the_mean():
    assert_allclose(ss.fit("y ~ mu", DATA).params.iloc[0, :2], [DATA["y"].mean(), DATA["y"].sem()])


@pytest.mark.parametrize("model", [DECAY, decay])
def test_a_bound_is_reported(model):
    fit = ss.fit(model, DATA, START, bounds={"c": (None, 0.25)})
    held = ss.fit("y ~ a*exp(-k*x) + 0.25", DATA, {"a": 2, "k": 1})
    assert_allclose(fit.params["estimate"], [*held.params["estimate"], 0.25], rtol=1e-6)
    assert fit.converged and fit.on_bounds == ["c"] and np.isnan(fit.params["se"]["c"]) and "bound of c" in str(fit)


@pytest.mark.parametrize("model", [DECAY, decay])
def test_a_fit_that_stops_early_has_no_intervals(model, caplog):
    fit = ss.fit(model, DATA, {"a": 9, "k": 5, "c": 0}, max_iter=2)
    assert not fit.converged and "did not converge" in str(fit)
    assert fit.params["se"].isna().all() and fit.predict([1])["upper"].isna().all()
    with pytest.raises(ss.InputError, match="did not converge"):
        fit.audit()


@pytest.mark.parametrize("model", [DECAY, decay])
@pytest.mark.parametrize("start", [{"a": 1, "k": -500, "c": 0}, {"a": 1, "k": 1e4, "c": 0}])
def test_a_start_that_fails_gives_way_to_a_search(model, start, fit):
    rescued = ss.fit(model, DATA, start)
    assert_allclose(rescued.params, fit.params, rtol=1e-6)
    assert "found by a search" in str(rescued)


def test_a_search_prefers_the_positive_of_two_equal_fits():
    y = 2 * np.tanh(0.5 * X) + DATA["y"] - decay(X, 3, 0.7, 0.5)
    for formula in ("y ~ a*tanh(b*x)", "y ~ a*sin(c*arctan(b*x))", "y ~ a*x/sqrt(b^2 + x^2)"):
        assert (ss.fit(formula, {"x": X, "y": y}).params["estimate"] > 0).all()


@pytest.mark.parametrize("model", ["y ~ V*x/(K + x)", lambda x, V, K: V * x / (K + x)])
def test_a_fit_that_runs_off_to_infinity_is_not_passed_as_good(model):
    fit = ss.fit(model, {"x": X, "y": X**1.3}, {"V": 1, "K": 1}, bounds={"K": (0, None)})
    assert fit.warnings and not np.isfinite(fit.params["se"]).any()


def test_no_degrees_of_freedom():
    fit = ss.fit("y ~ a + b*x", DATA.head(2))
    assert fit.df == 0 and fit.params["se"].isna().all() and "No degrees of freedom" in str(fit)


def test_many_rows_against_curve_fit():
    x = np.linspace(0, 6, 60_000)
    y = decay(x, 3, 0.7, 0.5) + np.random.default_rng(1).standard_normal(len(x))
    theta, covariance = curve_fit(decay, x, y, [2, 1, 0], xtol=1e-14, ftol=1e-14)
    params = ss.fit(DECAY, {"x": x, "y": y}, START).params
    assert_allclose(params[["estimate", "se"]].T, [theta, np.sqrt(np.diag(covariance))], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ a*dosis", {"start": {"a": 1}}, "neither a column nor in the start.*did you mean `dose`"),
        ("y ~ a*dosis", {}, "No name on the right"),
        ("y ~ a*x + k", {}, "parameter or the column `K`"),
        ("why ~ a*x", {}, "Unknown column `why`"),
        ("y = a*x", {}, "response ~ expression"),
        ("y ~ x + dose", {}, "write the parameters in"),
        ("y ~ a*x*9**9**9", {}, "not a finite number"),
        ("y ~ a" + "+x" * 3000, {}, "at most 5,000 characters"),
        ("y ~ a*" + "exp(" * 180 + "x" + ")" * 180, {}, "nested deeper"),
        ("y ~ a*x.__class__", {}, "not arithmetic"),
        ("y ~ a*body mass", {}, "backticks"),
        ("log(y - 1) ~ a*x", {}, "not finite in row 10"),
        ("y ~ a*log(x - 1)", {}, "not finite in row 0"),
        ("y ~ a*group", {}, "Row 0 has `u` in the column `group`"),
        ("y ~ a*K + b*x*(K == '1')", {}, "compared with text and also used as a number"),
        ("y ~ a*x + b*pi", {}, "the number or the column"),
        ("y ~ a*x", {"start": {"a": 1, "b": 2}}, "Unknown parameter `b`"),
        ("y ~ a*x", {"start": [1]}, "must map"),
        ("y ~ a*x", {"start": {"a": 1}, "bounds": {"a": (2, 3)}}, "outside its bounds"),
        ("y ~ a*x", {"where": "x > 99"}, "No row has"),
        ("y ~ a*x", {"where": "x"}, "must be a condition"),
        ("y ~ a*x", {"where": "group == 'w'"}, "choose from u"),
        ("y ~ a*x", {"weights": "x - 1"}, "at least 0"),
        ("y ~ a*x", {"weights": [1, 2]}, "25 numbers"),
        ("y ~ a*x", {"sigma": 0}, "must be positive"),
        ("y ~ a*x", {"sigma": 1, "weights": 1}, "only one"),
        ("y ~ a*x", {"absolute_sigma": True}, "needs `sigma`"),
        ("y ~ a*x", {"level": 95}, "below 1"),
        ("y ~ a*x", {"method": "hc9"}, "Unknown method"),
        ("spline", {"start": {"a": 1}}, "belong to formulas"),
        ("spline", {"x": "K"}, "predictors that vary"),
        (decay, {"start": {"a": 1}}, "`k` has no start"),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str) else "",
)
def test_bad_input(model, options, message):
    data = DATA.assign(dose=X, K=1, pi=X**2, group="u", **{"body mass": X})
    with pytest.raises(ss.InputError, match=message):
        ss.fit(model, data, **options)


@pytest.fixture
def file(tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def test_the_command_prints_what_python_gives(cli, file, fit):
    arguments = "fit", file, DECAY, "--start", "a=2, k=1,c=0", "--at", "x=1,2", "--derive", "half=log(2)/k"
    record = json.loads(cli(*arguments, "--bounds", "a=0:,k=[0,9]", "--json").stdout)
    assert_allclose([each["se"] for each in record["params"].values()], fit.params["se"])
    assert_allclose([each["pred_upper"] for each in record["predictions"]], fit.predict([1, 2])["pred_upper"])
    assert_allclose([record["rss"], record["derived"][0]["se"]], [fit.rss, fit.derive("log(2)/k")["se"].iloc[0]])
    assert f"{fit.params['estimate']['k']:.6g}" in cli(*arguments).stdout


def test_the_command_takes_a_built_in_model(cli, file):
    record = json.loads(cli("fit", file, "basis", "--option", "terms=[1,max(x,2)]", "--json").stdout)
    assert_allclose(record["params"]["max(x,2)"]["estimate"], np.polyfit(np.maximum(X, 2), DATA["y"], 1)[0])
    assert "--option belongs to built-in models" in cli("fit", file, DECAY, "--option", "knots=3").stderr


def test_the_commands_exit_status(cli, file):
    undetermined = cli("fit", file, "y ~ (a + b)*x", "--json")
    assert undetermined.returncode == 0 and "do not determine a and b" in undetermined.stderr
    assert json.loads(undetermined.stdout)["params"]["a"]["estimate"] is None
    assert cli("fit", file, DECAY, "--start", "a=9,k=5,c=0", "--max-iter", 1).returncode == 1
    for extra in (["--start", "a"], ["--start", "a=one"], ["--bounds", "a=1"], ["--at", "z=1"], ["--at", "no.csv"]):
        refused = cli("fit", file, DECAY, *extra)
        assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)


def test_the_command_takes_a_methods_options_and_names_open_sides(cli):
    x = np.array([1, 2, 3, 4, 5, 6.0])
    data = pd.DataFrame({"x": x, "y": 100 * x / (20 + x) + np.array([1, -1, 1.5, -1.5, 1, -1])})
    data.to_csv("d.csv", index=False)
    command = "fit", "d.csv", "y ~ top*x/(e+x)", "--start", "top=100,e=20", "--json", "--method"
    done = cli(*command, "calibrated", "--level", 0.999, "--option", "method.resamples=1999")
    method = {"name": "calibrated", "resamples": 1999}
    own = ss.fit(command[2], data, {"top": 100, "e": 20}, method=method, level=0.999).params
    assert json.loads(done.stdout)["params"]["e"]["upper"] == pytest.approx(own.loc["e", "upper"])
    profiled = json.loads(cli(*command, "profile").stdout)["params"]["e"]
    assert (profiled["upper"], profiled["open"]) == (None, ["upper"])
