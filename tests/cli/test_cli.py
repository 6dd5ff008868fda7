import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest
import yaml

import simstudy as ss
from simstudy.cli.arguments import config_folder
from simstudy.regression.parts import BUILT_IN

QUICK = ("reps=20", "report=false")
GLOBAL = "# @package _global_\n"
MODULE = """
import numpy as np

def bump(x, width=1.0):
    return np.exp(-((x / width) ** 2))

def generate(rng, n, noise="normal"):
    return getattr(rng, noise)(size=n)

def analyse(data, limit=9):
    assert data[0] < limit, "over the limit"
    return {"estimate": data.mean(), "estimand": 0}
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.summary(), second.summary(), check_exact=True)


def test_a_sweep_gives_pythons_numbers(cli):
    done = cli(
        "-m",
        "truth=magic",
        "truth.C=0.1,1.6",
        "sigma=0,1,1.0",
        "model=legendre",
        "seed=0,1",
        "n=50",
        "reps=1e2",
        "out=a",
        "report=false",
    )
    study = ss.regression_study(truth="magic", model="legendre", n=50, grid={"truth.C": [0.1, 1.6], "sigma": [0.0, 1]})
    assert done.returncode == 0
    assert_same(ss.load("a"), ss.run(study, 100, seed=[0, 1]))
    assert pd.read_csv("a/summary.csv")["imse"].tolist() == pytest.approx(ss.load("a").summary()["imse"].tolist())
    assert max(map(len, done.stdout.splitlines())) <= 120


@pytest.mark.parametrize(
    "overrides",
    [
        ["truth=glob([sine,magic])", "model=fourier,legendre", "+model_size=3", "++n=range(20,22)"],
        ["model=formula", "model.expr='a*sin(b*x)','a*cos(b*x)'", "model.start={a:1,b:5}", "n=${reps}", "~sigma"],
        ["-cd", "own", "experiment=mine", "seed=0,1", "points=[0.1,0.2]"],
    ],
    ids=["groups", "formulas", "experiment"],
)
def test_the_stock_sweeper_gives_the_same_table(cli, overrides):
    write(
        {
            "own/experiment/mine.yaml": GLOBAL
            + "hydra: {sweeper: {params: {n: '20,30'}}}\nsigma: ${seed}\ngrid: {model_size: [3, 5]}\n"
            + "claims: {a: 'diff(q, n) == 0'}"
        }
    )
    assert cli(*overrides, *QUICK, "out=ours").returncode == 0
    assert cli(*overrides, *QUICK, "out=stock", "hydra/sweeper=basic").returncode == 0
    assert len(list(Path("stock").glob("hydra/*/.hydra"))) > 1
    assert_same(ss.load("ours"), ss.load("stock"))


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_hydras_launchers(cli, launcher):
    write(
        {
            "own/mine.py": MODULE,
            "own/experiment/mine.yaml": GLOBAL + "study: {generate: mine.generate, analyse: mine.analyse}",
        }
    )
    arguments = ["-cd", "own", "experiment=mine", "n=3,4", "n_jobs=1", *QUICK]
    done = subprocess.run(
        [sys.executable, "-m", "simstudy", *arguments, "out=launched", f"hydra/launcher={launcher}"],
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert f"hydra_{launcher.partition('_')[0]}_launcher" in Path("launched/hydra/multirun.yaml").read_text()
    cli(*arguments, "out=ours")
    assert_same(ss.load("ours"), ss.load("launched"))


def test_cases_and_a_users_own_part(cli):
    experiment = """
defaults: [{override /truth: bump}]
domain: [-2, 2]
n: 30
grid: {truth.width: [1, 2], sigma: [0.1, 0.2]}
cases:
  curve: {model: {name: formula, expr: "a*exp(-(x/w)^2)", start: {a: 1, w: 1}}}
  series: {model: legendre, grid: {model_size: [3, 9]}}
"""
    write(
        {
            "mine.py": MODULE,
            "own/truth/bump.yaml": "_target_: mine.bump",
            "own/experiment/mine.yaml": GLOBAL + experiment,
        }
    )
    assert cli("-cd", "own", "experiment=mine", "sigma=0.3", *QUICK, "out=a").returncode == 0
    table = ss.load("a").summary()
    assert table["case"].tolist() == ["curve"] * 2 + ["series"] * 4
    assert table[["truth", "sigma"]].drop_duplicates().to_numpy().tolist() == [["bump", 0.3]]
    assert (table["q"].tolist(), table["L"][1]) == ([2, 2, 3, 3, 9, 9], 0)


def test_a_users_study_sweeps_fails_and_replays(cli):
    write(
        {
            "mine.py": MODULE,
            "own/experiment/mine.yaml": GLOBAL
            + "study: {generate: mine.generate, analyse: mine.analyse}\ngrid: {n: [2, 3]}",
        }
    )
    done = cli("-cd", "own", "-m", "experiment=mine", "noise=normal,laplace", "limit=1", *QUICK, "out=a")
    assert (done.returncode, "over the limit" in done.stderr) == (0, True)
    import mine

    study = ss.Study(mine.generate, mine.analyse, {"limit": [1], "n": [2, 3], "noise": ["normal", "laplace"]})
    pd.testing.assert_frame_equal(ss.load("a").summary(), ss.run(study, 20, n_jobs=1).summary())
    again = cli("replay", "a")
    assert (again.returncode, "assert data[0] < limit" in again.stderr) == (1, True)
    assert cli("replay", "a", "--replicate", "0").returncode == 2
    hopeless = cli("-cd", "own", "experiment=mine", "limit=-9", "report=false")
    assert (hopeless.returncode, "assert data[0] < limit" in hopeless.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sigmaa=1", "did you mean `sigma`"),
        ("rep=10", "did you mean `reps`"),
        ("truth=magic truth.c=1", "did you mean `truth.C`"),
        ("model=fourir", "did you mean `fourier`"),
        ("experiment=imsee", "did you mean `imse`"),
        ("sigma=1,-1", "at least 0"),
        ("sigma=nan", "finite"),
        ("reps=0", "at least 1"),
        ("reps=10,20", "cannot be swept"),
        ("n=2.5", "whole number"),
        ("seed=1 ++seed=2", "twice"),
        ("seed=range(0,1000000000)", "at most"),
        ("n_jobs=0", "n_jobs"),
        ("model=basis model.terms=[1,x] model_size=3,4", "has no `model_size`"),
        ("model=basis model.terms=[1,z]", "`z`"),
        ("model=formula", "needs `model.expr`"),
        ("model=formula model.expr=a*x+b model.start={a:1}", "`b`"),
        ("model=formula model.expr=a*x model.start={a:1,c:2}", "`c`"),
        ("model=formula model.expr=a*x2", "`x2`"),
        ("model=formula model.expr=a*log(b*x) model.start={a:1,b:-1}", "not finite at its start"),
        ("model=formula model.expr=x.__class__", "not arithmetic"),
        ("truth=formula truth.expr=log(x-1)", "not finite"),
        ("truth=formula truth.expr=x1*x2 model=sigmoids", "one input"),
        ("model=spline model_size=400", "between 2 and 254"),
        ("domain=[1,0]", "low < high"),
        ("design=random points=design", "fixed design"),
        ("shard=3/2", "i/N"),
        ("shard=1/2 until.imse=0.1", "cannot go with"),
        ("until.imsee=0.1", "did you mean `imse`"),
        ("backend=dask", "backend.address"),
        ("backend.address=tcp://127.0.0.1:1", "backend=dask"),
        ("hydra/launcher=slurm", "hydra/launcher"),
        ("summry a", "neither"),
        ("summary nowhere", "not a folder"),
        ("-cd nowhere", "does not exist"),
        ("-cd own experiment=typo", "did you mean `sigma`"),
        ("-cd own experiment=option", "did you mean `method.scale`"),
        ("-cd own experiment=headless", "@package _global_"),
        ("-cd own experiment=empty", "no effect"),
        ("-cd own experiment=imse", "shadowed"),
        ("-cd own experiment=broken", "line 3"),
        ("-cd own experiment=short", ".yaml"),
        ("-cd own experiment=target", "Cannot load"),
    ],
)
def test_bad_input_is_one_sentence_and_writes_nothing(cli, arguments, cause):
    bodies = {
        "typo": "sigmaa: 1",
        "option": "method: {scal: mle}",
        "empty": "",
        "imse": "n: 5",
        "broken": "n: [1\nsigma: 2",
        "target": "truth: {_target_: absent.f}",
    }
    write({f"own/experiment/{name}.yaml": GLOBAL + body for name, body in bodies.items()})
    write({"own/experiment/headless.yaml": "n: 5", "own/experiment/short.yml": GLOBAL + "n: 5"})
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr
    assert list(Path().iterdir()) == [Path("own")]


@pytest.mark.parametrize(("claim", "status"), [("imse > 0", 0), ("imse < 0", 4), ("coverage == 0.95", 3)])
def test_verify_gates_and_a_run_does_not(cli, claim, status):
    # Without noise no verdict is left to chance: IMSE is L, and coverage is not defined.
    assert cli(f"claims.mine={claim}", "sigma=0", "model_size=5", "report=false", "out=a").returncode == 0
    assert cli("verify", "a").returncode == status
    assert pd.read_csv("a/verdicts.csv")["that"].tolist() == [claim]


def test_summary_of_several_folders(cli):
    for seed in (0, 1):
        done = cli(f"seed={seed}", "points=design", *QUICK, f"out=run {seed}")
    assert "by construction" in " ".join(done.stdout.split())
    assert cli("summary", "run 0", "run 1", "--pool", "seed", "--csv", "all.csv").returncode == 0
    assert pd.read_csv("all.csv")["reps"].tolist() == [40]


def test_a_dry_run_writes_nothing(cli):
    done = cli("experiment=imse", "dry_run=true")
    assert (done.returncode, "54 cells, 216,000 replicates" in done.stdout, list(Path().iterdir())) == (0, True, [])


@pytest.mark.parametrize("kind", BUILT_IN)
def test_configs_name_the_parts_and_hold_no_defaults(kind):
    configs = {path.stem: yaml.safe_load(path.read_text()) for path in (config_folder() / kind).glob("*.yaml")}
    assert configs.keys() == BUILT_IN[kind].keys()
    for name, part in BUILT_IN[kind].items():
        options = dict.fromkeys({field.name for field in fields(part)} - {"size", "inputs"})
        assert configs[name] == {"_target_": f"{part.__module__}.{part.__name__}", **options}


@pytest.mark.parametrize("code", ["import simstudy", "from simstudy.cli.main import main; main(['--help'])"])
def test_help_and_import_load_nothing_heavy(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert "simstudy" in loaded
    assert not {"numba", "pandas", "sympy", "matplotlib", "numpy", "hydra"} & set(loaded)


def test_naming_an_experiments_own_part_keeps_its_options(cli):
    write({"own/experiment/mine.yaml": GLOBAL + "model: {name: fourier, penalty: 50}"})
    assert cli("-cd", "own", "experiment=mine", "model=fourier,legendre", *QUICK, "out=1.10").returncode == 0
    assert ss.load("1.10").summary()["model.penalty"].tolist() == [50, 0]
