"""No name changes a number."""

import numpy as np
import pandas as pd
import pytest

import simstudy as ss
from simstudy.analysis.measures import ROLES
from simstudy.analysis.naming import STUDY_COLUMNS, Naming
from simstudy.cli.terminal import print_summary

PLAIN = {
    "factor": "shift",
    "other_factor": "scale",
    "fixed": "offset",
    "label": "target",
    "extra": "first",
    "other_extra": "second",
    "method": "plain",
    "target": "mean",
}
AWKWARD = [
    *ROLES,
    *PLAIN.values(),
    *("reps", "nsim", "n_failed", "n_capped", "failure_rate", "bias", "coverage", "relprec", "thetamean"),
    *("bias_mcse", "first_mcse", "first_nsim", "first_mean", "shift_mcse", "shift_returned", "shift_groups", "shift.a"),
    *("method", "seed", "case", "failure", "replicate", "pi", "true", "imse_theory", "_step", "a b"),
]
# Giving one of these names to something gives it a documented meaning.
MEANINGFUL = {"factor": ["seed", "case"], "extra": ROLES, "label": ROLES}
_SOURCE = dict.fromkeys(["factor", "other_factor"], "grid") | dict.fromkeys(["label", "extra", "other_extra"], "row")


def results_of(**renamed):
    """`generate` takes no factor and the methods no generator, so that no name reaches a random stream."""
    names = PLAIN | renamed

    def method(trim):
        def analyse(data, **given):
            data = data[trim:] * given[names["other_factor"]] + given[names["factor"]] + given[names["fixed"]]
            if data[0] > 3 + given[names["factor"]]:
                raise ValueError("too large")
            for target, values in ((names["target"], data), ("square", data**2)):
                estimate, se = values.mean(), values.std(ddof=1) / len(values) ** 0.5
                yield {
                    names["label"]: target,
                    **{"estimate": estimate, "se": se, "df": len(values) - 1, "estimand": 1, "p_value": 1 / (1 + se)},
                    **({"lower": estimate - se, "upper": estimate + se} if trim else {}),
                    names["extra"]: values[0] if values[1] > 0.5 else np.nan,
                    names["other_extra"]: values[1],
                }

        return analyse

    cells = [{names["factor"]: a, names["other_factor"]: b} for a, b in [(0, 1), (0, 2), (1, 1)]]
    methods = {names["method"]: method(0), "trimmed": method(1)}
    study = ss.Study(lambda rng: rng.normal(size=5), methods, cells, fixed={names["fixed"]: 0.5})
    return ss.run(study, 24, n_jobs=1, progress=False)


def numbers_of(results, **renamed):
    """The summary, some verdicts and the replicates, with each column found by its position."""
    names, summary = PLAIN | renamed, results.summary("seed")
    extra, factor = summary.columns[-5], names["factor"]
    claims = [
        f"diff(`{extra}`, `{factor}`) > 0",
        ss.Claim("bias < 9", where=f"`{factor}` > 0"),
        ss.Claim("n_failed < 9", where=f"{factor if factor.isidentifier() else f'`{factor}`'} > 0"),
    ]
    verdicts = results.verdicts(claims)[["estimate", "lower", "upper"]]
    assert summary.columns.is_unique and results.replicates().columns.is_unique
    return [table.select_dtypes("number").to_numpy(float) for table in (summary, verdicts, results.replicates())]


@pytest.mark.parametrize("what", PLAIN)
def test_renaming_changes_no_number_or_is_refused(what):
    expected, refused = numbers_of(results_of()), []
    kind = what.removeprefix("other_")
    keys_of_one_dict = [PLAIN[each] for each in PLAIN if kind in MEANINGFUL and _SOURCE.get(each) == _SOURCE[what]]
    skipped = [*MEANINGFUL.get(kind, ()), *keys_of_one_dict]
    names = [name for name in AWKWARD if name not in skipped]
    for name in names[:: 6 if what in ("method", "target") else 3 if what.startswith("other") else 1]:
        try:
            results = results_of(**{what: name})
        except ss.InputError:
            refused.append(name)
            continue
        for found, wanted in zip(numbers_of(results, **{what: name}), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, err_msg=name)
    assert set(refused) <= {
        *set(STUDY_COLUMNS) - {"failure_rate"},
        *("estimate", "failure", "replicate", "bias_mcse", "shift_mcse", "shift", "scale", "offset"),
    }


def test_every_column_is_distinct_whatever_the_names():
    rng, stems = np.random.default_rng(0), ["x", "n", "bias", "nsim", "failure_rate", "seed", "estimate", "estimand"]
    suffixes = ["", "", "_mcse", "_mean", "_returned", "_nsim", "_measured"]
    for _ in range(300):
        drawn = [rng.choice(stems) + "".join(rng.choice(suffixes, 2)) for _ in range(14)]
        factors = {"seed", *(name for name in drawn[:3] if not name.endswith("_mcse") and name not in STUDY_COLUMNS)}
        naming = Naming(factors, list(dict.fromkeys(["estimate", "estimand", *drawn[3:]])))
        extras = [each for name, each in naming.of.items() if name not in ROLES]
        measures = [*naming.ours.values(), *(each.mean for each in extras)]
        columns = [*factors, *measures, *(f"{name}_mcse" for name in measures), *(each.count for each in extras)]
        assert len(set(columns)) == len(columns), drawn


def run(analyse, grid=None, reps=50, **options):
    study = ss.Study(lambda rng: rng.normal(size=5), analyse, grid, **options)
    return ss.run(study, reps, n_jobs=1, progress=False)


def test_a_measure_of_ones_own_keeps_its_name_only_where_ours_cannot_be_found():
    def own(data):
        return {"mse": 7.0}

    assert run(own).summary()["mse"][0] == 7
    table = run({"own": own, "ours": lambda data: {"estimate": 2, "estimand": 0}}).summary()
    np.testing.assert_array_equal(table[["mse", "mse_mean"]], [[np.nan, 7], [4, np.nan]])


def test_a_number_that_repeats_its_factor_is_shown_only_if_it_differs_somewhere():
    assert "n_returned" not in run(lambda data, n: {"n": n}, {"n": [1, 2]}).summary()
    results = run(lambda data, n: {"n": 1}, {"n": [1, 2]})
    assert results.summary()["n_returned"].tolist() == [1, 1]
    assert set(results.replicates(columns=["n_returned"])["n_returned"]) == {1}


@pytest.mark.parametrize("name", ["bias", "n", "x", "x_mcse", "reps", "empse_mcse"])
def test_added_measures_replace_nothing(name):
    results = run(lambda data, n: {"estimate": data[0], "estimand": 0, "x": data[1]}, {"n": [1]})
    with pytest.raises(ss.InputError, match="rename that measure"):
        results.summary(measures={name: len})


def test_pi_is_a_column_where_there_is_one():
    claims = [ss.Claim("share == pi", where="pi < 1"), "true < 1"]
    results = run(lambda data, pi: {"share": min(pi, 1), "true": 0.5}, {"pi": [0.5, 5]}, claims=claims)
    assert results.verdicts()["verdict"].tolist() == ["supported"] * 2
    assert results.summary(where="pi > 4")["pi"].tolist() == [5]
    assert run(lambda data: {"area": np.pi}, claims="area == pi").verdicts()["verdict"][0] == "supported"


def test_a_fixed_name_hides_no_measure_before_the_run():
    study = ss.Study(
        lambda rng, bias, loss: rng.normal(),
        lambda data: {"estimate": data, "estimand": 0, "loss": data},
        fixed={"bias": 9, "loss": 9},
        claims=ss.Claim("empse > 0", where="bias < 1"),
    )
    results = ss.run(study, 999, n_jobs=1, until={"bias": 0.5, "loss": 0.5})
    assert (results.summary()["reps"][0], results.verdicts()["verdict"][0]) == (200, "supported")


def test_methods_that_name_themselves_are_still_compared():
    methods = {
        "one": lambda data: {"method": "first value", "estimate": data[0], "estimand": 0},
        "all": lambda data: {"method": "mean", "estimate": data.mean(), "estimand": 0},
    }
    results = run(methods, reps=300)
    table = results.summary()
    assert table["relprec"][1] == pytest.approx(100 * (table["empse"][0] ** 2 / table["empse"][1] ** 2 - 1))
    assert results.verdicts("diff(mse, method) < 0")["verdict"][0] == "supported"


def test_a_name_may_be_text_for_one_method_and_a_number_for_another():
    table = run({"a": lambda data: {"k": "auto"}, "b": lambda data: {"k": 3}}).summary()
    assert (len(table), table["k (text)"][0], table["k"][1]) == (2, "auto", 3)


@pytest.mark.parametrize(
    "renamed",
    [{"factor": "df", "label": "bias", "extra": "imse_theory"}, {"factor": "_step", "other_factor": "method"}],
)
def test_figures_draw_the_same_numbers(renamed):
    def drawn(results):
        figures = [results.plot("zip"), results.plot("lollipop")]
        return [sorted(np.nansum(line.get_xdata()) for axes in each.axes for line in axes.lines) for each in figures]

    results = results_of(**renamed)
    for found, wanted in zip(drawn(results), drawn(results_of()), strict=True):
        assert np.sum(found) == pytest.approx(np.sum(wanted))
    assert results.plot("nested_loop").axes


def test_the_terminal_hides_only_our_own_quiet_counts(capsys):
    print_summary(run(lambda data, n_capped: {"n_ties": 0, "non_zero": 0}, {"n_capped": [0, 1]}).summary())
    header = capsys.readouterr().out.splitlines()[2].split()
    assert header == ["n_capped", "nsim", "n_ties", "non_zero"]


def test_a_table_may_be_grouped_by_the_name_of_a_measure():
    table = pd.DataFrame({"power": [0.8, 0.8, 0.9], "estimate": [3, 0, 3], "se": 1})
    found = ss.performance(table, se="se", by="power")
    assert found[["power", "power_measured"]].to_numpy().tolist() == [[0.8, 0.5], [0.9, 1]]
