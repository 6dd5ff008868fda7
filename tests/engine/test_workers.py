"""Workers give what this process would, or are refused. Clusters are on the loopback address."""

import importlib
import logging
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import simstudy as ss
from simstudy.engine import cluster, limits

LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}, "silence_logs": 50}
LOCAL["scheduler_kwargs"]["dashboard_address"] = "127.0.0.1:0"  # its health checks are served even with no dashboard
UNIFORM = ss.Study(lambda rng: rng.random(), lambda data: {"estimate": data})


def seen(look, n_jobs=2, **options):
    """The values that `look` returns in a run."""
    study = ss.Study(lambda rng: rng.random(), lambda data: {"estimate": data, "seen": look()})
    return set(ss.run(study, 8, n_jobs=n_jobs, progress=False, **options).replicates()["seen"])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield tmp_path
    for name in ("knob", "knobs", "knobs.inner"):
        sys.modules.pop(name, None)
    sys.path_importer_cache.pop("", None)


def test_workers_follow_the_folder_environment_and_import_path(folder, monkeypatch):
    def look():
        return f"{Path.cwd().name} {os.environ.get('KNOB')} {sys.path[0]!r}"

    monkeypatch.setenv("KNOB", "on")
    assert seen(look) == {f"{folder.name} on ''"}
    first = seen(os.getpid) | {child.pid for child in psutil.Process().children()}
    assert seen(os.getpid) <= first  # nothing has changed, so they are reused
    monkeypatch.delenv("KNOB")
    assert seen(look) == {f"{folder.name} None ''"}
    sys.path.insert(0, "libs")
    assert seen(look) == {f"{folder.name} None 'libs'"}
    Path("other").mkdir()
    os.chdir("other")
    assert seen(look) == {"other None 'libs'"}


def test_a_module_that_only_workers_imported_is_read_again(folder):
    for value in (1, 22):
        Path("knob.py").write_text(f"VALUE = {value}")
        assert seen(lambda: importlib.import_module("knob").VALUE) == {value}


def test_a_function_imports_the_module_that_this_process_holds(folder):
    def look():
        import knob

        return knob.value()

    Path("knobs").mkdir()
    Path("knobs/__init__.py").write_text("")
    Path("knobs/inner.py").write_text("VALUE = 1")
    Path("knob.py").write_text("def value():\n    from knobs.inner import VALUE\n    return VALUE")
    assert seen(look) == seen(look, 1) == {1}
    Path("knobs/inner.py").write_text("VALUE = 22")
    assert seen(look) == seen(look, 1) == {1}
    importlib.reload(sys.modules["knobs.inner"])
    assert seen(look) == seen(look, 1) == {22}
    sys.modules["knobs.inner"].VALUE = 3
    assert seen(look) == seen(look, 1) == {3}


@pytest.mark.parametrize("has_init", [True, False])
def test_a_submodule_travels_with_its_package(folder, has_init):
    def look():
        import knobs.inner

        return knobs.inner.VALUE

    Path("knobs").mkdir()
    Path("knobs/inner.py").write_text("VALUE = 1")
    if has_init:
        Path("knobs/__init__.py").touch()
    importlib.import_module("knobs.inner").VALUE = 5
    assert seen(look) == {5}


def test_a_module_that_cannot_travel_is_imported(folder):
    def look():
        import knob

        return knob.VALUE

    Path("knob.py").write_text("import threading\nVALUE, lock = 4, threading.Lock()")
    assert seen(look) == {4}


def test_a_daemonic_process_refuses_a_timeout(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with pytest.raises(ss.InputError, match="daemonic"):
        ss.run(UNIFORM, 5, timeout=1)
    assert seen(os.getpid) == {os.getpid()}


@contextmanager
def scheduler():
    with LocalCluster(n_workers=0, **LOCAL) as started, Client(started, set_as_default=False) as client:
        yield client


@contextmanager
def worker(client, package=Path(ss.__file__).parent):
    """One that nothing would restart."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, "--host", "127.0.0.1"]
    command += ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--nthreads", "1"]
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    with subprocess.Popen(command, env=environment, cwd=package.parent, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_another_simstudy_is_refused_whenever_it_joins(tmp_path, caplog):
    other = Path(shutil.copytree(Path(ss.__file__).parent, tmp_path / "simstudy"))
    (other / "version.py").write_text('__version__ = "0.0.1"')
    with scheduler() as client, pytest.MonkeyPatch.context() as patch, worker(client, other):
        patch.setattr(cluster, "_QUIET_SECONDS", 0.02)
        with pytest.raises(ss.InputError, match=r"joined during the run has simstudy 0\.0\.1"):
            ss.run(UNIFORM, 20, backend=client, out=tmp_path / "out")
        assert caplog.text.count("Waiting for workers") == 1
        with pytest.raises(ss.InputError, match=r"worker at tcp://127\.0\.0\.1:\d+ has simstudy 0\.0\.1"):
            ss.run(UNIFORM, 20, backend=client, out=tmp_path / "out")
        patch.setattr(cluster, "__version__", "0.0.1")
        with pytest.raises(ss.InputError, match="other source code"):
            ss.run(UNIFORM, 20, backend=client, out=tmp_path / "out")
        patch.setattr(cluster, "_PYTHON", "3.99")
        with pytest.raises(ss.InputError, match=r"has Python 3\.\d+, .* Python 3\.99"):
            ss.run(UNIFORM, 20, backend=client, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_timeout_spares_the_worker():
    expected = ss.run(UNIFORM, 4, n_jobs=1).replicates()["estimate"]
    guilty = expected[3]
    study = ss.Study(lambda rng: rng.random(), lambda data: {"estimate": time.sleep(60 * (data == guilty)) or data})
    with scheduler() as client, worker(client) as process:
        results = ss.run(study, 4, backend=client, timeout=0.5)
        assert process.poll() is None
        assert len(seen(os.getpid, backend=client, timeout=30)) == 1  # one child serves the whole run
        assert not psutil.Process(process.pid).children()
    pd.testing.assert_series_equal(results.replicates()["estimate"], expected.mask(expected == guilty))
    assert "time limit" in results.failures()["reason"].item()


def test_workers_in_this_process_refuse_a_timeout():
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **LOCAL) as started, Client(started) as client:
        with pytest.raises(ss.InputError, match="processes=True"):
            ss.run(UNIFORM, 5, timeout=1)
        assert seen(os.getpid) == {os.getpid()}
    with pytest.raises(ss.InputError, match="closed"):
        ss.run(UNIFORM, 5, backend=client)


def test_a_lost_scheduler_ends_the_run(monkeypatch):
    monkeypatch.setattr(cluster, "_QUIET_SECONDS", 0.02)
    with LocalCluster(n_workers=0, **LOCAL) as started, Client(started, timeout=1, set_as_default=False) as client:
        closer = threading.Thread(target=started.close)
        monkeypatch.setattr(logging.getLogger("simstudy"), "warning", lambda notice: closer.ident or closer.start())
        with pytest.raises(ss.RunError, match="scheduler was lost"):
            ss.run(UNIFORM, 5, backend=client)
        closer.join()


COMPILED = """
from simstudy.numerics.jit import import_generated
source = "from simstudy.numerics.jit import jit\\n@jit\\ndef double(x):\\n    return 2 * x\\n"
double = import_generated(source).double
print(double(2), double(0.25), sum(double.stats.cache_hits.values()))
"""


def python(script, **environment):
    return subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)


def test_the_compile_cache_is_checked_and_kept_by_processor(tmp_path):
    def hits(**environment):
        done = python(COMPILED, SIMSTUDY_CACHE=str(tmp_path), **environment)
        assert done.stdout.split()[:2] == ["4", "0.5"], done.stderr
        return int(done.stdout.split()[2])

    assert hits() == 0
    (first, second), (source,) = tmp_path.glob("*/*.nbc"), tmp_path.glob("*/*.py")
    garbled = bytearray(first.read_bytes())
    second.write_bytes(garbled)  # whole, but another's
    garbled[len(garbled) // 4] ^= 1
    first.write_bytes(garbled)
    source.write_bytes(b"\xff\xfe")
    assert hits() == 0
    first.write_bytes(b"")
    assert hits() == 1  # the other was rebuilt
    assert hits(NUMBA_CPU_NAME="generic") == 0
    assert len(list(tmp_path.iterdir())) == 2


def test_without_compilation_own_studies_run_and_others_are_refused():
    script = """
import simstudy as ss
print(ss.run(ss.Study(lambda rng: rng.random(), lambda data: data), 5, n_jobs=1).summary()["reps"][0])
try:
    ss.regression_study()
except ss.InputError as error:
    print(error)
"""
    done = python(script, NUMBA_DISABLE_JIT="1")
    assert re.fullmatch(r"5\n.*unset NUMBA_DISABLE_JIT\.\n", done.stdout), done.stderr


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "5000"}, 5000),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "7000"}, 7000),
        ("4:memory:/docker/abc\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": "3000"}, 3000),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "2000", "memory/memory.limit_in_bytes": "9000"}, 2000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, psutil.virtual_memory().total),
    ],
)
def test_a_containers_memory_limit(tmp_path, monkeypatch, groups, files, expected):
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    usable = limits.usable_memory(tmp_path)
    assert usable == expected
    monkeypatch.setattr(limits, "usable_memory", lambda: usable)
    with pytest.raises(ss.InputError, match="limited to" if expected < 10**4 else "this machine has"):
        limits.check_memory("A fit", expected + 1)


def test_the_stores_recipe_keeps_every_row_and_column(folder):
    def analyse(data, n):
        return {"estimate": data} | ({"extra": 2 * data} if n == 2 else {})

    def targets(data):
        return [{"target": "a", "estimate": data}, {"target": "b", "estimate": -data}]

    for grid in ([1], [1, 2]):
        study = ss.Study(lambda rng: rng.random(), {"one": analyse, "two": targets}, {"n": grid})
        results = ss.run(study, 6, n_jobs=1, out="outputs/small")
    for part in list(Path("outputs/small/replicates").iterdir()):
        shutil.copy(part, part.with_name(f"again-{part.name}"))
    page = (Path(__file__).parents[2] / "docs" / "store.md").read_text()
    recipe = page.split("## Reading it without simstudy")[1].split("```python")[1].split("print(")[0]
    exec(recipe, namespace := {})
    for column in ("estimate", "extra"):
        assert sorted(namespace["rows"][column].dropna()) == sorted(results.replicates()[column].dropna())
