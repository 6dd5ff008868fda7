"""Running again into one folder: only what changed is recomputed, and two versions never share a table."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored_studies

import simstudy as ss
from simstudy.engine import blocks
from simstudy.engine.blocks import Prepared, run_block
from simstudy.engine.cells import Job

SOURCE = """
import os, time
import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
SCALE, OUTLIER = 2, 50
P = {"rare": 1}
LAWS = {"normal": lambda rng, n: rng.normal(size=n)}
MODEL, calls, cache, count = make_pipeline(LinearRegression()), [], {}, 0
def shift(x):
    return x + 1
def generate(rng, n, law, scale=SCALE):
    global count
    count += 1
    P["n"] = n
    y = shift(scale * LAWS[law](rng, P["n"])) + float(os.environ.get("HIDDEN_DATA", 0))
    if y[0] > 7:
        y[1] = OUTLIER * P["rare"] * P.get("extra", 1)
    return y
def mean(data):
    calls.append(1)
    if len(data) not in cache:
        cache[len(data)] = len(data) ** 0.5
    return {"estimate": np.mean(data), "se": data.std() / cache[len(data)], "estimand": 1}
def median(data):
    return {"estimate": np.median(data) + float(os.environ.get("HIDDEN_METHOD", 0)), "estimand": 1}
def line(data):
    return {"estimate": MODEL.fit(np.arange(len(data))[:, None] - 1.0, data).predict([[0.0]])[0], "estimand": 1}
"""


def namespace(*edits, source=SOURCE):
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    exec(source, found := {"__name__": "__main__"})
    return found


def study_of(code, methods=("mean", "median"), n=(3, 5), law=("normal",)):
    return ss.Study(code["generate"], {name: code[name] for name in methods}, {"n": n, "law": law})


def stored(folder):
    blocks = [block for path in folder.glob("parts/*.json") for block in json.loads(path.read_text())["blocks"]]
    return sum(block["stop"] - block["start"] for block in blocks)


def assert_same(first, second):
    for name in ("summary", "replicates", *["pointwise"] * (first.kind == "regression")):
        pd.testing.assert_frame_equal(getattr(first, name)(), getattr(second, name)(), check_exact=True)


@pytest.fixture
def rerun(tmp_path):
    """Runs a study into the folder, checks it against a clean run, and gives the number of replicates it computed."""

    def run(study, reps=40, n_jobs=1, **options):
        before = stored(tmp_path)
        run.results = ss.run(study, reps, n_jobs=n_jobs, out=tmp_path, **options)
        assert_same(run.results, ss.run(study, reps, n_jobs=1, **options))
        return stored(tmp_path) - before

    return run


def test_methods_and_levels_are_added_mended_and_restored_alone(rerun, tmp_path):
    first, mended = namespace(), namespace("np.median(data)", "np.sort(data)[1]")
    assert rerun(study_of(first)) == 4 * 40 and rerun.results.account is None
    assert rerun(study_of(first, ["line", "mean", "median"])) == 2 * 40
    assert rerun.results.account == "Reusing `mean`, `median` in 2 cells; computing `line` in 2 cells (new)."
    assert rerun(study_of(mended, ["line", "mean", "median"])) == 2 * 40
    assert "computing `median` in 2 cells (`median` changed)" in rerun.results.account
    assert rerun(study_of(mended, ["line", "mean", "median"], n=(3, 4, 5))) == 3 * 40
    assert rerun(study_of(first, ["line", "mean", "median"], n=(3, 4, 5))) == 40  # the old `median`, at n = 4
    assert_same(ss.load(tmp_path), rerun.results)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("x + 1", "x + 2", "`shift`"),
        ("SCALE, OUTLIER = 2", "SCALE, OUTLIER = 3", "`scale` in `generate`"),
        ("2, 50", "2, 51", "`OUTLIER` in `generate`"),
        ("y[0] > 7", "y[0] > 8", "`generate`"),
        ('"rare": 1', '"rare": 2', "`P` in `generate`"),
        ("rng.normal(size=n)", "rng.normal(size=(n,))", "`generate`"),
    ],
)
def test_an_edit_is_seen_even_in_a_branch_that_is_never_taken(rerun, old, new, named):
    rerun(study_of(namespace()))
    assert rerun(study_of(namespace(old, new))) == 4 * 40
    assert f"({named} changed)" in rerun.results.account


def test_a_new_entry_that_the_code_looks_up_is_an_edit(rerun):
    plain = ('    P["n"] = n\n', "", 'P["n"]', "n")
    rerun(study_of(namespace(*plain)))
    assert rerun(study_of(namespace(*plain, '"rare": 1', '"rare": 1, "extra": 2'))) == 4 * 40


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_harmless_changes_keep_everything(rerun, monkeypatch, n_jobs):
    methods, code = ["mean", "line"], namespace()
    rerun(study_of(code, methods), n_jobs=n_jobs)  # which refits the estimator here, and fills the cache and counters
    assert rerun(study_of(code, methods), n_jobs=n_jobs) == 0
    tidied = '    "Add one."\n    # why\n    return (\n        x\n        + 1\n    )'
    monkeypatch.setenv("UNRELATED", "1")
    monkeypatch.setattr("simstudy.engine.manifest._versions", lambda: {"simstudy": "9", "python": "3.0.0"})
    code = namespace(
        "    return x + 1", tidied, "(rng, P", "(rng,\n P", "LAWS = {", 'LAWS = {"t": lambda r, n: r.random(n), '
    )
    assert rerun(study_of(code, methods)) == 0
    assert rerun(study_of(code, methods, law=["normal", "t"])) == 4 * 40


@pytest.mark.parametrize(
    "source",
    [
        "C = {'limit': 'LIMIT'}\ndef limit():\n    C['limit'] = float(C['limit'])\n    return C['limit']",
        "C = {} if LIMIT == 9 else {'k': LIMIT}\ndef limit(): return C.setdefault('k', 9)",
        "C = None if LIMIT == 9 else LIMIT\ndef limit():\n    global C\n    C = C or 9\n    return C",
    ],
)
def test_a_setting_that_the_code_fills_in_still_counts(rerun, source):
    def study(limit):
        code = namespace(source=f"{source}\ndef clip(data): return min(data, limit())".replace("LIMIT", limit))
        return ss.Study(lambda rng: rng.normal(), code["clip"])

    for limit in "987":
        unchanged = study(limit)
        assert [rerun(unchanged), rerun(unchanged), rerun(study(limit))] == [40, 0, 0]


def test_an_estimator_refitted_by_hand_is_no_edit_and_a_setting_changed_by_hand_is(rerun):
    code = namespace("def line(data):", "C = {'k': '9'}\ndef line(data):\n    C['k'] = float(C['k'])")
    study = study_of(code, ["line"], n=(3, 4, 5, 6))
    rerun(study, n_jobs=2)
    code["line"](np.arange(7.0))
    assert rerun(study, n_jobs=2) == 0
    code["C"]["k"] = "8"
    assert rerun(study, n_jobs=2) == 4 * 40


def test_a_log_kept_in_a_rare_branch_is_no_edit(tmp_path):
    log = []
    study = ss.Study(lambda rng: rng.normal(), lambda data: (data > 2 and log.append(data)) or data)
    accounts = [ss.run(study, 400, n_jobs=1, out=tmp_path).account for _ in range(3)]
    assert log and accounts[1:] == ["Reusing 1 cell; computing nothing."] * 2


def test_methods_and_seeds_that_are_not_run_again_do_not_mix_with_new_ones(tmp_path, monkeypatch):
    source = "import os\ndef more(x): return x + 1\ndef a(data): return more(data)\ndef b(data): return more(data) * 1"

    def run(folder, methods, *edits, seed=0):
        code = namespace(*edits, source=source)
        study = ss.Study(lambda rng: rng.random() + float(os.getenv("MEAN", 0)), {name: code[name] for name in methods})
        ss.run(study, 9, seed, n_jobs=1, out=tmp_path / folder)
        return ss.load(tmp_path / folder).summary()[["seed", "method"]].to_numpy().tolist()

    for folder in ("helper", "data", "seed"):
        run(folder, "a")
    assert run("helper", "b", "x + 1", "x + 2") == [[0, "b"]]
    assert run("seed", "a", seed=1) == [[0, "a"], [1, "a"]]
    monkeypatch.setenv("MEAN", "100")
    assert run("data", "b") == [[0, "b"]]
    assert run("seed", "a", seed=2) == [[2, "a"]]


def test_a_hidden_change_to_outliers_or_to_a_noisy_loss_is_found(tmp_path, monkeypatch):
    methods = {
        "rare": lambda data: float(os.environ["SIZE"]) if data > 2.5 else data,
        "noisy": lambda data: {"loss": float(os.environ["SIZE"]) + np.random.default_rng().random()},
    }
    for size in ("10", "50"):
        monkeypatch.setenv("SIZE", size)
        results = ss.run(ss.Study(lambda rng: rng.normal(), methods), 400, n_jobs=1, out=tmp_path)
    assert results.account.startswith("Reusing nothing")


def test_a_setting_that_only_a_new_method_takes_leaves_the_others_alone(rerun, tmp_path):
    code = namespace()
    rerun(study_of(code, ["mean"]))
    methods = {"mean": code["mean"], "quantile": lambda data, p, how: np.quantile(data, p, method=how)}
    grid = {"n": [3, 5], "law": ["normal"], "p": [0.1, 0.9]}
    assert rerun(ss.Study(code["generate"], methods, grid, fixed={"how": "lower"})) == 4 * 40
    assert_same(ss.load(tmp_path), rerun.results)


@pytest.mark.parametrize(("variable", "methods"), [("HIDDEN_DATA", 2), ("HIDDEN_METHOD", 1)])
def test_a_change_that_no_fingerprint_shows_is_found_and_undone(rerun, monkeypatch, tmp_path, variable, methods):
    study = study_of(namespace())
    rerun(study)
    monkeypatch.setenv(variable, "1e-6")
    assert ss.run(study, 40, n_jobs=1, out=tmp_path, dry_run=True).summary()["reps"].sum() == (2 - methods) * 80
    assert rerun(study) == methods * 2 * 40
    assert ("other data" if methods == 2 else "another `estimate`") in rerun.results.account
    assert_same(ss.load(tmp_path), rerun.results)
    monkeypatch.delenv(variable)
    assert rerun(study) == 0
    assert_same(ss.load(tmp_path), rerun.results)


def test_a_change_that_shows_in_some_cells_is_not_trusted_to_luck_in_the_others(rerun, monkeypatch):
    def test(data):
        return {"reject": data.mean() > float(os.environ["LIMIT"])}

    study = ss.Study(lambda rng, n: rng.normal(size=n), test, {"n": range(1, 30)})
    for limit in ("0", "0.2", "0"):
        monkeypatch.setenv("LIMIT", limit)
        computed = rerun(study)
    assert computed == 0


def test_a_change_to_one_cells_file_recomputes_that_cell(rerun, tmp_path):
    study = ss.Study(lambda rng, name: rng.normal() + float((tmp_path / name).read_text()), float, {"name": list("ab")})
    for name, text in (("a", "0"), ("b", "0")):
        (tmp_path / name).write_text(text)
    rerun(study, 200)
    (tmp_path / "b").write_text("100")
    assert rerun(study, 200) == 200


@pytest.mark.parametrize("hidden", [False, True])
def test_cells_of_an_earlier_version_leave_the_folders_table(rerun, monkeypatch, tmp_path, caplog, hidden):
    rerun(study_of(namespace(), n=(3, 5)))
    with monkeypatch.context() as patch:
        patch.setenv("HIDDEN_METHOD", str(int(hidden)))
        rerun(study_of(namespace() if hidden else namespace("np.median", "np.max"), n=(5, 7)))
    rows = ss.load(tmp_path).summary()[["n", "method"]].to_numpy().tolist()
    assert rows == [[3, "mean"], [5, "mean"], [5, "median"], [7, "mean"], [7, "median"]]
    assert "Results in 1 cell come from another version" in caplog.text
    assert rerun(study_of(namespace(), n=(3, 5, 7))) == 40


def test_checking_costs_at_most_a_fiftieth_and_a_timing_is_no_edit(tmp_path):
    def timed(data):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return {"estimate": data, "seconds": time.perf_counter(), "noisy": np.random.default_rng().random()}

    study = ss.Study(lambda rng: rng.normal(), timed)
    for _ in range(2):
        results = ss.run(study, 1000, n_jobs=1, out=tmp_path)
    assert results.account == "Reusing 1 cell; computing nothing."
    assert 1000 < (tmp_path / "calls").stat().st_size <= 1020


def test_data_that_cannot_be_reproduced_are_not_reused(tmp_path):
    study = ss.Study(lambda: np.random.default_rng().normal(), float)
    for reps in (30, 20):
        results = ss.run(study, reps, n_jobs=1, out=tmp_path)
    assert "cannot be reproduced" in results.account and results.summary()["reps"][0] == 20


def test_code_that_only_ever_failed_is_mended_in_place(rerun, tmp_path):
    broken = study_of(namespace("np.mean", "np.maen"), ["mean"])
    for words in ("all failed.\n.*maen", "in an earlier run.*maen"):
        with pytest.raises(ss.RunError, match=f"(?s){words}"):
            ss.run(broken, 60, out=tmp_path, n_jobs=1)
    assert rerun(study_of(namespace(), ["mean"])) == 2 * 40
    assert ss.load(tmp_path).failures().empty


def test_replicates_that_were_timed_out_are_run_again_with_a_longer_limit(tmp_path):
    guilty = ss.replay(ss.Study(lambda rng: rng.random(), float), 2).data
    study = ss.Study(lambda rng: rng.random(), lambda data: time.sleep(0.6 * (data == guilty)) or data)
    failed = [ss.run(study, 3, n_jobs=2, out=tmp_path, timeout=limit).summary()["n_failed"][0] for limit in (0.3, None)]
    assert failed == [1, 0]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("change", ["none", "edit", "HIDDEN_DATA", "HIDDEN_METHOD"])
def test_shards_never_combine_two_versions(tmp_path, monkeypatch, change, together):
    """Each ran in a folder of its own; put `together`, they are as if they had started at once in one."""
    timed = ('"estimand": 1}\ndef line', '"estimand": 1, "at": time.perf_counter(), "pid": PID()}\ndef line')
    for shard in (1, 2):
        code = namespace(*timed, *(("np.median", "np.max") if (change, shard) == ("edit", 2) else ()))
        code["PID"] = os.getpid
        monkeypatch.setenv(change, str(shard))
        ss.run(study_of(code), 40, n_jobs=1, out=tmp_path / str(shard), shard=f"{shard}/2")
    if together:
        shutil.copytree(tmp_path / "1", tmp_path / "2", dirs_exist_ok=True)
    results = ss.load([tmp_path / "2"] if together else [tmp_path / "1", tmp_path / "2"])
    expected = {"none": [40, 40], "HIDDEN_DATA": [20, 20]}.get(change, [40, 20])
    assert results.summary()["reps"].tolist() == 2 * expected
    assert ("another version" in " ".join(results.notes)) == (change != "none" and not (together and change == "edit"))
    whole = ss.run(study_of(code), 40, n_jobs=1, out=tmp_path / "2").summary()
    assert whole["bias"].tolist() == ss.run(study_of(code), 40, n_jobs=1).summary()["bias"].tolist()
    assert ss.load(tmp_path / "2").summary()["bias"].tolist() == whole["bias"].tolist()


def test_a_regression_study_recomputes_only_an_edited_parts_cells(rerun, monkeypatch, tmp_path):
    source = "import os, numpy as np\ndef bump(x, width=1): return np.exp(-(x / width) ** 2) + float(os.getenv('B', 0))"

    def study(*edits, methods=("delta",)):
        grid = {"truth": ["quadratic", namespace(*edits, source=source)["bump"]], "method": methods}
        return ss.regression_study(model="legendre", model_size=3, n=20, points=9, grid=grid)

    rerun(study())
    assert rerun(study(methods=["delta", "hc3"])) == 2 * 40
    assert rerun(study("** 2", "** 4", methods=["delta", "hc3"])) == 2 * 40
    monkeypatch.setenv("B", "1")
    assert rerun(study(methods=["delta", "hc3"])) == 2 * 40
    assert_same(ss.load(tmp_path), rerun.results)


@pytest.mark.parametrize(("bias", "is_kept"), [(0, True), (0.5, False)])
def test_another_processors_round_off_is_no_edit_but_a_shift_is(tmp_path, monkeypatch, bias, is_kept):
    def chaotic(data):
        x = data + float(os.environ["LAST_BIT"])
        for _ in range(100):
            x = 3.9 * x * (1 - x)
        return {"estimate": x + float(os.environ["BIAS"])}

    study = ss.Study(lambda rng: rng.uniform(0.1, 0.9), chaotic)
    for processor, last_bit, shift in (("one", 0, 0), ("other", 2e-16, bias)):
        monkeypatch.setattr(blocks, "processor", lambda name=processor: name)
        monkeypatch.setenv("LAST_BIT", str(last_bit))
        monkeypatch.setenv("BIAS", str(shift))
        results = ss.run(study, 4000, n_jobs=1, out=tmp_path)
    assert results.account.startswith("Reusing 1 cell") == is_kept


def test_a_regression_is_extended_on_another_processor_about_the_stored_centre(tmp_path, monkeypatch):
    from simstudy.regression.recipe import Regression

    study = ss.regression_study(design="random", n=30, model_size=5)
    clean = ss.run(study, 60)
    ss.run(study, 30, out=tmp_path)
    centre = Regression._centre
    monkeypatch.setattr(Regression, "_centre", lambda *given: ((found := centre(*given))[0] + 1e-3, found[1]))
    monkeypatch.setattr(blocks, "processor", lambda: "other")
    results = ss.run(study, 60, out=tmp_path)
    assert stored(tmp_path) == 60
    assert_same(results, clean)


@pytest.mark.parametrize("format_", ["format-1", "format-2"])
@pytest.mark.parametrize("name", ["methods", "curves"])
def test_stores_of_every_format_are_extended(tmp_path, format_, name):
    shutil.copytree(Path(__file__).parents[1] / "stores" / format_ / name, tmp_path, dirs_exist_ok=True)
    study, before = stored_studies.studies(first=lambda data: data[0])[name], stored(tmp_path)
    expected = ss.run(study, 30, n_jobs=1).summary()
    results = ss.run(study, 30, n_jobs=1, out=tmp_path)
    if "Python" not in results.account:  # a fingerprint holds for one version of Python
        curves = 2 * (30 if format_ == "format-1" else 10)  # format 1 has no widths to add to
        assert stored(tmp_path) - before == (curves if name == "curves" else 4 * 10 + 2 * 30)
    for found in (results, ss.load(tmp_path)):
        pd.testing.assert_frame_equal(found.summary(), expected, rtol=1e-9)


def test_extending_one_cell_of_format_1_leaves_the_others_current(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stores" / "format-1" / "curves", tmp_path, dirs_exist_ok=True)
    results = ss.run(ss.regression_study(n=30, points=9, grid={"sigma": [1]}), 30, n_jobs=1, out=tmp_path)
    assert "without the widths" in results.account
    assert ss.load(tmp_path).summary().set_index("sigma")["reps"].to_dict() == {0.5: 20, 1: 30}


def test_a_store_of_format_1_that_does_not_recompute_is_superseded(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stores" / "format-1" / "methods", tmp_path, dirs_exist_ok=True)
    study = stored_studies.studies(mean=lambda data: data[0])["methods"]
    assert "Reusing `fragile` in 2 cells" in ss.run(study, 20, n_jobs=1, out=tmp_path).account
    assert (
        ss.load(tmp_path).summary()["thetamean"].tolist() == ss.run(study, 20, n_jobs=1).summary()["thetamean"].tolist()
    )


@pytest.mark.parametrize(
    "source",
    [
        "import pkg.inner\ndef generate(rng): return pkg.inner.draw(rng)",
        "def generate(rng):\n    from pkg.inner import draw\n    return draw(rng)",
        "from pkg import inner\ndef generate(rng, name='dr'): return getattr(inner, name + 'aw')(rng)",
        "from pkg import inner\nuse = lambda module: module.draw(0)\ndef generate(rng): return use(inner)",
        "def draw(): return 1000\ndef generate(rng): return globals()['dr'.lower() + 'aw']()",
        "import importlib\ndef generate(rng): return importlib.import_module('pkg.inner').draw(rng)",
        "class Law:\n    _mean = 1000\ndef generate(rng): return Law._mean",
        "import pandas as pd\nMEANS = pd.Series([1000])\ndef generate(rng): return MEANS.add(1)[0]",
        "from scipy import stats\nLAW = stats.rv_histogram(([1], [0, 1000]))\ndef generate(rng): return LAW.rvs()",
        "from scipy import stats\nLAW = stats.gamma(1000)\ndef generate(rng): return LAW.rvs() + LAW.mean()",
        "from functools import *\nf = singledispatch(abs)\nf.register(int, lambda x: 1000)\ngenerate = lambda r: f(1)",
        "from functools import *\n@wraps(abs)\ndef f(x): return 1000\ngenerate = lambda r: f(1)",
        "import numpy as np\nf = np.vectorize(lambda x: 1000)\ngenerate = lambda r: f(1)",
        "def f(): return f.mean\nf.mean = 1000\ngenerate = lambda r: f()",
    ],
)
def test_a_fingerprint_sees_an_edit_wherever_it_hides(tmp_path, monkeypatch, source):
    def account(mean):
        (tmp_path / mean / "pkg").mkdir(parents=True, exist_ok=True)
        (tmp_path / mean / "pkg" / "inner.py").write_text(f"def draw(rng): return {mean}")
        monkeypatch.setattr(sys, "path", [str(tmp_path / mean), *(each for each in sys.path if "1000" not in each)])
        for name in ("pkg", "pkg.inner"):
            sys.modules.pop(name, None)
        study = ss.Study(namespace(source=source.replace("1000", mean))["generate"], lambda data: data)
        return ss.run(study, 3, out=tmp_path / "out", n_jobs=1).account

    account("1000")
    assert account("1000") == "Reusing 1 cell; computing nothing."
    assert account("2000").endswith("changed).")
    for name in ("pkg", "pkg.inner"):
        sys.modules.pop(name, None)


def test_a_long_chain_of_helpers_has_a_fingerprint(rerun):
    chain = "".join(f"def f{i}(x): return f{i + 1}(x) if x > 9 else x\n" for i in range(1500)) + "f1500 = abs"
    rerun(ss.Study(lambda rng: rng.random(), namespace(source=chain)["f0"]))
    assert rerun(ss.Study(lambda rng: rng.random(), namespace("= abs", "= round", source=chain)["f0"])) == 40


def test_the_command_says_what_it_would_reuse_and_what_it_did(cli):
    common = ["n=20", "reps=30", "report=false", "out=a"]
    assert "Reusing" not in cli("sigma=1", *common).stdout
    line = "Reusing 1 cell; computing 1 cell (new).\n"
    assert line in cli("sigma=1,2", "dry_run=true", *common).stdout and len(ss.load("a").summary()) == 1
    assert line in cli("sigma=1,2", *common).stdout


KILLED = """
import glob, os, signal, sys, time
import simstudy as ss
from simstudy.engine.blocks import Prepared, run_block
from simstudy.engine.cells import Job
def slow(data):
    time.sleep(0.01 * ("KILL" in os.environ))
    if "KILL" in os.environ and len(glob.glob("out/parts/*")) > int(os.environ["KILL"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return {"estimate": data + float(os.environ["SHIFT"])}
study = ss.Study(lambda rng: rng.random(), {"slow": slow, "plain": float})
ss.run(study, 1000, n_jobs=1, out=sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_kill_in_the_middle_of_a_recomputation(tmp_path):
    def run(out, **variables):
        return subprocess.run([sys.executable, "-c", KILLED, out], cwd=tmp_path, env=os.environ | variables).returncode

    assert run("out", SHIFT="0") == 0
    assert run("out", SHIFT="100", KILL=str(len(list(tmp_path.glob("out/parts/*.json"))))) == -9
    halfway = ss.load(tmp_path / "out").replicates().query("method == 'slow'")
    assert 0 < len(halfway) < 1000 and (halfway["estimate"] > 100).all()
    assert run("out", SHIFT="100") == run("clean", SHIFT="100") == 0
    assert_same(ss.load(tmp_path / "out"), ss.load(tmp_path / "clean"))
    assert stored(tmp_path / "out") == 3000


def test_a_counter_is_seen_to_keep_changing_when_each_block_gets_a_fresh_copy():
    cache, written = Prepared(), set()
    for cell, stop in zip("abcde", (4, 4, 4, 4, 20), strict=True):
        recipe = study_of(namespace(), ["mean"]).cells[0].recipe
        (output,) = run_block([Job(cell, cell, cell, 0, recipe, is_stored=True)], 0, stop, cache).outputs
        written |= set(output.writes)
    assert any(each.place[-1].startswith("count") and each.before is None for each in written)
