import csv
import io
import math

import pandas as pd
import pytest

import simstudy as ss
from simstudy.report.tables import formatted, plain, to_csv, with_error


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (0.95123, 0.004812, "0.9512 (0.0048)"),
        (0.5, 0.00996, "0.500 (0.010)"),  # the MCSE rounds up into the next decade
        (12345.6, 234.0, "12350 (230)"),
        (-0.00001, 0.02, "0.000 (0.020)"),  # no minus zero
        (1.7634e-5, 1.2e-6, "1.76e-05 (1.2e-06)"),
        (0.25, 0.0, "0.25"),
        (0.25, 1e-18, "0.25"),  # round-off is not Monte Carlo error
        (0.25, math.nan, "0.25"),
        (math.inf, math.nan, "inf"),
        (math.nan, math.nan, ""),
    ],
)
def test_an_estimate_is_rounded_at_its_errors_second_digit(value, mcse, text):
    assert with_error(value, mcse) == text


def test_whole_numbers_keep_their_digits_and_missing_values_are_empty():
    assert [plain(each) for each in (1234567.0, 0.123456, None, pd.NA, "a")] == ["1234567", "0.1235", "", "", "a"]


def test_errors_fold_into_their_measures_and_close_levels_stay_apart():
    table = pd.DataFrame(
        {"h": [1.00001, 1.00002], "reps": 9, "bias": [0.1234, 2.0], "bias_mcse": [0.011, 0.5], "power": math.nan}
    )
    assert formatted(table).to_dict("list") == {
        "h": ["1.00001", "1.00002"],
        "reps": ["9", "9"],
        "bias": ["0.123 (0.011)", "2.00 (0.50)"],
    }


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "@a", " =a", "\t1"])
def test_a_spreadsheet_takes_no_text_for_a_formula(text):
    header, row = csv.reader(io.StringIO(to_csv(pd.DataFrame({text: [text], "number": [-1.5], "level": ["-2"]}))))
    assert header == ["'" + text, "number", "level"]
    assert row == ["'" + text, "-1.5", "-2"]


def test_csv_keeps_every_digit_and_awkward_text():
    table = pd.DataFrame({"method": ['a, "b"\nc'], "bias": [1 / 3]})
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(to_csv(table))), table, rtol=1e-15)


def summary(method):
    return pd.DataFrame({"method": [method], "my_bias": [0.1234], "my_bias_mcse": [0.011]})


def test_markdown_escapes_markup():
    assert ss.export(summary("a|b *c* <i>\n_d $e$")).splitlines() == [
        "| method | my_bias |",
        "|---|---|",
        r"| a\|b \*c\* \<i\> \_d \$e\$ | 0.123 (0.011) |",
    ]


def test_latex_escapes_its_special_characters():
    lines = ss.export(summary(r"[5%] & $x^2$ \a{}"), "latex").splitlines()
    assert lines[0] == r"\begin{tabular}{rr}"
    assert lines[2] == r"method & my\_bias \\"
    assert lines[4] == r"{[}5\%] \& \$x\textasciicircum{}2\$ \textbackslash{}a\{\} & 0.123 (0.011) \\"


@pytest.mark.parametrize(("suffix", "kind"), [("csv", "csv"), ("md", "markdown"), ("tex", "latex")])
def test_a_files_suffix_chooses_the_format(tmp_path, suffix, kind):
    ss.export(summary("σ"), tmp_path / f"table.{suffix}")
    assert (tmp_path / f"table.{suffix}").read_text(encoding="utf-8") == ss.export(summary("σ"), kind)


def test_an_unknown_format_is_bad_input():
    with pytest.raises(ss.InputError, match="csv, markdown, latex"):
        ss.export(summary("a"), "table.xlsx")


LONG = pd.DataFrame({"n": [10, 10, 20, 20], "method": list("abab"), "bias": [0.1, 0.2, 0.3, 0.4], "bias_mcse": 0.011})


def test_an_index_is_kept_unless_it_only_counts_rows():
    assert ss.export(LONG.set_index(["n", "method"])) == ss.export(LONG)
    assert ss.export(LONG.set_index("method", drop=False)) == ss.export(LONG)
    assert ss.export(LONG.iloc[[3, 1]], "csv").splitlines()[:2] == ["n,method,bias", "20,b,0.400 (0.011)"]
    assert ss.export(LONG[["bias"]].agg(["max"]), "csv").splitlines() == [",bias", "max,0.4"]
    assert ss.export(LONG.groupby("n")["bias"].max(), "csv").splitlines() == ["n,bias", "10,0.2", "20,0.4"]


def test_tiered_headers_are_kept_and_their_errors_folded():
    wide = LONG.pivot(index="n", columns="method")
    assert ss.export(wide, "csv").splitlines()[:3] == [",bias,bias", "n,a,b", "10,0.100 (0.011),0.200 (0.011)"]
    assert ss.export(wide, "latex").splitlines()[2:5] == [r" & bias & bias \\", r"n & a & b \\", r"\hline"]
    assert ss.export(wide.swaplevel(axis=1)).splitlines()[::2] == [
        "| n | a, bias | b, bias |",
        "| 10 | 0.100 (0.011) | 0.200 (0.011) |",
    ]
