"""A user's own generate and analyse."""

import random
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy as ss


def generate(rng, n, mu=0.5):
    return rng.normal(mu, 1, n)


def t_interval(data, mu=0.5):
    n = data.shape[-1]
    return {"estimate": data.mean(axis=-1), "se": data.std(axis=-1, ddof=1) / n**0.5, "df": n - 1, "estimand": mu}


def median(data):
    data.sort()
    return {"estimate": np.median(data), "estimand": 0.5}


def run(*arguments, reps=100, **options):
    return ss.run(ss.Study(*arguments, **options), reps, n_jobs=1)


@pytest.mark.parametrize("vectorised", [False, True])
def test_measures_against_theory(vectorised):
    def many(rng, size, n):
        return rng.normal(0.5, 1, (size, n))

    table = run(
        many if vectorised else generate, t_interval, {"n": [5, 30]}, reps=5000, vectorised=vectorised
    ).summary()
    n = table["n"]
    exact = {"bias": 0, "empse": n**-0.5, "mse": 1 / n, "modelse": n**-0.5, "relerror": 0, "coverage": 0.95}
    exact["power"] = stats.ncf.sf(stats.f.ppf(0.95, 1, n - 1), 1, n - 1, 0.25 * n)
    for name, value in exact.items():
        assert (abs(table[name] - value) < 4 * table[f"{name}_mcse"]).all(), name


def test_methods_see_the_same_data_and_fail_alone():
    def fragile(data):
        if data.mean() > 0.7:
            raise ValueError("too large")
        return {"estimate": data[0]}

    methods = {"median": median, "fragile": fragile, "first": lambda data: {"estimate": data[0]}, "mean": t_interval}
    results = run(generate, methods, {"n": [10]}, reps=300, reference="mean")
    wide = results.replicates().pivot(index="replicate", columns="method", values="estimate")
    alone = run(generate, lambda data: {"estimate": data[0]}, {"n": [10]}, reps=300).replicates()
    assert wide["first"].tolist() == alone["estimate"].tolist()
    failed = wide.index[wide["mean"] > 0.7].tolist()
    assert results.failures()["replicate"].tolist() == failed != []
    assert results.failures(tally=True).to_numpy().tolist() == [["fragile", "ValueError: too large", len(failed)]]
    table = results.summary().set_index("method")
    assert table["n_failed"].to_dict() == {"median": 0, "fragile": len(failed), "first": 0, "mean": 0}
    assert table.loc["median", "relprec"] == pytest.approx(100 * (wide["mean"].var() / wide["median"].var() - 1))


def test_yielded_rows_extra_numbers_and_a_shared_failure(caplog):
    def analyse(data):
        if data[0] > 2:
            raise KeyError("lost")
        if data[1] > 2:
            warnings.warn("odd", stacklevel=1)
        yield {"target": "mean", "estimate": data.mean(), "error": data[0], "p_value": 0.01}
        yield {"target": "top", "estimate": np.inf if data[2] > 2 else data.max()}

    results = run(generate, analyse, {"n": [4]}, reps=400)
    data = run(generate, lambda data: dict(zip("abcd", data, strict=True)), {"n": [4]}, reps=400).replicates()
    kept = data[data["a"] <= 2]
    table = results.summary().set_index("target")
    assert table["n_failed"].tolist() == [400 - len(kept), 400 - (kept["c"] <= 2).sum()]
    assert table["n_warned"]["mean"] == (kept["b"] > 2).sum() == len(results.warnings()) / 2
    assert table.loc["mean", ["error", "error_mcse", "power"]].tolist() == pytest.approx(
        [kept["a"].mean(), kept["a"].sem(), 1]
    )
    assert [caplog.text.count(each) for each in ("KeyError", "UserWarning: odd", "is not finite")] == [1, 1, 1]


def test_grids_tables_fixed_objects_and_options():
    def make(rng, n, law, weights):
        return law(rng, size=n) * weights[0]

    def analyse(data, trim):
        return {"estimate": stats.trim_mean(data, trim), "se": 1.0, "estimand": 0}

    laws = np.random.Generator.standard_normal, np.random.Generator.random
    cells = pd.DataFrame({"n": [5, 5, 9], "law": [laws[0], laws[0], laws[1]], "trim": [0, 0.1, 0]})
    results = run(make, analyse, cells, fixed={"weights": np.array([2.0])}, level=0.5, null=1, reps=200)
    table, rows = (
        results.summary(measures={"iqr": lambda rows: stats.iqr(rows["estimate"])}),
        results.replicates("trim > 0"),
    )
    assert table["law"].tolist() == ["standard_normal", "standard_normal", "random"]
    assert table["bias"][0] == table["bias"][1]  # at n = 5 a tenth trims nothing, and the data are shared
    assert table["coverage"][1] == np.mean(abs(rows["estimate"]) <= stats.norm.ppf(0.75))
    assert table["power"][1] == np.mean(abs(rows["estimate"] - 1) > stats.norm.ppf(0.75))
    assert table["iqr"][1] == stats.iqr(rows["estimate"])
    assert table["iqr_mcse"][1] == pytest.approx(1.573 * 2 / np.sqrt(5 * 200), rel=0.35)


@pytest.mark.parametrize("rarely", [False, True])
def test_global_generators_are_reproducible_and_left_alone(rarely):
    def legacy(rng):
        return (np.random.normal(), random.random()) if not rarely or rng.random() < 0.05 else (0, 0)

    study = ss.Study(legacy, lambda data: {"numpy": data[0], "python": data[1]})
    np.random.seed(7)
    first = ss.run(study, 600, n_jobs=1).replicates()
    assert np.random.random() == np.random.RandomState(7).random_sample()
    pd.testing.assert_frame_equal(first, ss.run(study, 600, n_jobs=2).replicates(), check_exact=True)
    drawn = first[first["python"] > 0]
    assert len(drawn) > 10 and drawn["numpy"].is_unique and drawn["python"].is_unique


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((generate, median, {"n": [3], "rho": [1]}), {}, "takes `rho`"),
        ((generate, median), {}, "needs `n`"),
        ((lambda rng, power: power, median, {"power": [2]}), {}, "rename it"),
        ((generate, median, {"n": []}), {}, "no levels"),
        ((generate, median, {"n": [3]}), {"vectorised": True}, "must take `size`"),
        ((generate, {"a": median}, {"n": [3]}), {"reference": "b"}, "reference method"),
        ((generate, lambda data: {"estimate": data}, {"n": [3]}), {}, "single number"),
        ((generate, lambda data: [{"estimate": 1}] * 2, {"n": [3]}), {}, "same labels"),
        ((generate, median, {"n": [3]}), {"claims": "estimat > 0"}, "estimat"),
    ],
)
def test_bad_studies_are_refused_with_nothing_written(tmp_path, arguments, options, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.run(ss.Study(*arguments, **options), out=tmp_path / "new" / "out", n_jobs=1)
    assert not list(tmp_path.iterdir())


def test_a_hopeless_cell_stops_early_with_the_traceback(caplog):
    def analyse(data, n):
        return {"estimate": 1 / (n - 1)}

    for jobs in (1, 2):
        results = ss.run(ss.Study(generate, analyse, {"n": [1, 2]}), 500, n_jobs=jobs)
        assert results.summary()[["reps", "n_failed"]].to_numpy().tolist() == [[50, 50], [500, 0]]
    assert "1 / (n - 1)" in caplog.text
    with pytest.raises(ss.RunError, match="ZeroDivisionError"):
        run(generate, analyse, {"n": [1]})


def test_spawned_generators_are_reproducible_and_distinct():
    study = ss.Study(
        lambda rng: [each.random() for each in (*rng.spawn(2), *rng.spawn(1), rng)], lambda data: dict(enumerate(data))
    )
    first, second = (ss.run(study, 20, n_jobs=1).replicates()[list("0123")].to_numpy() for _ in range(2))
    assert first.tolist() == second.tolist() and len(np.unique(first)) == 80


def test_replay_rebuilds_the_data_and_raises():
    def analyse(data, rng):
        assert data[0] < 1.5, data[0]
        return {"estimate": data[0] + rng.normal()}

    study = ss.Study(generate, analyse, {"n": [2, 3]})
    results = ss.run(study, 60, seed=4, n_jobs=1)
    failure, rows = results.failures().iloc[-1], results.replicates("n == 3").dropna(subset="estimate")
    data = ss.replay(study, failure["replicate"], "n == 3", seed=4, analyse=False).data
    assert str(data[0]) in failure["reason"]
    with pytest.raises(AssertionError):
        ss.replay(study, failure["replicate"], "n == 3", seed=4)
    assert ss.replay(study, rows["replicate"].iloc[5], "n == 3", seed=4).rows["estimate"][0] == rows["estimate"].iloc[5]


def test_until_stops_each_cell_at_its_precision(tmp_path):
    study, until = ss.Study(generate, t_interval, {"n": [2, 8, 200]}), {"bias": 0.01}
    table = ss.run(study, 3000, until=until, n_jobs=1).summary()
    assert table["reps"][0] == 3000 and 1000 <= table["reps"][1] <= 1900 and table["reps"][2] == 200
    assert (table["bias_mcse"] <= 0.01).tolist() == [False, True, True]
    ss.run(study, 150, out=tmp_path, n_jobs=1)
    for _ in range(2):
        pd.testing.assert_frame_equal(
            ss.run(study, 3000, until=until, n_jobs=2, out=tmp_path).summary(), table, check_exact=True
        )


def test_a_lucky_start_does_not_end_a_cell():
    study = ss.Study(lambda rng: rng.random() < 1e-9, lambda hit: {"hit": hit})
    assert 1000 <= ss.run(study, 5000, until={"hit": 0.002}, n_jobs=1).summary()["reps"][0] < 5000


def test_claims_compare_methods():
    claims = {"mean_wins": "mse < at(mse, method, 'median')", "unbiased": {"that": "bias == 0", "within": 0.05}}
    results = run(generate, {"mean": t_interval, "median": median}, {"n": [10, 20]}, reps=1000, claims=claims)
    assert results.verdicts()[["claim", "verdict"]].to_numpy().tolist() == [
        ["mean_wins", "supported"],
        ["unbiased", "supported"],
    ]


def test_names_bound_to_the_global_generators_are_seeded_in_workers():
    normal, gauss, law = np.random.normal, random.gauss, stats.expon(2)
    study = ss.Study(lambda: (normal(), gauss(0, 1), law.rvs()), lambda data: dict(enumerate(data)))
    first, second = (ss.run(study, 300, n_jobs=jobs).replicates()[list("012")].to_numpy() for jobs in (1, 2))
    assert first.tolist() == second.tolist() and len(np.unique(first)) == 900


def test_a_generator_from_outside_is_refused():
    outside = np.random.default_rng(0)
    with pytest.raises(ss.InputError, match="`outside` is a random generator"):
        run(lambda rng: outside.normal(), lambda data: data)


def test_fixed_objects_cannot_carry_state_between_replicates():
    def grow(rng, seen, table):
        seen.append(0)
        return len(seen) + len(table)

    fixed = {"seen": [], "table": pd.DataFrame({"a": [[1], [2]]})}
    assert set(run(grow, lambda data: data, fixed=fixed).replicates()["estimate"]) == {3}
    with pytest.raises(ss.RunError, match="read-only"):
        run(lambda rng, x: rng.shuffle(x), lambda data: 0, fixed={"x": np.arange(3.0)})


def test_where_does_not_pass_over_a_cell_that_failed():
    def analyse(data, n):
        yield {"method": "A", "estimate": data[2], "estimand": 0}

    results = run(generate, analyse, {"n": [2, 5]})
    claims = [ss.Claim("bias > 0", where=where) for where in ("method == 'A'", "method == 'A' and n > 2")]
    assert results.verdicts(claims)["verdict"].tolist() == ["inconclusive", "supported"]


def test_a_claim_that_matches_nothing_afterwards_can_be_dropped(tmp_path):
    def analyse(data):
        return {"method": "A", "estimate": data[0]}

    def verdicts(claims):
        return ss.run(ss.Study(generate, analyse, {"n": [2]}, claims=claims), 9, n_jobs=1, out=tmp_path).verdicts()

    assert verdicts(ss.Claim("empse > 0", where="method == 'a'"))["verdict"].tolist() == ["inconclusive"]
    assert verdicts(()).empty and not (tmp_path / "verdicts.csv").exists()
    with pytest.raises(ss.InputError, match="matches no cell"):
        run(generate, {"A": median}, {"n": [2]}, claims=ss.Claim("empse > 0", where="method == 'a'"))


def test_rows_that_lack_a_role_or_reuse_a_factors_name():
    def analyse(data, n):
        for method in "AB" if n == 2 or data[0] > 1.5 else "B":
            yield {"method": method, "estimate": data[0], "n": n + 1} | ({"se": 1} if data[1] > 0 else {})

    results = run(generate, analyse, {"n": [2, 3]}, reps=200)
    table = results.summary().set_index(["n", "method"])
    assert table.loc[(2, "A"), "n_failed"] == results.replicates("n == 2")["se"].isna().sum() / 2 > 0
    assert (table["modelse"] == 1).all() and table.loc[(3, "B"), "n_returned"] == 4
    assert table.loc[(3, "A"), "relprec"] == 0 != table.loc[(3, "B"), "relprec"]


def test_a_vectorised_estimate_needs_its_axis():
    with pytest.raises(ss.InputError, match="one number for each"):
        run(lambda rng, size: rng.normal(size=(size, 3)), lambda data: {"estimate": data.mean()}, vectorised=True)


def test_a_claim_on_a_measure_that_a_failed_cell_lacks_is_inconclusive():
    results = run(generate, lambda data: data[2], {"n": [2, 5]})
    verdict = results.verdicts("thetamedian > 0").iloc[0]
    assert verdict["verdict"] == "inconclusive"
    assert "not defined at n=2" in verdict["reason"]


def test_a_large_cell_is_read_a_column_at_a_time_to_the_same_tables(monkeypatch):
    def picky(data):
        if data[0] > 1.5:
            raise ValueError("too large")
        return {"estimate": data[1] if data[1] < 2 else np.nan, "positive": data[1] > 0}

    def tables():
        results = ss.run(ss.Study(generate, {"t": t_interval, "picky": picky}, {"n": [3]}), 200, [0, 1], n_jobs=1)
        return results.summary("seed"), results.failures(), results.failures(tally=True)

    expected = tables()
    _, failures, tally = expected
    assert tally.set_index(["method", "reason"])["count"].to_dict() == dict(failures.value_counts(["method", "reason"]))
    assert len(tally) == 2
    monkeypatch.setattr("simstudy.analysis.cells._ROWS_AT_ONCE", 100)
    for found, wanted in zip(tables(), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted, check_exact=True)
