"""`parameters()`, claims about it, and the widths and scores of intervals."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored_studies
from scipy import special, stats

import simstudy as ss

LINE = {"truth": {"name": "formula", "expr": "1 + 2*x"}, "model": "linear", "parameters": True, "n": 12, "sigma": 0.5}
DECAY = {
    "truth": {"name": "formula", "expr": "2*exp(-x)"},
    "model": {"name": "formula", "expr": "a*exp(-k*x)", "start": {"a": 1, "k": 1}},
    "domain": [0, 3],
    "n": 20,
    "sigma": 0.15,
}
POINTS = np.array([0.1, 0.5, 0.95])
STORES = Path(__file__).parents[1] / "stores"


def run(settings, reps, seed=0, *, out=None, until=None, **more):
    study = ss.regression_study(**{"points": POINTS} | settings | more)
    return ss.run(study, reps, seed, n_jobs=1, out=out, until=until, progress=False)


def assert_near(table, name, exact):
    assert (np.abs(table[name] - exact) < 4 * table[f"{name}_mcse"]).all(), (name, table[name], exact)


def t_interval(scale, df, level):
    """The mean width and score of estimate ± t·se, where the error has the standard deviation `scale`."""
    t, mean_s = stats.t.isf((1 - level) / 2, df), np.sqrt(2 / df) * special.poch(df / 2, 0.5)
    miss = stats.chi(df, scale=df**-0.5).expect(lambda s: 2 * (stats.norm.pdf(t * s) - t * s * stats.norm.sf(t * s)))
    return 2 * t * mean_s * scale, (2 * t * mean_s + 2 / (1 - level) * miss) * scale


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
@pytest.mark.parametrize("level", [0.5, 0.8, 0.99])
def test_a_linear_model_meets_its_closed_forms(level, interval):
    results = run(LINE, 20_000, level=level, interval=interval, derive={"total": "b0 + b1"})
    basis = np.vander((np.arange(12) + 0.5) / 12, 2, increasing=True)

    def leverage(rows):
        return np.einsum("ij,jk,ik->i", rows, np.linalg.inv(basis.T @ basis), rows)

    table, scale = results.parameters(), 0.5 * np.sqrt(leverage(np.array([[1, 0], [0, 1], [1, 1]])))
    assert table["target"].tolist() == ["b0", "b1", "total"]
    np.testing.assert_allclose(table["true_value"], [1, 2, 3])
    width, score = t_interval(scale, 10, level)
    exact = {"coverage": level, "bias": 0, "empse": scale, "modelse": scale, "width": width, "interval_score": score}
    exact["width_median"] = 2 * stats.t.isf((1 - level) / 2, 10) * scale * stats.chi.median(10) / np.sqrt(10)
    for name, value in exact.items():
        assert_near(table, name, value)

    scale = 0.5 * np.sqrt(leverage(np.vander(POINTS, 2, increasing=True)) + (interval == "prediction"))
    width, score = t_interval(scale, 10, level)
    for name, value in {"coverage": level, "width": width, "interval_score": score, "var_ratio": 1}.items():
        assert_near(results.pointwise(), name, value)
        assert_near(results.summary(), name, np.mean(value))


def test_parameters_against_a_plain_loop():
    reps, level = 60, 0.8
    study = ss.regression_study(**LINE, design="random", level=level, points=POINTS, derive={"q": "b1/b0"})
    fits = []
    for replicate in range(reps):
        data = ss.replay(study, replicate, analyse=False).data
        basis = np.vander(data["x"], 2, increasing=True)
        (a, b), [rss], *_ = np.linalg.lstsq(basis, data["y"])
        rows = np.array([[1, 0], [0, 1], [-b / a**2, 1 / a]])
        fits.append([[a, b, b / a], np.sqrt(np.diag(rows @ np.linalg.inv(basis.T @ basis) @ rows.T) * rss / 10)])
    estimate, se = np.swapaxes(fits, 0, 1)
    error, half = estimate - [1, 2, 2], stats.t.ppf(0.9, 10) * se
    each = {
        "bias": error,
        "rbias": error / [1, 2, 2],
        "mse": error**2,
        "width": 2 * half,
        "interval_score": 2 * half + 10 * np.maximum(abs(error) - half, 0),
        "coverage": abs(error) <= half,
        "power": abs(estimate - 1.5) > half,
    }
    table = ss.run(study, reps, n_jobs=1).parameters(null=1.5, measures={"top": lambda rows: rows["estimate"].max()})
    for name, values in each.items():
        np.testing.assert_allclose(table[name], values.mean(axis=0), rtol=1e-8, err_msg=name)
        mcse = stats.sem(values.astype(float), ddof=0 if values.dtype == bool else 1)
        np.testing.assert_allclose(table[f"{name}_mcse"], mcse, rtol=1e-8, err_msg=name)
    np.testing.assert_allclose(table["empse"], estimate.std(axis=0, ddof=1))
    np.testing.assert_allclose(table["modelse"], np.sqrt(np.mean(se**2, axis=0)))
    np.testing.assert_allclose(table["top"], estimate.max(axis=0))


@pytest.mark.parametrize(
    "settings",
    [DECAY, LINE | {"noise": "skewed", "method": "conformal", "interval": "prediction", "level": 0.8, "n": 30}],
    ids=["nonlinear", "conformal"],
)
def test_the_new_mcses_match_the_spread_over_seeds(settings):
    results = run(settings, 200, range(200))
    at_a_point, names = results.pointwise().query("x == 0.5"), ["width", "interval_score", "coverage"]
    last = results.parameters(where="target == 'k' or target == 'b1'")
    of_targets = ["bias", "rbias", "empse", "mse", *(["modelse", "width_median", *names] if settings is DECAY else [])]
    for table, chosen in ((results.summary(), [*names, "imse"]), (at_a_point, names), (last, of_targets)):
        for name in chosen:
            assert 0.8 < np.sqrt(np.mean(table[f"{name}_mcse"] ** 2)) / table[name].std() < 1.25, name


def test_seeds_pool_and_cells_have_their_own_targets(tmp_path):
    cases = {"line": LINE, "decay": DECAY, "curve": {"n": 30}}
    results = ss.run(ss.regression_study(cases=cases, points=5), 50, [0, 1], n_jobs=1, out=tmp_path)
    apart, pooled = results.parameters(), results.parameters("seed")
    assert pooled[["case", "target"]].to_numpy().tolist() == [
        ["line", "b0"],
        ["line", "b1"],
        ["decay", "a"],
        ["decay", "k"],
    ]
    assert (pooled["reps"] == 100).all()
    np.testing.assert_allclose(pooled["bias"], apart.groupby("target", sort=False)["bias"].mean())
    np.testing.assert_allclose(pd.read_csv(tmp_path / "parameters.csv")["width"], apart["width"])
    assert results.parameters(where=apart.tail(1))["bias"].tolist() == apart["bias"].tail(1).tolist()


def open_above(x, y, parameters):
    """No standard errors; one side open for the slope in some replicates, and no limits for the intercept."""
    upper = np.inf if y[0] > 1.6 else 3
    return {"estimate": 1.0, "lower": 0, "upper": upper, "parameters": {"b1": (parameters(x, y)["b1"] - 1, upper)}}


def test_limits_may_be_infinite_or_absent():
    results = run(LINE, 200, method=open_above)
    intercept, slope = (row for _, row in results.parameters().iterrows())
    assert intercept["nsim"] == slope["nsim"] == 200
    assert intercept[["coverage", "width", "power", "modelse"]].isna().all() and intercept["empse"] > 0
    assert slope["coverage"] == np.mean(results.replicates()["estimate[b1]"] <= 3)
    assert slope["width_median"] == pytest.approx(2, abs=0.3)
    for table in (results.summary(), results.pointwise(), results.parameters().tail(1)):
        assert np.isinf(table[["width", "interval_score"]]).all(axis=None)
        assert table[["width_mcse", "interval_score_mcse"]].isna().all(axis=None)
    assert results.summary()[["var_estimated", "var_ratio", "imse_exact"]].isna().all(axis=None)


def test_a_method_without_standard_errors_has_coverage_at_each_point():
    results = run(LINE, 4000, method="conformal", interval="prediction", level=0.8, n=28, design="random")
    assert_near(results.summary(), "coverage", 12 / 15)
    assert results.pointwise()["coverage"].mean() == pytest.approx(results.summary()["coverage"][0])
    assert "not defined" in results.verdicts("var_estimated < 1")["reason"][0]


def test_true_values_of_zero_or_none():
    model = {"name": "formula", "expr": "(a + b)*x + c", "start": {"a": 1, "b": 1, "c": 1}}
    table = run(LINE, 100, truth={"name": "formula", "expr": "x"}, model=model).parameters().set_index("target")
    assert (table["nsim"] == 100).all()
    assert table.loc["a", ["true_value", "bias", "coverage"]].isna().all() and table.loc["a", "width"] == np.inf
    assert table.loc["c", "true_value"] == 0 and np.isnan(table.loc["c", "rbias"]) and table.loc["c", "coverage"] > 0.8


def test_without_noise_the_parameters_are_exact():
    results = run(DECAY, 5, sigma=0)
    assert (results.parameters()[["bias", "empse", "width"]] == 0).all(axis=None)
    assert results.parameters()["coverage"].isna().all()
    assert results.verdicts(ss.Claim("bias == 0", parameters=True))["verdict"][0] == "supported"


def test_contrasts_are_paired_within_a_target():
    results = run(LINE, 500, grid={"method": ["hc0", "hc3"]})
    claim = ss.Claim("diff(width, method) > 0", where="target == 'b1'", parameters=True)
    verdict, rows = results.verdicts(claim).iloc[0], results.replicates()
    narrow, wide = (2 * each["quantile"] * each["se[b1]"] for _, each in rows.groupby("method"))
    gains = wide.to_numpy() - narrow.to_numpy()
    assert (verdict["verdict"], verdict["cell"]) == ("supported", "method=hc0, target=b1")
    assert verdict["estimate"] == pytest.approx(gains.mean())
    assert verdict["estimate"] - verdict["lower"] == pytest.approx(1.648 * stats.sem(gains), rel=0.01)


@pytest.mark.parametrize(
    ("claim", "settings", "message"),
    [
        ({"that": "bias == 0"}, {"parameters": False}, "parameters=True"),
        ({"that": "imse < 1"}, {}, "imse"),
        ({"that": "bias == 0", "where": "target == 'b2'"}, {}, "matches no cell"),
        ({"that": "bias == 0", "pointwise": True}, {}, "drop `pointwise` or `parameters`"),
    ],
)
def test_hopeless_claims_are_refused_before_the_run(claim, settings, message, tmp_path):
    with pytest.raises(ss.InputError, match=message):
        run(LINE | settings, 10, out=tmp_path / "out", claims=[claim | {"parameters": True}])
    assert not (tmp_path / "out").exists()


def test_until_reaches_the_parameters():
    table = run(LINE, 10_000, until={"bias": 0.02}).parameters()
    assert 0.015 < table["bias_mcse"].max() <= 0.02
    claim = ss.Claim("coverage == level", 0.05, parameters=True)
    results = run(LINE, 10_000, until={"coverage": 0.005}, interval="prediction", points=50, claims=claim)
    assert 0.004 < results.parameters()["coverage_mcse"].max() <= 0.005


def test_the_command_prints_and_verifies_parameters(cli):
    claims = "+claims={c: {that: 'coverage == level', within: 0.05, parameters: true}}"
    line = "truth=quadratic", "model=polynomial", "model_size=3", "parameters=true", "level=0.8"
    done = cli(*line, claims, "reps=2000", "out=a", "report=false")
    assert done.returncode == 0 and "true_value" in done.stdout, done.stderr
    assert cli("verify", "a").returncode == 0


def test_a_default_level_tells_its_cell_from_another_runs(tmp_path):
    run(LINE, 10, out=tmp_path)
    run(LINE, 10, out=tmp_path, level=0.5)
    assert ss.load(tmp_path).summary()["level"].tolist() == [0.5, 0.95]


def test_older_cells_open_beside_newer_ones(tmp_path):
    folder = shutil.copytree(STORES / "format-1" / "curves", tmp_path / "curves")
    old = ss.load(folder)
    assert old.summary()["width"].isna().all() and old.pointwise()["interval_score"].isna().all()
    with pytest.raises(ss.InputError, match="No parameters"):
        old.parameters()
    ss.run(stored_studies.studies()["curves"], 40, [0, 1], n_jobs=1, out=folder)
    run(LINE, 10, out=folder)
    results = ss.load(folder)
    assert results.summary("seed")[["imse", "coverage", "width"]].notna().all(axis=None)
    assert results.pointwise("seed")["coverage"].notna().all()
    assert results.parameters()["target"].tolist() == ["b0", "b1"]


def test_a_users_own_width_keeps_its_name():
    def analyse(data):
        return {"estimate": data, "lower": data - 1, "upper": data + 1, "estimand": 0, "width": 7}

    row = ss.run(ss.Study(lambda rng: rng.normal(), analyse), 10, n_jobs=1).summary().iloc[0]
    assert (row["width"], row["width_measured"]) == (7, pytest.approx(2))
    study = ss.Study(lambda rng, width: rng.normal(), lambda data: {"estimate": data, "se": 1}, {"width": [3]})
    row = ss.run(study, 10, n_jobs=1).summary().iloc[0]
    assert (row["width"], row["width_measured"]) == (3, pytest.approx(2 * stats.norm.ppf(0.975)))
