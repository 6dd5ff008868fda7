"""Overrides mean what they mean in Hydra, and each of Hydra's settings is honoured or refused."""

import json
import os
import random
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import simstudy as ss
from simstudy.cli.building import build
from simstudy.cli.cells import Cells
from simstudy.cli.sweeper import Sweep

STUDY = "study: {generate: own.generate, analyse: own.analyse}\n"
MODULE = """
import os

def generate(rng, n=1, beta=(), opts=None):
    return n + sum(beta) + 100 * sum((opts or {}).values())

def analyse(data):
    return {"total": data, "scale": float(os.environ.get("OWN_SCALE", 0))}

def line(slope, offset=0):
    return lambda x: slope * x + offset

def summed(*terms):
    return lambda x: sum(term(x) for term in terms)

def counted(spec):
    return lambda x: len(spec) + 0 * x
"""
QUICK = ("-cd", "conf", "experiment=own", "reps=3", "report=false")


@pytest.fixture
def experiment(cli):
    def write(body, folder="conf"):
        Path(folder, "experiment").mkdir(parents=True, exist_ok=True)
        Path(folder, "experiment/own.yaml").write_text(f"# @package _global_\n{body}\n")
        Path("own.py").write_text(MODULE)

    return write


def cells(*overrides):
    sweep = Sweep(Path("conf"), "config", ["experiment=own", *overrides])
    maker = Cells(sweep)
    return [cell.factors for job in sweep.jobs() for cell in maker.of(maker.layered(job))]


def settings(key, *overrides):
    study = build(Sweep(Path("conf"), "config", ["experiment=own", *overrides])).study
    return [(cell.settings | cell.factors)[key] for cell in study.cells]


FACTORS = """
k: 3
beta: [1, 2, 3]
opts: {a: 0, b: 2, deep: {c: [4, 5], d: text}}
rows: [{u: 1}, {u: 2}]
twin: ${k}
alias: ${opts.deep}
label: n${opts.b}
empty: null
"""
KEYS = "k beta beta.0 beta.2 beta.7 beta.x opts opts.a opts.z opts.deep opts.deep.c.1 opts.deep.d rows.1.u twin"
VALUES = "3 0 2.5 1e-3 null true word '7' 'a,b' [8,9] [] {a:1} {z:1} {deep:{d:x}} {} ${opts.b} ??? 'x${beta.1}'"


def test_random_overrides_against_hydra_compose(experiment):
    experiment(STUDY + FACTORS)
    Path("conf/plain.yaml").write_text(FACTORS)
    rng, outcomes = random.Random(0), []

    def by_hydra(overrides):
        return OmegaConf.to_container(compose("plain", list(overrides)), resolve=True, throw_on_missing=True)

    with initialize_config_dir(str(Path("conf").absolute()), version_base="1.3"):
        for _ in range(30):
            typed, axes = [], []
            for key in rng.sample([*KEYS.split(), "alias.d"], rng.randint(1, 3)):
                prefix = rng.choice(["", "", "", "", "++", "++", "+", "~"])
                values = rng.sample(VALUES.split(), 1 if prefix == "~" else rng.choice([1, 1, 2]))
                is_bare = prefix == "~" and rng.random() < 0.7
                typed.append(f"~{key}" if is_bare else f"{prefix}{key}={','.join(values)}")
                axes.append(typed[-1:] if is_bare else [f"{prefix}{key}={value}" for value in values])
            try:
                expected = [by_hydra(each) for each in product(*axes)]
            except (HydraException, OmegaConfBaseException, TypeError, ValueError):
                with pytest.raises(ss.InputError):
                    cells(*typed)
                outcomes.append("refused")
            else:
                assert json.dumps(cells(*typed), sort_keys=True) == json.dumps(expected, sort_keys=True), typed
                outcomes.append("equal")
    assert min(map(outcomes.count, ("refused", "equal"))) >= 5


def test_a_typed_entry_reaches_each_level_and_case(experiment):
    experiment(STUDY + "grid: {opts: [{a: 0, b: 1}, {a: 0, b: 2}]}\ncases: {x: {beta: [1, 2]}, y: {beta: [3, 4]}}")
    found = [(cell["opts"], cell["beta"]) for cell in cells("opts={a:7}", "beta.0=9")]
    assert found == [({"a": 7, "b": b}, [9, last]) for last in (2, 4) for b in (1, 2)]
    assert [cell["beta"] for cell in cells("~opts", "case=y", "cases.y.beta.1=0")] == [[3, 0]]
    assert cells("~opts", "+opts={c:1}", "case=x") == [{"case": "x", "beta": [1, 2], "opts": {"c": 1}}]


def test_entries_of_the_domain_and_of_a_parts_option(experiment):
    experiment("domain: [0, 1]\nmodel: {name: formula, expr: a*x+b, start: {a: 1, b: 2}}\ngrid: {model.tol: [0.1]}")
    assert settings("domain", "domain.1=2,3") == ["[0, 2]", "[0, 3]"]
    assert cells("model.start={a:5}")[0]["model"]["start"] == {"a": 5, "b": 2}
    assert settings("model.max_iter", "model={max_iter:7}", "grid.model.tol=[0.1,0.2]") == [7, 7]
    assert settings("model.tol", "grid.model.tol.0=0.5") == [0.5]
    experiment("domain: [0, 1]\ngrid: {domain.1: [2, 3]}")
    assert settings("domain") == ["[0, 2]", "[0, 3]"]


def test_interpolations_see_their_own_cell(experiment):
    experiment("n: 99\ntruth: {frequency: '${n}'}\ngrid: {n: [20, '${n}']}\ncases: {a: {}, b: {n: 40, truth: wave}}")
    Path("conf/truth").mkdir()
    Path("conf/truth/wave.yaml").write_text("_target_: simstudy.regression.truths.Sine\nfrequency: ${n}")
    assert settings("truth.frequency") == [20, 99, 40]
    experiment(STUDY + "grid: {k: [1, 2], m: '${grid.k}'}\nwhere: ${hydra:runtime.cwd}\njob: ${hydra:job.num}")
    found = [(cell["job"], cell["k"], cell["m"], cell["where"]) for cell in cells("n=5,6")]
    assert found == list(product((0, 1), (1, 2), (1, 2), [str(Path.cwd())]))


def test_a_users_factor_may_be_null_or_have_a_parts_name(experiment):
    experiment(STUDY + "noise: {sd: 2}\ntrim: null")
    assert cells("noise.sd=3") == [{"noise": {"sd": 3}, "trim": None}]


def test_a_range_holds_the_decimals_that_were_typed(experiment):
    experiment(STUDY)
    assert [cell["p"] for cell in cells("p=range(0,1,0.1)")] == [each / 10 for each in range(10)]
    assert [cell["p"] for cell in cells("p=range(0.1,0.4,0.1)")] == [0.1, 0.2, 0.3]
    assert [cell["p"] for cell in cells("p=range(3,0,-1)")] == [3, 2, 1]


@pytest.mark.parametrize(
    ("truth", "value"),
    [
        ("{_target_: own.line, _args_: [2], offset: 1, _convert_: all}", 7),
        ("{_target_: own.summed, _args_: [{_target_: own.line, slope: 1}, {_target_: own.line, slope: 2}]}", 9),
        ("{_target_: own.counted, _recursive_: false, spec: {_target_: absent.f, a: 1}}", 2),
    ],
)
def test_hydras_keys_on_a_part(experiment, cli, truth, value):
    experiment(f"truth: {truth}\nsigma: 0\ndomain: [0, 4]\nn: 9\nmodel: polynomial\npoints: [3]")
    assert cli(*QUICK, "out=a", "n_jobs=1").returncode == 0
    assert ss.load("a").pointwise()["true_value"].tolist() == pytest.approx([value])


@pytest.mark.parametrize(
    ("body", "arguments", "cause"),
    [
        ("sigma: ???", "", "`sigma` is mandatory"),
        ("truth: {frequency: '???'}", "", "`truth.frequency` is mandatory"),
        ("grid: ???", "", "`grid` is mandatory"),
        ("grid: {n: [5, '???']}", "", "`n` is mandatory"),
        ("reps: ???", "", "`reps` is mandatory"),
        (STUDY + "opts: {a: '???'}", "", "`opts.a` is mandatory"),
        ("defaults: [{/data: '???'}]", "", "data"),
        ("model_size: ${n}", "", "`n`, which is not set"),
        ("sigma: ${truth.amplitude}", "", "`truth.amplitude`, which is not set"),
        ("reps: ${n}\ngrid: {n: [20, 30]}", "", "whole run"),
        ("n: 20", "+n=30", "already at 'n'"),
        ("n: 20", "~n=30", "is 20 and not 30"),
        ("n: 20", "~sigmaa", "does not exist"),
        (STUDY + "opts: {a: 1}", "opts.aa=2", "+opts.aa=2"),
        ("n: 20", "sigma=range(0,1,0)", "step"),
        ("hydra: {job: {chdir: true}}", "", "chdir"),
        ("n: 20", "hydra/sweeper=optuna sigma=interval(0,1)", "optuna"),
        ("hydra: {sweeper: {_target_: plugin.Search, n_trials: 5}}", "", "not supported"),
        ("hydra: {sweeper: {n_trials: 5}}", "", "no effect"),
        ("n: 20", "hydra.launcher._target_=plugin.Queue", "not supported"),
        ("n: 20", "hydra.job.num=3", "no effect"),
        ("n: 20", "hydra.job.name=a,b", "cannot be swept"),
        ("n: 20", "hydra.job.env_copy=[OWN_ABSENT]", "OWN_ABSENT"),
        ("n: 20", "hydra.searchpath=[file://nowhere]", "does not exist"),
        ("n: 20", "hydra.run.dir=a out=b", "only one"),
        ("n: 20", "hydra.run.dir=a/${sigma} sigma=1,2", "`hydra.run.dir` belongs to the whole run"),
    ],
)
def test_refusals_are_one_sentence_and_write_nothing(experiment, cli, body, arguments, cause):
    experiment(body)
    done = cli("-cd", "conf", "experiment=own", *arguments.split())
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr
    assert sorted(map(str, Path().iterdir())) == ["conf", "own.py"]


def test_hydras_folders_and_search_path(experiment, cli):
    experiment(
        STUDY + "hydra: {run: {dir: 'one/${n}'}, sweep: {dir: many}}\nout: ${hydra:runtime.output_dir}", "elsewhere"
    )
    common = ("hydra.searchpath=[file://elsewhere]", *QUICK[2:], "n_jobs=1")
    for arguments, folder, totals in [("n=4", "one/4", [4]), ("n=5,6", "many", [5, 6]), ("out=it's", "it's", [1])]:
        assert cli(*common, arguments).returncode == 0
        assert ss.load(folder).summary()["total"].tolist() == totals
    assert cli("replay", "one/4", "--replicate", "0").returncode == 0


def test_the_environment_lasts_for_the_command(experiment, cli):
    experiment(STUDY + "n: ${oc.decode:${oc.env:OWN_SCALE}}")
    assert cli(*QUICK, "n_jobs=1", "+hydra.job.env_set.OWN_SCALE=7", "out=a").returncode == 0
    assert ss.load("a").summary()[["total", "scale"]].to_numpy().tolist() == [[7, 7]]
    assert "OWN_SCALE" not in os.environ


def test_hydras_jobs_apply_the_same_overrides(experiment, cli):
    experiment(STUDY + "beta: [1, 2]\nopts: {a: 0, b: 2}\nhydra: {sweeper: {params: {n: '10,20,30'}}}")
    typed = (
        "n=0",
        "beta.0=5,6",
        "opts={a:1}",
        "n_jobs=1",
        "hydra.sweep.dir=it's",
        "hydra.sweep.subdir=job${hydra.job.num}",
    )
    assert cli(*QUICK, *typed).returncode == 0
    assert ss.load("it's").summary()["total"].tolist() == [307, 308]
    assert Path("it's/job1/.hydra").is_dir()


def test_closed_outputs_lose_nothing(experiment):
    experiment(STUDY + "claims: {big: total > 5}")
    Path("own.py").write_text(MODULE + "import sys\nprint('loaded', flush=True)\nprint('loaded', file=sys.stderr)")
    command = [sys.executable, "-m", "simstudy"]
    line = shlex.join([*command, *QUICK, "backend=processes", "n_jobs=2", "+hydra.job.env_set.OWN_SCALE=7", "out=a"])
    assert subprocess.run(f"{line} <&- >&- 2>&-", shell=True).returncode == 0
    assert ss.load("a").summary()[["total", "scale"]].to_numpy().tolist() == [[1, 7]]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*command, "verify", "a"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode in (3, 4), done.stderr) == (True, b"")
