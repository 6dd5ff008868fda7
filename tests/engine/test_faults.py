"""Real processes that are stopped, killed or starved. Each must end with the table of an undisturbed run."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from kill_rounds import kill_rounds

import simstudy as ss

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

MODULE = """
import os, signal, time

def generate(rng):
    return rng.random()

def analyse(data, fault):
    if os.environ.get("FAULTS"):
        time.sleep(0.02 if fault == "slow" else 0)
        if fault == "once" and data < 0.02 and not os.path.exists(marker := os.environ["FAULTS"]):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "always" and data == GUILTY:
            os.kill(os.getpid(), signal.SIGKILL)
        while fault == "hang" and data == GUILTY:
            pass
    return {"estimate": data}

GUILTY = %r
"""
EXPERIMENT = "# @package _global_\nstudy: {generate: mine.generate, analyse: mine.analyse}\nreport: false\nn_jobs: 2\n"


@pytest.fixture
def clean(tmp_path, monkeypatch):
    """Writes the user's files, and gives the estimates of an undisturbed run. Replicate 57 is the guilty one."""
    study = ss.Study(lambda rng: rng.random(), lambda data: {"estimate": data})
    estimates = ss.run(study, 600, n_jobs=1).replicates()["estimate"]
    (tmp_path / "own" / "experiment").mkdir(parents=True)
    (tmp_path / "own" / "experiment" / "mine.yaml").write_text(EXPERIMENT)
    (tmp_path / "own" / "mine.py").write_text(MODULE % float(estimates[57]))
    monkeypatch.chdir(tmp_path)
    return estimates


def start(*arguments, faults=True, **options):
    command = [sys.executable, "-m", "simstudy", "-cd", "own", "experiment=mine", *arguments]
    environment = os.environ | ({"FAULTS": str(Path("died").absolute())} if faults else {})
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(*arguments, **options):
    process = start(*arguments, **options)
    _, errors = process.communicate(timeout=120)
    return process.returncode, errors


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_complete(folder, expected, guilty_reason=None):
    results = ss.load(folder)
    found = results.replicates()
    expected = expected.head(len(found)).mask(expected.index[: len(found)] == (57 if guilty_reason else -1))
    pd.testing.assert_series_equal(found["estimate"], expected, check_exact=True)
    assert [guilty_reason in each for each in results.failures()["reason"]] == [True] * bool(guilty_reason)
    assert not results.notes


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_leaves_no_workers_and_resumes(clean, how):
    process = start("fault=slow", "reps=600", start_new_session=True)
    wait_for(lambda: any(Path().glob("outputs/*/parts/*.json")))
    (folder,), children = Path("outputs").iterdir(), psutil.Process(process.pid).children(recursive=True)
    assert 0 < ss.load(folder).summary()["reps"][0] < 600  # readable while it runs
    if how == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.send_signal(getattr(signal, how))
    _, errors = process.communicate(timeout=30)
    wait_for(lambda: all(map(is_gone, children)))
    assert len(children) >= 2 and ss.load(folder).summary()["reps"][0] < 600
    resume = ["-m", "simstudy", "-cd", "own", "experiment=mine", "fault=slow", "reps=600", f"out={folder}"]
    if how != "SIGKILL":
        assert (process.returncode, "Traceback" in errors) == (130, False)
        assert shlex.split(errors.splitlines()[-1]) == resume[1:]
    subprocess.run([sys.executable, *resume], check=True, capture_output=True)
    assert_complete(folder, clean)


def test_sigkill_at_random_moments(tmp_path):
    assert len(kill_rounds(4, tmp_path)) == 4  # it compares the tables itself


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["fault=once"], None),
        (["fault=always"], "killed its worker"),
        (["fault=hang", "timeout=0.5", "n_jobs=1"], "time limit of 0.5 s"),
    ],
    ids=["once", "always", "hang"],
)
def test_a_worker_that_dies_or_hangs(clean, arguments, reason):
    status, errors = finish(*arguments, "reps=150", "out=a")
    assert (status, Path("died").exists()) == (0, reason is None), errors
    assert_complete("a", clean, reason)


def test_a_full_disk_leaves_a_store_that_resumes(clean):
    import resource

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    assert finish("fault=none", "reps=50", "n_jobs=1", "out=a")[0] == 0
    status, errors = finish("fault=none", "reps=600", "n_jobs=1", "out=a", preexec_fn=limit_files)
    assert (status, len(errors.splitlines()), "Cannot write to a" in errors) == (1, 1, True)
    assert ss.load("a").summary()["reps"].tolist() == [50]
    assert finish("fault=none", "reps=600", "n_jobs=1", "out=a")[0] == 0
    assert_complete("a", clean)
    status, errors = finish("fault=none", "out=own/mine.py/below")
    assert (status, len(errors.splitlines()), "Cannot write" in errors) == (1, 1, True)


def test_runs_started_together(clean):
    together = [["reps=100", "out=a"], ["reps=150", "out=a"], ["reps=20"], ["reps=20"]]
    processes = [start("fault=slow", "n_jobs=1", *arguments) for arguments in together]
    assert [(process.communicate(timeout=120), process.returncode)[1] for process in processes] == [0] * 4
    assert len(ss.load("a").replicates()) == 150
    assert_complete("a", clean)
    assert len(list(Path("outputs").iterdir())) == 2


@pytest.fixture
def cluster(clean, tmp_path, monkeypatch):
    """Worker processes on the loopback address, which cannot import the user's module."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    environment = {"FAULTS": str(tmp_path / "died")}
    monkeypatch.setenv("FAULTS", environment["FAULTS"])  # Dask sets it here too; this takes it out again afterwards
    with LocalCluster(n_workers=2, threads_per_worker=1, env=environment, silence_logs=50, **local) as started:
        yield started


@pytest.mark.parametrize(("fault", "reason"), [("once", None), ("always", "killed its worker")])
def test_dask_workers_that_die(clean, cluster, fault, reason):
    status, errors = finish(
        f"fault={fault}",
        "reps=100",
        "out=a",
        "backend=dask",
        f"backend.address={cluster.scheduler_address}",
        faults=False,
    )
    assert (status, Path("died").exists()) == (0, reason is None), errors
    assert_complete("a", clean, reason)


def test_an_active_dask_client_is_used(cluster):
    study = ss.regression_study(n=40, grid={"model_size": [3, 7]})
    expected = ss.run(study, 3000).summary()
    with Client(cluster) as client:
        pd.testing.assert_frame_equal(ss.run(study, 3000).summary(), expected, check_exact=True)
        pids = ss.run(ss.Study(lambda rng: 0, lambda data: {"pid": os.getpid()}), 60).replicates()["pid"]
        assert set(pids) <= set(client.run(os.getpid).values())
