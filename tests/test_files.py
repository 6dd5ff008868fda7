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
        (b"PAR1 and no more", "damaged Parquet"),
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
