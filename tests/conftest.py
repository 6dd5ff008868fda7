import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """Reference data that cannot be shipped, because of their licences."""
    if not SHARED_DATA.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the reference data in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def nist(shared):
    return json.loads((shared / "nist" / "nonlinear.json").read_text())


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder, and returns it as a finished process."""
    from simstudy.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, status, printed.out, printed.err)

    yield run
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
