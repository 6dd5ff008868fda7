"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import simstudy as ss

X, Y = [0.5, 1.25, 2.0, -3.5, 1500.0], [1022.0, 1300.0, 1710.0, 15.0, 250000.0]
CLEAN = "dose,réponse,site\n0.5,1022,a\n1.25,1300,a\n2,1710,b\n-3.5,15,b\n1500,250000,b\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame({"dose": X, "réponse": Y})


@pytest.fixture
def read(tmp_path):
    def fit(content, **options):
        path = tmp_path / "data"
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ss.fit("réponse ~ a + b*dose", path, **options)

    return fit


def assert_clean(fit):
    assert_array_equal([fit.data.x[:, 0], fit.data.y], [X, Y])
    assert fit.n_dropped == 0


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "thousands with points": GERMAN.replace("1022", "1.022").replace("250000", "250.000"),
    "thousands with commas": CLEAN.replace("1022", '"1,022"').replace("1500", '"1,500.0"'),
    "thousands with spaces": GERMAN.replace("250000", "250\u202f000"),
    "a typeset minus": CLEAN.replace("-", "−"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "a title": "Dose, and what it did\nExported,2024\n\n" + CLEAN,
    "a hint of the delimiter": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("a\n", "a\n\n,,\n") + "\n\n",
    "case and spaces": CLEAN.replace("dose,réponse", " Dose , RÉPONSE"),
    "a decomposed accent": CLEAN.replace("é", "e\u0301"),
    "units": CLEAN.replace("site\n", "site\nmg,counts/s,\n"),
    "comments": "# a run\n" + CLEAN.replace("a\n2", "a\n# a pause\n2"),
    "a second header": CLEAN.replace("a\n2", "a\ndose,réponse,site\n2"),
    "a total and a remark": CLEAN + "1500.25,254047,Total\nSource: the lab\n",
    "trailing commas": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,,\n"),
    "a note over two lines": CLEAN.replace("15,b", '15,"b,\nor c"'),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_files(read, form):
    assert_clean(read(SAVED[form]))


def test_workbooks(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["a trial"]}).to_excel(book, sheet_name="Notes")
        FRAME.astype(object).replace(1.25, "1,25").to_excel(book, sheet_name="May", startrow=3, startcol=1, index=False)
        book.sheets["May"]["A1"] = "Results"
    assert_clean(read((tmp_path / "book.xlsx").read_bytes()))
    with pd.ExcelWriter(tmp_path / "book.xlsx", mode="a") as book:
        FRAME.astype(object).replace(1710.0, "1.710").to_excel(book, sheet_name="June")
    content = (tmp_path / "book.xlsx").read_bytes()
    with pytest.raises(ss.InputError, match=r"May, June .* choose one"):
        read(content)
    with pytest.raises(ss.InputError, match=r"`1\.710` in row 4"):
        read(content, sheet="June")
    assert_clean(read(content, sheet="June", decimal=","))


def test_parquet(read):
    assert_clean(read(FRAME.to_parquet()))
    assert_clean(read(FRAME.set_index("dose").to_parquet()))


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "data.csv").write_bytes(CLEAN.replace("réponse", "ответ").encode("cp1251"))
    assert_clean(ss.fit("ответ ~ a + b*dose", tmp_path / "data.csv", encoding="cp1251"))


@pytest.mark.parametrize("seed", range(5))
def test_every_digit_survives(read, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((50, 2)) * 10 ** rng.uniform(-9, 9, (50, 2)), columns=FRAME.columns)
    for style in ({}, {"sep": ";", "decimal": ","}, {"sep": "\t", "decimal": ","}, {"quoting": 1, "decimal": ","}):
        assert_array_equal(read(frame.to_csv(**style)).data.y, frame["réponse"])


@pytest.mark.parametrize("blank", ["", " ", "NA", "n/a", "NaN", "#N/A", "-"])
def test_missing_values_are_counted(read, blank):
    fit = read("Title\n\n" + CLEAN.replace("1300", blank).replace("15,b", "15,"))
    assert (fit.n, fit.n_dropped) == (4, 1) and "1 row was dropped for missing values (row 5)" in str(fit)


def test_text_in_rows_that_are_not_selected_does_no_harm(read):
    assert_array_equal(read(CLEAN.replace("1022", "spilt"), where="site == 'b'").data.y, Y[2:])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ("", "is empty"),
        ("dose,réponse\n", "no data"),
        ("# A trial of 2 doses\ndose,réponse\n", "no data"),
        ("1,2\n3,4\n5,6\n", "add a row of column names"),
        ("\n" + CLEAN.replace("1300", "<0.1"), "Row 4 has `<0.1` in the column `réponse`"),
        (CLEAN.replace("1300", "inf"), "not finite in row 3"),
        (CLEAN.replace("1.25", "1,25"), "Row 3 .* more cells than the header"),
        (GERMAN.replace("1,25", "1.25"), "Row 3 has `1.25`"),
        ("dose;réponse\n1;1.022\n2;1.300\n3;15\n", "`1.022` in row 2 .* decimal or thousands"),
        ('dose,réponse,wells\n1,1.022,"1,2"\n2,1.300,3\n', "decimal or thousands"),
        (CLEAN.replace("site", "dose"), "Columns 1 and 3 are both called `dose`"),
        (CLEAN.replace("1300,a", '1300,"a'), "quotation opened in row 3"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (FRAME.to_parquet()[:-20], "damaged Parquet"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "is not text"),
    ],
    ids=lambda value: str(value)[-24:].encode("ascii", "ignore").decode(),
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(ss.InputError, match=message):
        read(content)


def test_a_label_spelt_two_ways_is_refused(read):
    with pytest.raises(ss.InputError, match="both `north` and `North`"):
        read(CLEAN.replace("15,b", "15,North").replace(",b", ",north"), where="site == 'north'")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


BARE = "0.5,1022\n1.25,1300\n2,1710\n-3.5,15\n1500,250000\n"
UNHEADED = {
    "commas": BARE,
    "spaces": BARE.replace(",", "  "),
    "decimal commas": BARE.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": "0,5 1022,0\n1,25 1300,0\n2,0 1710,0\n-3,5 15,0\n1500,0 250000,0\n",
    "byte-order mark": BARE.encode("utf-8-sig"),
    "trailing commas": BARE.replace("\n", ",\n"),
    "an empty first column": "," + BARE.strip().replace("\n", "\n,"),
    "a title with the formula's words": "A scan of y against x\n\n" + BARE,
    "a title and spaces": "Scan 3 of a sample\n" + BARE.replace(",", " "),
    "a comment": "# y against x\n" + BARE.replace(",", " "),
    "a padded title": "Scan\0\0\0 of quartz\0\0\0\r\n" + BARE + "\0\0\0",
}


@pytest.mark.parametrize("form", UNHEADED)
def test_columns_with_no_header_are_x_and_y(saved, form):
    fit = ss.fit("y ~ a + b*x", saved(UNHEADED[form]))
    assert_clean(fit)
    assert "no header, so its columns are called x and y" in str(fit)


@pytest.mark.parametrize("seed", range(6))
def test_no_row_is_lost_as_a_header(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-9999, 9999, (12, 3)) / 10 ** rng.integers(0, 3)
    frame, path = pd.DataFrame(values), tmp_path / ("data.xlsx" if seed % 2 else "data.csv")
    (frame.to_excel if seed % 2 else frame.to_csv)(path, header=False, index=False)
    fit = ss.fit("y ~ a*x2 + b*x1", path)
    assert_array_equal(fit.data.y, values[:, 2])
    np.savetxt(tmp_path / "new.txt", values[:, :2])
    for new in (path, tmp_path / "new.txt"):
        np.testing.assert_allclose(fit.predict(new)["estimate"], values[:, 2] - fit.residuals, atol=1e-8)


def test_a_first_row_with_a_gap_a_label_or_a_slip_is_data(saved):
    assert ss.fit("y ~ a + b*x", saved("7,NA\n" + BARE)).n_dropped == 1
    assert_clean(ss.fit("y ~ a + b*x2", saved("a," + BARE.strip().replace("\n", "\nb,"))))
    with pytest.raises(ss.InputError, match=r"Row 1 has `<0\.1`"):
        ss.fit("y ~ a + b*x", saved("7,<0.1\n" + BARE))
    with pytest.raises(ss.InputError, match=r"Row 1 .* a header or faulty data"):
        ss.fit("y ~ a + b*x", saved("7,#DIV/0!\n" + BARE))


def test_named_columns_are_not_renamed(saved):
    with pytest.raises(ss.InputError, match="dose"):
        ss.fit("y ~ a + b*x", saved("réponse,dose\n" + BARE))


def test_a_header_of_numbers_that_the_model_names(saved, tmp_path):
    pd.DataFrame({2019: X, 2020: Y}).to_excel(tmp_path / "years.xlsx", index=False)
    for path in (saved("2019,2020\n" + BARE), tmp_path / "years.xlsx"):
        fit = ss.fit("`2020` ~ a + b*`2019`", path)
        assert_clean(fit)
    assert len(fit.predict(saved("2019\n1\n2\n"))) == 2
    assert len(fit.predict(saved("2018\n2019\n2020\n"))) == 3


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_a_header_behind_a_hash(read, tmp_path, delimiter):
    np.savetxt(tmp_path / "data", FRAME, delimiter=delimiter, header=delimiter.join(FRAME), encoding="utf-8")
    assert_clean(read(None))


def test_new_rows_with_no_header(read, saved, caplog):
    fit = read(CLEAN)
    assert_array_equal(fit.predict(saved("1\n4\n12\n")), fit.predict([1, 4, 12]))
    assert "no header, so its column is dose" in caplog.text
    with pytest.raises(ss.InputError, match="which is which"):
        fit.predict(saved(BARE))
    with pytest.raises(ss.InputError, match="decimal marks"):
        ss.fit("y ~ a + b*x", saved(BARE)).predict(saved("1,5\n2,5\n"))


def test_nul_bytes_are_padding_only_outside_the_data(read):
    assert_clean(read("Taken with\0\0\0,X1\0\0\r\n\0\0\0\r\n" + CLEAN.replace("site", "site\0\0") + "\0" * 9))
    for content in (CLEAN.replace("1300", "13\0\x0000"), CLEAN.encode("utf-16-le"), CLEAN.encode("utf-16-be")):
        with pytest.raises(ss.InputError, match="is not text"):
            read(content)


@pytest.mark.parametrize(("real", "named"), [("cp1252", "utf-8"), ("utf-8", "ascii"), ("utf-16", "utf-8")])
def test_a_named_encoding_is_never_replaced(read, real, named):
    assert_clean(read(CLEAN.encode(real), encoding=real))
    with pytest.raises(ss.InputError, match=f"is not {named} text"):
        read(CLEAN.encode(real), encoding=named)


@pytest.mark.parametrize("name", ["PAR1", "PK", "PARE"])
def test_a_name_that_begins_like_a_binary_file(saved, name):
    assert_clean(ss.fit(f"y ~ a + b*{name}", saved(f"{name},y\n{BARE}Measured by {name}")))


@pytest.mark.parametrize("row", [2, 6, 7])
@pytest.mark.parametrize("cells", ["5,1\0\0\0", "5,1\x002", "5\0,12", "\0\x005,12", "5,\0\0", "\0\0\0\0"])
def test_nul_bytes_among_the_data_are_refused(read, row, cells):
    lines = ["dose,réponse", "1,2.1", "2,3.9", "3,6.1", "4,8.0", "5,10.2", "6,12.1"]
    lines[row - 1] = cells
    if row == 7 and not cells.strip("\0"):  # padding after the last line
        assert len(read("\n".join(lines)).data.y) == 5
        return
    with pytest.raises(ss.InputError, match=f"Row {row} has"):
        read("\n".join(lines))


def test_a_wrong_encoding_is_named(read):
    with pytest.raises(ss.InputError, match="is not latin-1 text"):
        read(CLEAN.encode("utf-16"), encoding="latin-1")
