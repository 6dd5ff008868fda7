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
