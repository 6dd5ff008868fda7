"""The manual's examples, run in order as a reader would, and its table of verdicts."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import simstudy as ss
from simstudy.cli.arguments import config_folder

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r'^```(python|sh|yaml)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]
SLOW = {"network", "deep", "uncertainty"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(cli, page):
    shutil.copytree(ROOT / "docs", "docs")
    sys.path.insert(0, os.fspath(Path.cwd()))
    namespace = {"__name__": "__main__"}
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        for line in re.findall(r"^simstudy (.*)", text, re.MULTILINE):
            done = cli(*shlex.split(line, comments=True))
            assert done.returncode == 0, (line, done.stdout, done.stderr)


@pytest.mark.parametrize("name", sorted(path.stem for path in config_folder().glob("experiment/*.yaml")))
def test_experiments_give_the_documented_verdicts(cli, name):
    section = (ROOT / "docs" / "papers.md").read_text().split(f"### `simstudy experiment={name}`")[1].split("\n#")[0]
    documented = dict(re.findall(r"^\| `(\w+)` \| \**(\w+)", section, re.MULTILINE))
    smaller = ["reps=2", "n=60", "model_size=2,3"] if name in SLOW else []
    assert cli(f"experiment={name}", "out=a", "report=false", *smaller).returncode == 0
    found = ss.load("a").verdicts().set_index("claim")["verdict"].to_dict()
    assert found.keys() == documented.keys()
    if name not in SLOW:
        assert found == documented
