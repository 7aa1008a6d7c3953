"""The seal with other projects' clients and launchers, and for a user who is not root."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.seal.conftest import output
from toolrig.client import Command

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(os.geteuid() != 0, reason="These tests are running as an ordinary user.")
def test_all_of_this_holds_for_an_ordinary_user():
    tests = ["tests/seal/test_containment.py", "tests/seal/test_network.py"]
    pytest_run = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    assert " passed" in output(as_nobody(pytest_run))


def as_nobody(argv, **env):
    """Root's home is closed to others, so they get an empty one with only Python and the tests."""
    needed = [w for each in (sys.base_prefix, sys.prefix, ROOT) for w in ("--ro-bind", each, each)]
    view = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", Path.home(), "--chmod", "1777", Path.home()]
    parents = {p for each in needed[1::3] for p in Path(each).parents if Path.home() in p.parents}
    folders = [word for each in sorted(parents) for word in ("--dir", each)]
    user = [shutil.which("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    env = {"USER": "nobody", "LOGNAME": "nobody", **env}
    return Command([*view, *folders, *needed, *user, *argv], env, ROOT)
