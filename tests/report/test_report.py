import base64
import itertools
import re
import subprocess
import sys
import warnings
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from numpy.testing import assert_allclose

import simstudy as ss
from simstudy.report.sample_fits import sample_fits
from simstudy.report.tables import with_error

ODD = r"_<b>$x^\oops$"  # hidden by a legend, markup in HTML, and broken mathtext


@pytest.fixture(scope="module")
def sweep():
    study = ss.regression_study(n=100, grid={"sigma": [0, 0.2, 1], "model_size": [5, 11, 25]})
    return ss.run(study, reps=60, seed=[0, 1], n_jobs=1)


def generate(rng, n, shift):
    return shift + rng.exponential(size=n)


def mean(data, shift):
    return {"estimate": data.mean(), "se": data.std(ddof=1) / len(data) ** 0.5, "estimand": shift + 1}


def median(data, shift):
    if data[0] > shift + 3:
        raise ValueError("<script>too large</script>")
    if data[1] > shift + 3:
        warnings.warn("rather large", stacklevel=1)
    return mean(data, shift) | {"estimate": np.median(data)}


@pytest.fixture(scope="module")
def own():
    claims = [ss.Claim("bias == 0", within=0.1, name="<i>unbiased</i>")]
    study = ss.Study(generate, {"mean": mean, ODD: median}, {"n": [10, 40], "shift": [0, 5]}, claims=claims, level=0.9)
    return ss.run(study, reps=200, n_jobs=1)


def lines(axes, name):
    return [line for line in axes.lines if line.get_gid() == name]


def texts(figure):
    """As they appear once matplotlib has taken out its escapes."""
    return [text.get_text().replace(r"\$", "$").replace("\n", " ") for text in figure.findobj(Text)]


def says(figure, words):
    return any(words in text for text in texts(figure))


def assert_legible(figure):
    """No label runs off the figure or into another."""
    FigureCanvasAgg(figure).draw()
    labels = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for axes in figure.axes:
        labels += [axes.title, axes.xaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            labels += [
                tick.label1 for tick in axis.get_major_ticks(len(axis.get_ticklocs())) if low <= tick.get_loc() <= high
            ]
    boxes = [(label.get_text(), label.get_window_extent().padded(-0.5)) for label in labels if label.get_text()]
    for text, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    for (first, one), (second, other) in itertools.combinations(boxes, 2):
        assert not one.overlaps(other), (first, second)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, *names):
        return [attributes[name] for _, attributes in self.tags for name in names if name in attributes]


def test_imse_is_drawn_pooled_with_its_error_and_the_theory(sweep):
    (axes,) = sweep.plot("imse").axes
    expected = sweep.summary("seed", "sigma == 1")
    assert_allclose(lines(axes, "imse")[2].get_xydata(), expected[["model_size", "imse"]])
    assert_allclose(lines(axes, "imse_theory")[2].get_ydata(), expected["imse_theory"])
    low, high, _ = lines(axes, "bars")[2].get_ydata().reshape(-1, 3).T
    assert_allclose((high - low) / 2, 1.96 * expected["imse_mcse"])


def test_zeros_are_marked_at_the_foot_of_a_log_scale(sweep):
    (axes,) = sweep.plot("imse").axes
    (marked,) = lines(axes, "off the scale")
    assert axes.get_yscale() == "log"
    assert_allclose(marked.get_xydata(), [[11, axes.get_ylim()[0]], [25, axes.get_ylim()[0]]])
    assert says(axes.figure, "Triangles")


def test_the_parts_of_imse_match_the_summary(sweep):
    (axes,) = sweep.plot("imse_parts", where="sigma == 1", log=False).axes
    expected = sweep.summary("seed", "sigma == 1")
    for name in ("imse", "var_empirical", "imse_theory"):
        assert_allclose(lines(axes, name)[0].get_ydata(), expected[name])
    assert_allclose(lines(axes, "bias2")[0].get_ydata()[0], expected["bias2"][0])


def test_sample_fits_have_sigma_down_and_size_across(sweep):
    figure = sweep.plot("fits")
    assert figure.axes[0].get_gridspec().get_geometry() == (3, 3)
    titles = [f"sigma={sigma}, model_size={size}" for sigma in (0, 0.2, 1) for size in (5, 11, 25)]
    assert [axes.get_title() for axes in figure.axes] == titles
    sample = sweep.samples("sigma == 0.2 and model_size == 25 and seed == 0").iloc[0]
    assert_allclose(
        np.interp(sample["x"], *lines(figure.axes[5], "fit")[0].get_data()), sample["prediction"], atol=1e-12
    )
    assert_allclose(lines(figure.axes[5], "data")[0].get_ydata(), sample["data_y"])
    x, truth = lines(figure.axes[0], "truth")[0].get_data()
    assert_allclose(truth, 0.5 * np.sin(5 * x), atol=0.02)  # between the nodes too


def test_variances_along_x_match_the_pointwise_table(sweep):
    figure = sweep.plot("variance")
    assert [axes.get_title() for axes in figure.axes] == ["sigma=0.2", "sigma=1"]
    assert says(figure, "without noise are left out") and not says(figure, "Only")
    expected = sweep.pointwise("seed", "sigma == 1 and model_size == 11").set_index("x")
    assert_allclose(lines(figure.axes[1], "var_estimated")[1].get_ydata(), expected["var_estimated"])
    x, empirical = lines(figure.axes[1], "var_empirical")[1].get_data()
    assert len(x) > 5
    assert_allclose(empirical, expected["var_empirical"][x])


def test_any_measure_goes_against_any_factor_or_along_x(sweep):
    figure = sweep.plot("coverage", x="sigma", colour=[], panels="seed", where="model_size == 5")
    expected = sweep.summary(where="model_size == 5 and sigma > 0 and seed == 1")
    assert figure.axes[1].get_title() == "seed=1"
    assert_allclose(lines(figure.axes[1], "coverage")[0].get_xydata(), expected[["sigma", "coverage"]])
    where = "sigma == 1 and model_size == 5"
    (axes,) = sweep.plot("coverage", x="x", where=where).axes
    assert_allclose(lines(axes, "coverage")[0].get_xydata(), sweep.pointwise("seed", where)[["x", "coverage"]])


def test_a_measure_can_be_the_axis(sweep):
    (axes,) = sweep.plot("imse", x="q").axes
    assert_allclose(lines(axes, "imse")[1].get_xydata(), sweep.summary("seed", "sigma == 0.2")[["q", "imse"]])


def test_a_level_keeps_its_colour_where_another_is_undefined(sweep):
    colours = [lines(sweep.plot(name).axes[0], name)[-1].get_color() for name in ("imse", "coverage")]
    assert colours[0] == colours[1]


def dashes(axes):
    """The heights of the reference lines."""
    return [line.get_ydata()[0] for line in axes.lines if line.get_gid() is None and line.is_dashed()]


def test_a_regression_is_drawn_at_its_own_level(tmp_path):
    results = ss.run(ss.regression_study(n=40, level=0.8, grid={"sigma": [0.2, 1]}), reps=10, n_jobs=1)
    for figure in (results.plot("coverage"), results.plot("coverage_along_x"), results.plot("coverage", x="x")):
        assert {height for axes in figure.axes for height in dashes(axes)} == {0.8}
    assert says(results.plot("fits"), "80% band")
    assert "95%" not in Page(results.report(tmp_path)).text


def test_a_swept_level_gives_each_panel_its_own_line():
    results = ss.run(ss.regression_study(grid={"n": [40, 80], "level": [0.5, 0.95]}), reps=10, n_jobs=1)
    roles = {"x": "n", "colour": [], "panels": "level"}
    for figure in (results.plot("coverage", **roles), ss.plot(results.summary(), "coverage", **roles)):
        assert [dashes(axes) for axes in figure.axes] == [[0.5], [0.95]]
    assert says(results.plot("fits", where="level == 0.5"), "50% band")
    stems = results.plot("lollipop", measure="coverage").axes[0].lines[2]
    assert list(stems.get_xdata()[::3]) == [0.5, 0.95, 0.5, 0.95]


def test_a_users_factor_named_level_is_not_the_nominal_level():
    study = ss.Study(lambda rng, level: generate(rng, 10, level), mean, {"shift": [0], "level": [0.2, 0.3]})
    assert dashes(ss.run(study, reps=10, n_jobs=1).plot("coverage").axes[0]) == [0.95]


@pytest.mark.parametrize(
    ("band", "expected"),
    [({"lower": [0.9, 1.9], "upper": [1.05, 2.02]}, [[0.9, 1.05], [1.9, 2.02]]), ({}, [[0.93, 1.07], [1.94, 2.06]])],
    ids=["asymmetric", "older store"],
)
def test_a_sample_fit_is_drawn_with_its_stored_limits(band, expected):
    sample = {"x": [0, 1], "true_value": [0, 3], "prediction": [1, 2], "half_width": [0.07, 0.06], **band}
    samples = pd.DataFrame([{name: np.array(values, float) for name, values in sample.items()}])
    (axes,) = sample_fits(pd.DataFrame({"reps": [1]}), lambda cell: samples, level=0.9).axes
    assert_allclose(lines(axes, "bars")[0].get_ydata().reshape(-1, 3)[:, :2], expected)


@pytest.mark.parametrize("ends", [(9.6e4, 2e5), (0.7, 9), (0.04, 2), (1e-9, 1e3)])
def test_a_log_scale_of_any_length_has_legible_ticks(ends):
    table = pd.DataFrame({"n": [1, 2] * 12, "k": np.repeat(range(12), 2), "reps": 5, "empse": ends * 12})
    figure = ss.plot(table, "empse", x="n", colour=[], log=True)
    low, high = figure.axes[0].get_ylim()
    assert sum(low <= tick <= high for tick in figure.axes[0].get_yticks()) >= 2
    assert_legible(figure)


def test_the_users_layout_settings_do_not_change_the_report(tmp_path):
    results = ss.run(ss.Study(lambda rng: rng.normal(), lambda data: data), 5, n_jobs=1)
    results.report(tmp_path / "usual")
    with matplotlib.rc_context({"figure.constrained_layout.use": True}):
        results.report(tmp_path / "theirs")
    for name in ("lollipop.png", "lollipop.pdf"):
        assert len({(tmp_path / folder / "figures" / name).read_bytes() for folder in ("usual", "theirs")}) == 1


def test_cases_that_sweep_different_factors_get_their_own_axes():
    cases = {"rate": {"grid": {"n": [50, 800]}}, "size": {"grid": {"model_size": [5, 11, 15]}}}
    figure = ss.run(ss.regression_study(n=60, cases=cases), reps=20, n_jobs=1).plot("imse")
    assert [(axes.get_title(), axes.get_xlabel()) for axes in figure.axes] == [("rate", "n"), ("size", "model_size")]


@pytest.mark.parametrize(
    "settings",
    [
        {"sigma": 0},
        {"points": [1.0]},
        {"truth": {"name": "formula", "expr": "x1 * x2"}, "model": "legendre", "model_size": 6, "design": "uniform"},
        {"model": "legendre", "grid": {"model_size": [5, 30, 40]}, "method": {"name": "delta", "scale": "known"}},
        {"grid": {"model.penalty": [0, 0.01, 1, 100]}},
    ],
    ids=["all zero", "one point", "two inputs", "infinite variance", "zero among geometric levels"],
)
def test_awkward_studies_stay_legible(settings):
    figures = ss.run(ss.regression_study(n=30, **settings), reps=20, n_jobs=1).figures()
    assert {"imse_parts", "fits"} <= set(figures)
    for figure in figures.values():
        assert_legible(figure)


def test_the_standard_figures_are_legible(sweep, own):
    figures = sweep.figures(), own.figures()
    assert list(figures[0]) == ["imse", "imse_parts", "fits", "variance", "var_ratio", "coverage"]
    assert list(figures[1]) == ["lollipop", "bias", "empse", "coverage", "power", "nested_loop", "zip"]
    for figure in [*figures[0].values(), *figures[1].values()]:
        assert_legible(figure)


@pytest.mark.parametrize("name", ["bias", "lollipop", "nested_loop"])
def test_a_large_table_is_thinned_and_the_figure_says_so(name):
    table = pd.MultiIndex.from_product([range(10), range(10), range(10), list("abcdefghij")]).to_frame(index=False)
    table = table.set_axis(["a", "b", "c", "method"], axis=1).assign(reps=5, bias=np.arange(10_000.0), bias_mcse=1)
    figure = ss.plot(table, name)
    drawn = np.unique(
        np.concatenate(
            [
                line.get_ydata() if name != "lollipop" else line.get_xdata()
                for axes in figure.axes
                for line in lines(axes, "bias")
            ]
        )
    )
    assert len(figure.axes) <= 12
    assert says(figure, f"Only {len(drawn):,} of 10,000 rows")
    assert_legible(figure)


def test_infinite_values_are_marked_and_missing_ones_left_out():
    table = pd.DataFrame({"n": [1, 2, 3, 4], "reps": 5, "mse": [1, np.inf, np.nan, 2], "mse_mcse": [0.1, np.nan] * 2})
    (axes,) = ss.plot(table, "mse").axes
    assert_allclose(lines(axes, "off the scale")[0].get_xydata(), [[2, axes.get_ylim()[1]]])
    assert says(axes.figure, "not defined in 1 of 4 rows")


def test_a_huge_mean_sets_the_scale_only_if_it_is_sure():
    table = pd.DataFrame({"n": [1, 2, 3], "reps": 5, "mse": [1, 2, 1e20]})
    tops = [ss.plot(table.assign(mse_mcse=[0.1, 0.1, mcse]), "mse").axes[0].get_ylim()[1] for mcse in (1e20, 1e18)]
    assert tops[0] < 3 and tops[1] > 1e20


def test_lollipop_and_nested_loop_match_the_summary(own):
    expected = own.summary().query("method != 'mean'")
    (axes,) = own.plot("lollipop", measure="coverage").axes
    assert_allclose(lines(axes, "coverage")[1].get_xdata(), expected["coverage"])
    assert [0.9, 0.9] in [list(line.get_xdata()) for line in axes.lines]  # the study's own level
    steps, loops = own.plot("nested_loop", measure="bias", order=["shift", "n"]).axes
    assert_allclose(lines(steps, "bias")[1].get_ydata()[::2], expected.sort_values(["shift", "n"])["bias"])
    assert list(np.sign(np.diff(lines(loops, "n")[0].get_ydata()[::2]))) == [1, -1, 1]


def test_a_factor_that_some_rows_lack_is_not_taken_for_the_method():
    table = pd.DataFrame({"k": [1, 2, np.nan], "reps": 5, "bias": 0.1})
    (axes,) = ss.plot(table, "lollipop").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["k=1", "k=2", "k=none"]
    assert len(lines(axes, "bias")) == 1


def test_the_zip_has_the_summarys_coverage_with_misses_on_top(own):
    for axes, row in zip(own.plot("zip").axes, own.summary().itertuples(), strict=True):
        covers, misses = (lines(axes, name)[0].get_ydata()[::3] for name in ("covers", "misses"))
        assert len(covers) + len(misses) == row.nsim
        assert len(covers) / row.nsim == pytest.approx(row.coverage)
        assert covers.max() < misses.min()


@pytest.mark.parametrize("grid", [None, {"df": [1]}, {"df": [1, 2]}])
def test_the_zip_needs_no_factor_and_takes_none_for_degrees_of_freedom(grid):
    def analyse(data, df=0):
        return {"estimate": data, "se": 0.5, "estimand": 0}

    results = ss.run(ss.Study(lambda rng: rng.normal(), analyse, grid), reps=50, n_jobs=1)
    misses = lines(results.plot("zip").axes[0], "misses")[0].get_ydata()[::3]
    assert 1 - len(misses) / 50 == pytest.approx(results.summary()["coverage"][0])


def test_estimates_made_elsewhere_are_plotted():
    table = pd.DataFrame({"b": [0.5, 0.7, 1.0, 0.4, 0.6, np.nan], "s": 0.2, "how": list("AAABBB")})
    names = {"estimate": "b", "se": "s", "estimand": 0.5, "method": "how"}
    first, second = ss.plot(table, "zip", **names).axes
    assert_allclose(lines(first, "misses")[0].get_xdata()[:2], [0.5 - 0.392, 0.5 + 0.392], atol=0.01)
    assert "coverage 1" in second.get_title()
    (axes,) = ss.plot(ss.performance(table, **names), "lollipop", measure="bias").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["how=A", "how=B"]
    assert_allclose([line.get_xdata()[0] for line in lines(axes, "bias")], [0.7 / 3, 0], atol=1e-12)


def test_users_text_is_shown_as_written(own):
    figure = own.plot("bias")
    assert ODD in texts(figure.legends[0])
    assert_legible(figure)  # drawing it as mathtext would raise


def test_cells_and_replicates_can_be_chosen_by_rows_and_count(own):
    table = own.replicates(own.summary().tail(1), first=3)
    assert table[["n", "shift", "replicate"]].drop_duplicates().to_numpy().tolist() == [[40, 5, k] for k in range(3)]
    with pytest.raises(ss.InputError, match="No cell matches"):
        own.summary(where=pd.DataFrame({"n": [7]}))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("covrage", {}, "did you mean `coverage`"),
        ("coverage", {"x": "sigmaa"}, "did you mean `sigma`"),
        ("coverage", {"color": "sigma"}, "did you mean `colour`"),
        ("coverage", {"where": "sigma == 0"}, "empty in every row"),
        ("parameter_coverage", {}, "No parameters were recorded"),
        ("L", {"x": "x"}, "Unknown column `x`"),
        ("nested_loop", {"where": "sigma == 1 and model_size == 5"}, "needs a factor that varies"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_bad_input(sweep, name, options, message):
    with pytest.raises(ss.InputError, match=message):
        sweep.plot(name, **options)


def test_the_page_is_self_contained_in_order_and_escaped(own, tmp_path):
    page = Page(own.report(tmp_path))
    assert page.values("id") == ["verdicts", "figures", "summary", "failures", "reproduce"]
    assert all(link.startswith(("#", "data:")) for link in page.values("src", "href"))
    assert not {"script", "b", "i"} & {tag for tag, _ in page.tags}
    for words in (ODD, "<i>unbiased</i>", "<script>too large</script>", "rather large", own.verdicts()["reason"][0]):
        assert words in page.text
    assert f"{len(own.failures())} failures" in page.text
    embedded = {base64.b64decode(source.partition(",")[2]) for source in page.values("src")}
    assert embedded == {path.read_bytes() for path in tmp_path.glob("figures/*.png")}
    assert [path.read_bytes()[:4] for path in tmp_path.glob("figures/*.pdf")] == [b"%PDF"] * 7


def test_recorded_parameters_get_a_table_and_a_coverage_figure(tmp_path):
    line = {"name": "formula", "expr": "1 + 2*x"}
    settings = {"truth": line, "model": "linear", "parameters": True, "derive": {"ratio": "b1/b0"}, "level": 0.8}
    results = ss.run(ss.regression_study(**settings, grid={"n": [20, 50]}), reps=40, seed=[0, 1], n_jobs=1)
    page = Page(results.report(tmp_path))
    assert page.values("id")[2:4] == ["summary", "parameters"]
    for row in results.parameters().itertuples():
        for name in ("bias", "coverage", "width"):
            assert with_error(getattr(row, name), getattr(row, f"{name}_mcse")) in page.text
    assert (tmp_path / "figures" / "parameter_coverage.pdf").exists()

    figure, expected = results.plot("parameter_coverage"), results.parameters("seed")
    assert [axes.get_title() for axes in figure.axes] == ["b0", "b1", "ratio"]
    for axes in figure.axes:
        own = expected[expected["target"] == axes.get_title()]
        assert_allclose(lines(axes, "coverage")[0].get_xydata(), own[["n", "coverage"]])
        assert dashes(axes) == [0.8]
    assert_legible(figure)


def test_pdfs_embed_truetype_fonts(sweep, tmp_path):
    ss.run(ss.Study(lambda rng: rng.normal(), lambda data: data), 5, n_jobs=1).report(tmp_path)
    sweep.plot("imse").savefig(tmp_path / "mine.pdf")
    for path in (tmp_path / "figures" / "lollipop.pdf", tmp_path / "mine.pdf"):
        assert b"/FontFile2" in path.read_bytes()
        assert b"/Type3" not in path.read_bytes()


def test_only_our_stale_figures_are_removed(tmp_path):
    def report(name):
        ss.run(ss.Study(lambda rng: rng.normal(), lambda data, n: {name: data}, {"n": [1, 2]}), 5, n_jobs=1).report(
            tmp_path
        )

    report("old")
    (tmp_path / "figures" / "mine.png").write_bytes(b"mine")
    report("new / $")
    left = sorted(path.name for path in tmp_path.glob("figures/[!.]*"))
    assert left == ["lollipop.pdf", "lollipop.png", "mine.png", "new.pdf", "new.png"]


def test_a_run_writes_the_report_and_the_command_rebuilds_it(cli, tmp_path):
    run = ("sigma=0", "n=40", "reps=5", "n_jobs=1", "out=out")
    assert cli(*run, "report=false").returncode == 0
    assert not (tmp_path / "out" / "report.html").exists()
    assert cli("report", "out").returncode == 0
    assert "report=false" in Page(tmp_path / "out" / "report.html").text
    assert cli(*run).returncode == 0
    text = Page(tmp_path / "out" / "report.html").text
    assert f"simstudy {' '.join(run)}\n" in text
    assert f"numpy {np.__version__}" in text
    assert re.search(r"^sigma: 0$", text, re.MULTILINE)


def test_failed_and_unfinished_studies_get_a_page(tmp_path, cli):
    with pytest.raises(ss.RunError):
        ss.run(ss.Study(lambda rng: 0, lambda data: {"ratio": 1 / data}), reps=50, n_jobs=1, out="failed")
    text = Page(ss.load("failed").report()).text
    assert "No measure has a value" in text
    assert "ZeroDivisionError" in text
    assert cli("-m", "sigma=0,1", "n=40", "reps=8", "n_jobs=1", "shard=1/2", "out=half").returncode == 0
    assert cli("sigma=2", "n=40", "reps=1", "n_jobs=1", "shard=1/2", "out=half").returncode == 0
    assert "replicates asked for are not there" in Page(ss.load("half").report()).text


def test_drawing_leaves_pyplot_and_its_settings_alone():
    script = """
import sys, matplotlib, pandas, simstudy
before = repr(dict.items(matplotlib.rcParams))
simstudy.plot(pandas.DataFrame({"n": [1, 2], "reps": 5, "bias": 0.1}), "bias")._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
assert before == repr(dict.items(matplotlib.rcParams))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
