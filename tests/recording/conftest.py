import json
from contextlib import contextmanager

import httpx
import pytest

from tests.engine.conftest import Project
from toolrig.testing.sandbox import Sandbox, Upstream

API = "https://api.shop.test"


def entry(line, answer=None, *, status=200, sent=None, headers=(), content=None):
    """As a browser would save it."""
    method, url = line.split(" ")
    request = {"method": method, "url": API + url if url[0] == "/" else url, "headers": []}
    if sent is not None:
        request["postData"] = {"mimeType": "application/json", "text": json.dumps(sent)}
    response = {
        "status": status,
        "headers": [{"name": name, "value": value} for name, value in headers],
        "content": content or {"mimeType": "application/json", "text": json.dumps(answer)},
    }
    return {"request": request, "response": response}


def har(*entries):
    return {"log": {"version": "1.2", "entries": list(entries)}}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@contextmanager
def real(app):
    """A sandbox that plays the real service, on loopback."""
    with Sandbox({"real": Upstream(app=app)}, in_process=False) as service:
        yield service


@pytest.fixture
def serving(tmp_path):
    """A client of a sandbox whose one upstream answers from these files' contents."""

    @contextmanager
    def serve(url=API, **contents):
        for kind, it in contents.items():
            text = json.dumps(it) if isinstance(it, dict) else it
            (tmp_path / kind).write_bytes(text if isinstance(text, bytes) else text.encode())
        upstream = Upstream(url=url, **{kind: tmp_path / kind for kind in contents})
        with Sandbox({"shop": upstream}, strict=False) as box, httpx.Client(base_url=url) as client:
            client.sandbox = box
            yield client

    return serve
