"""The arrangement of the source, beyond the layers that import-linter holds."""

import ast
import graphlib
import re
import runpy
import sys
import tomllib
from collections import defaultdict
from itertools import chain
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
#: Names that two classes have, and why.
SHARED = {"ToolResult": "Both are public: the toolkit's, and that of the model layers."}
UNDECLARED = {
    "toolrig",
    "annotationlib",  # standard from Python 3.14 on
    # They come with a dependency of another name.
    "yaml",
    *("pydantic_core", "jwt", "cryptography", "dns", "opentelemetry", "pydantic_ai"),
    # They are imported only where the user's own program has them.
    *("pytest", "fastmcp", "mcp", "mcp_types", "requests", "urllib3"),
}


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file in ROOT.glob("src/**/*.py"):
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(file.name)
    assert {name: it for name, it in files.items() if len(it) > 1 and name not in SHARED} == {}
    assert all(len(files[name]) == 2 for name in SHARED)


@pytest.fixture(scope="module")
def imports():
    """What each module imports: at its top, in a function, or only for types."""
    graph = grimp.build_graph("toolrig", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_modules_import_in_no_circle(imports):
    graphlib.TopologicalSorter(imports).prepare()


def test_packages_side_by_side_import_in_no_circle(imports):
    for parent in (packages := {module.rpartition(".")[0] for module in imports}):
        children = [each for each in packages if each.rpartition(".")[0] == parent and parent]
        within = {module: it for it in children for module in imports if is_in(module, it)}
        uses = defaultdict(set)
        for module, package in within.items():
            uses[package] |= {within[each] for each in imports[module] & within.keys()} - {package}
        graphlib.TopologicalSorter(uses).prepare()


def is_in(module, package):
    return f"{module}.".startswith(f"{package}.")


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [it for name, it in project["optional-dependencies"].items() if name != "dev"]
    declared = {re.match(r"[\w-]+", each)[0] for each in chain(project["dependencies"], *extras)}
    graph = grimp.build_graph("toolrig", include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules} - sys.stdlib_module_names
    assert imported - {name.replace("-", "_") for name in declared} - UNDECLARED == set()


def test_the_api_reference_is_whole_and_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    assert [used for _, used, said in script["rows"]() if not said] == [], "Give each a docstring."
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run scripts/api_reference.py."
