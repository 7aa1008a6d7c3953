import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASED = (Path(__file__).parent / "names.txt").read_text().split()


def names_in_the_docs():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        imports = re.findall(
            r"from (toolrig[\w.]*) import (\([^)]*|[\w, ]+)", page.read_text("utf-8")
        )
        for module, names in imports:
            yield from (f"{module}:{name}" for name in re.findall(r"(\w+)(?: as \w+)?", names))


@pytest.mark.parametrize("names", [RELEASED, [*names_in_the_docs()]], ids=["released", "today"])
def test_every_name_in_the_docs_imports(names):
    assert names
    pairs = (name.split(":") for name in names)
    assert [pair for pair in pairs if not hasattr(importlib.import_module(pair[0]), pair[1])] == []
