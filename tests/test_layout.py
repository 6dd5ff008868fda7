"""The package's imports, including those inside functions and those for type checking."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import simstudy

PACKAGE = Path(simstudy.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
    if path.stem != "__init__"
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{name.name}" for name in node.names))


def test_no_files_import_each_other_in_a_circle():
    graph = {name: MODULES.keys() & imports_of(path) for name, path in MODULES.items()}
    # `Fit.audit` is the one call upwards.
    graph["simstudy.fit.result"] = {name for name in graph["simstudy.fit.result"] if ".audit." not in name}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)
