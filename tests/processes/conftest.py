from pathlib import Path

import pytest

from tests.engine.conftest import Project

TELLER = ["{python}", "-S", str(Path(__file__).with_name("teller.py"))]
URL = "http://127.0.0.1:{port}/mcp"
ON_STDIO = f"command = {TELLER}"
ON_HTTP = f"command = {[*TELLER, '--http']}\nurl = '{URL}'"
BANK = """
sandboxed = true
upstreams.bank = { app = "tests.sweep.servers.bank:build", env = "BANK_URL" }
effects.payments = { upstream = "bank", get = "/payments" }
effects.receipts = { upstream = "bank", get = "/receipts" }
effects.deposits = { upstream = "bank", get = "/deposits" }
tools.payments.examples = [{}]
tools.account.examples = [{}]
tools.file_receipt = { key = "key", examples = [{ amount = 3 }], effects = { receipts = 1 } }

[tools.pay]
key = "key"
examples = [{ amount = 5 }, { amount = 7 }]
effects = { payments = 1 }
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def started(tmp_path, monkeypatch):
    """A function that gives the ids of the servers and fakes that have started."""
    (folder := tmp_path / "pids").mkdir()
    monkeypatch.setenv("PIDS", str(folder))
    return lambda: [int(each.name) for each in folder.iterdir()]
