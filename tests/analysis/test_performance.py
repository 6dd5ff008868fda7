import warnings

import numpy as np
import pandas as pd
import pytest

import simstudy as ss

MISIM = {"estimate": "b", "estimand": 0.5, "method": "method", "replicate": "dataset", "reference": "CC"}
RELHAZ = {"estimate": "theta", "estimand": -0.5, "method": "model", "replicate": "dataset", "reference": "Cox"}
RELHAZ["by"] = ["n", "baseline"]
FRAILTY = {"estimate": "b", "estimand": "truth", "method": "model", "replicate": "i", "reference": "Cox, Gamma"}
TT = {"estimate": "diff", "estimand": -1, "method": "method", "replicate": "repno", "reference": 1, "by": ["dgm"]}
MORRIS = {"estimate": "theta", "estimand": -0.5, "method": "method", "replicate": "idrep", "reference": "Weibull"}


@pytest.mark.parametrize(
    ("data", "file", "options", "rtol", "atol"),
    [
        ("MIsim", "expected_rsimsum_MIsim", MISIM, 0, 1e-12),
        ("MIsim", "expected_stata_MIsim", MISIM, 1e-5, 0),
        ("MIsim", "expected_published_MIsim", MISIM, 0, 5e-5),
        ("relhaz", "expected_rsimsum_relhaz", RELHAZ, 0, 1e-12),
        ("relhaz", "expected_stata_relhaz", RELHAZ, 1e-5, 0),
        ("frailty", "expected_rsimsum_frailty", FRAILTY | {"by": ["par", "fv_dist"]}, 0, 1e-12),
        ("tt", "expected_rsimsum_tt", TT | {"lower": "conf.low", "upper": "conf.high"}, 0, 1e-12),
        ("tt", "expected_rsimsum_tt", TT | {"df": "df"}, 0, 1e-12),
        ("morris2019/estimates", "morris2019/expected_rsimsum", MORRIS | {"by": ["gamma"]}, 0, 1e-12),
    ],
)
def test_against_rsimsum_and_stata(shared, data, file, options, rtol, atol):
    table, expected = (pd.read_csv(shared / "rsimsum" / f"{name}.csv") for name in (data, file))
    if "par" in table:
        table["truth"] = table["par"].map({"trt": -0.5, "fv": 0.75})
    if "interval" in expected:
        expected = expected[expected["interval"] == ("t_df" if "df" in options else "ci_limits")]
    keys = [*options.get("by", []), options["method"]]
    found = ss.performance(table.sample(frac=1, random_state=0), se="se", mcse="normal", power="wald", **options)
    found = found.set_index(keys)
    assert len(expected) > 20
    for row in expected.to_dict("records"):
        ours = found.loc[tuple(row[key] for key in keys) if len(keys) > 1 else row[keys[0]]]
        name = {"cover": "coverage"}.get(row["stat"], row["stat"])
        assert ours[name] == pytest.approx(row["est"], rel=rtol, abs=atol), row
        if not np.isnan(row["mcse"]):
            # Old Stata divided by n - 2; and R leaves round-off where two methods are perfectly correlated.
            old = np.sqrt((ours["nsim"] - 2) / (ours["nsim"] - 1)) if "stata" in file and name == "relprec" else 1
            slack = 1e-6 if name == "relprec" and row["mcse"] < 1e-6 else atol
            assert ours[f"{name}_mcse"] == pytest.approx(row["mcse"] * old, rel=rtol, abs=slack), row


def test_default_mcses_hold_for_skewed_estimates():
    rng, studies, reps = np.random.default_rng(0), 400, 800
    shared = rng.exponential(size=(studies * reps, 2))
    frames = [
        pd.DataFrame({"method": name, "estimate": shared @ weights, "se": np.sqrt(shared[:, 0])}).assign(
            study=np.repeat(range(studies), reps), replicate=np.tile(range(reps), studies)
        )
        for name, weights in (("a", [1, 0]), ("b", [0.6, 0.4]))
    ]
    options = {"se": "se", "estimand": 1, "method": "method", "by": "study", "replicate": "replicate"}
    robust, normal = (
        ss.performance(pd.concat(frames), mcse=kind, **options).query("method == 'b'") for kind in ("robust", "normal")
    )
    for name in ("empse", "relprec", "relerror", "thetamedian"):
        assert np.sqrt(np.mean(robust[f"{name}_mcse"] ** 2)) == pytest.approx(robust[name].std(), rel=0.15), name
    assert normal["empse_mcse"].mean() < 0.75 * normal["empse"].std()


def test_a_truth_that_varies_adds_no_error():
    rng = np.random.default_rng(0)
    truth, error = rng.normal(size=500), 0.1 * rng.normal(size=500)
    table = pd.DataFrame({"estimate": truth + error, "truth": truth, "low": truth - 1, "high": truth + 1})
    row = ss.performance(table, estimand="truth", lower="low", upper="high").iloc[0]
    assert (row["bias_mcse"], row["becover"]) == pytest.approx((error.std(ddof=1) / 500**0.5, 1))


def test_unequal_counts_and_bad_tables():
    table = pd.DataFrame({"method": list("aaabb"), "id": [1, 2, 3, 3, 1], "estimate": [1, 2, 4, 5, 1.0]})
    assert ss.performance(table, method="method", replicate="id")["relprec"][1] == pytest.approx(100 * (7 / 3 / 8 - 1))
    for options, cause in [({"se": "SE"}, "SE"), ({"replicate": "id"}, "repeats"), ({"se": "method"}, "numbers")]:
        with pytest.raises(ss.InputError, match=cause):
            ss.performance(table, **options)


def untidy(data, n):
    """Two targets, with failures before, between and within them."""
    if data[0] > 1.5:
        raise ValueError("early")
    se = data.std(ddof=1) / n**0.5
    yield {"target": "mean", "estimate": data.mean(), "se": -se if data[1] > 1.5 else se, "df": n - 1, "estimand": 0}
    if data[2] > 1.5:
        raise ValueError("late")
    if data[3] > 1.5:
        warnings.warn("odd", stacklevel=1)
    yield {"target": "first", "estimate": data[0], "estimand": 0, "gap": data[1] if data[1] > 0 else np.nan}


@pytest.fixture(scope="module")
def study():
    methods = {
        "untidy": untidy,
        "bare": lambda data: {"target": "mean", "estimate": np.median(data), "estimand": 0},
        "limits": lambda data: {"target": "mean", "lower": data.min(), "upper": data.max(), "estimand": 0},
        "broken": lambda data: 1 / 0,
    }
    study = ss.Study(lambda rng, n, df: rng.standard_t(df, n), methods, {"n": [4, 6], "df": [30]})
    return ss.run(study, 150, seed=[0, 1], n_jobs=1)


@pytest.mark.parametrize("roles", [{}, {"se": "se", "df": "df_returned", "lower": "lower", "upper": "upper"}])
@pytest.mark.parametrize("pool", [None, "seed"])
def test_a_studys_replicates_give_its_summary(study, pool, roles):
    by = ["n", "df", *([] if pool else ["seed"]), "target"]
    found = ss.performance(study.replicates(), method="method", by=by, extras="gap", **roles)
    expected = study.summary(pool)
    assert expected.query("method == 'broken'")["reps"].max() < expected["reps"].min() + 1 < 150
    pd.testing.assert_frame_equal(found, expected, check_like=True, rtol=1e-9)


def test_counts_against_the_replicates_themselves(study):
    rows = study.replicates("n == 4 and seed == 0").query("method == 'untidy'")
    sound = rows[rows["failure"].isna()].groupby("target")
    table = study.summary(where="n == 4 and seed == 0").query("method == 'untidy'").set_index("target")
    rate = 1 - sound.size()[table.index] / 150
    np.testing.assert_allclose(table["failure_rate"], rate)
    np.testing.assert_allclose(table["failure_rate_mcse"], np.sqrt(rate * (1 - rate) / 150))
    gap = sound.get_group("first")["gap"]
    assert table.loc["first", ["gap", "gap_mcse", "gap_nsim"]].tolist() == pytest.approx(
        [gap.mean(), gap.sem(), gap.count()]
    )


def test_another_level_leaves_given_limits_out(study):
    table = study.summary(level=0.5, where="n == 6 and seed == 0").set_index(["method", "target"])
    assert table.loc[("limits", "mean"), ["coverage", "power"]].isna().all()
    assert table.loc[("untidy", "mean"), "coverage"] == pytest.approx(0.5, abs=0.15)
    pd.testing.assert_frame_equal(study.summary(level=0.95), study.summary())


def test_impossible_and_empty_rows_of_a_table_made_elsewhere_fail():
    table = pd.DataFrame(
        {
            "method": list("aaaaabbcc"),
            "estimate": [1, 2, 3, np.inf, 5, 1, 2, np.nan, np.nan],
            "se": [1, -1, np.nan, 1, 1, np.nan, np.nan, np.nan, np.nan],
            "failure": [None, None, None, None, "diverged", "", None, None, None],
        }
    )
    found = ss.performance(table, se="se", estimand=0, method="method")
    assert found[["reps", "n_failed", "nsim"]].to_numpy().tolist() == [[5, 4, 1], [2, 0, 2], [2, 2, 0]]


def test_several_columns_name_a_method_in_the_table_and_the_zip_plot():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"model": model, "variance": variance, "i": i, "b": rng.normal(), "s": 0.5, "df": 1, "theta": 0.0}
        for model in "AB"
        for variance in ("plain", "robust")
        for i in range(50)
    )
    names = {"estimate": "b", "se": "s", "estimand": "theta", "by": "theta", "replicate": "i"}
    names |= {"method": ["model", "variance"], "reference": ("B", "plain"), "level": 0.9, "mcse": "normal"}
    found, spread = ss.performance(table, **names), table.groupby(["model", "variance"])["b"].var()
    np.testing.assert_allclose(found["relprec"], 100 * (spread["B", "plain"] / spread - 1), atol=1e-9)
    for axes, coverage in zip(ss.plot(table, "zip", **names).axes, found["coverage"], strict=True):
        assert f"coverage {coverage:.3f}" in axes.get_title()
