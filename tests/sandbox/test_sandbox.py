import asyncio
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from urllib.request import ProxyHandler, build_opener

import httpx
import httpx2
import pytest
import requests
from starlette.applications import Starlette

from tests.sandbox.ledger import ledger
from toolrig.common.addresses import own_traffic
from toolrig.testing.sandbox import Credential, Sandbox, SandboxError, Upstream

ROWS = "https://ledger.test/rows"
LIBRARIES = pytest.mark.parametrize("library", [httpx, httpx2, requests])


def through_a_socket(url, data=None):
    with build_opener(ProxyHandler({})).open(url, data, timeout=10) as response:
        return json.load(response)


def test_the_address_in_env_outlives_a_sandbox_and_serves_any_library():
    upstreams = {"ledger": Upstream(app=ledger, env="LEDGER_URL")}
    with Sandbox(upstreams):
        read_at_import = os.environ["LEDGER_URL"]
        assert through_a_socket(f"{read_at_import}/rows", b"{}") == {"id": 1}
    assert "LEDGER_URL" not in os.environ
    with Sandbox(upstreams) as box:
        assert through_a_socket(f"{read_at_import}/rows") == []
        assert httpx2.get(f"{read_at_import}/rows").json() == []
        assert [request.in_memory for request in box.requests] == [False, True]


def test_sandboxes_for_commands_are_separate():
    upstreams = {"ledger": Upstream(app=ledger, env="LEDGER_URL")}
    with Sandbox(upstreams, in_process=False) as one, Sandbox(upstreams, in_process=False) as two:
        assert "LEDGER_URL" not in os.environ
        through_a_socket(one.env["LEDGER_URL"] + "/rows", b"{}")
        assert (one.get("ledger", "/rows"), two.get("ledger", "/rows")) == ([{"id": 1}], [])


@LIBRARIES
def test_an_address_that_is_not_named_gets_nothing(library):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        address = f"http://127.0.0.1:{bystander.getsockname()[1]}"
        fails = pytest.raises(AssertionError, match=f"not sent: POST {address}\\. Name it")
        with fails, Sandbox({}), pytest.raises(Exception, match="refused"):
            library.post(f"{address}/hook/secret")
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()


@LIBRARIES
def test_an_address_is_matched_by_origin_and_whole_segments(library):
    upstream = Upstream(app=ledger, url="https://Ledger.test:443/api/")
    with Sandbox({"ledger": upstream}, strict=False) as box:
        response = library.get("https://user:pw@ledger.test/api/mirror?q=caf%C3%A9")
        assert response.json() == {"path": "/mirror", "query": "q=caf%C3%A9", "size": 0}
        assert dict(response.cookies) == {"a": "1", "b": "2"}
        assert library.head("https://ledger.test/api/rows").content == b""
        for near in (
            "https://ledger.test/apix",
            "http://ledger.test/api/rows",
            "https://ledger.test.invalid/api/rows",
        ):
            with pytest.raises(Exception, match="refused"):
                library.get(near)
        assert (len(box.requests), len(box.problems())) == (2, 3)


@LIBRARIES
def test_a_proxy_in_the_environment_is_not_used(box, library, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://proxy.invalid:3128")
    assert library.get(ROWS).json() == library.get(box.address("ledger") + "/rows").json() == []


def test_a_streamed_body_arrives_whole(box):
    parts = [b"x" * 70_000] * 3
    assert requests.post("https://ledger.test/mirror", iter(parts)).json()["size"] == 210_000
    assert httpx.post("https://ledger.test/mirror", content=iter(parts)).json()["size"] == 210_000
    assert through_a_socket(box.address("ledger") + "/mirror", iter(parts))["size"] == 210_000


async def test_blocking_clients_work_on_a_running_loop_and_in_threads(box):
    with box.expect(rows=9):
        requests.post(ROWS, json={})
        await asyncio.gather(*(asyncio.to_thread(requests.post, ROWS, json={}) for _ in range(8)))


def test_the_libraries_are_restored(outside):
    with Sandbox({}):
        pass
    for library in (httpx, httpx2, requests):
        assert library.get(outside.address("ledger") + "/rows").json() == []


@LIBRARIES
def test_toolrigs_own_traffic_leaves(outside, library):
    with Sandbox({}), own_traffic():
        assert library.get(outside.address("ledger") + "/rows").json() == []


def test_a_staging_server_stands_behind_the_faults(outside):
    upstream = Upstream(staging=outside.address("ledger"), url="https://ledger.test")
    with Sandbox({"ledger": upstream}) as box:
        with box.inject("timeout_after_commit"), pytest.raises(httpx.ReadTimeout):
            httpx.post(ROWS, json={"n": 1})
        assert httpx.get(ROWS).json() == box.get("ledger", "/rows") == [{"id": 1, "n": 1}]
    assert outside.fake("ledger").state.rows == [{"id": 1, "n": 1}]


def test_the_credential_and_the_rate_limit_are_enforced_but_not_on_the_tester():
    upstream = Upstream(
        app=ledger, url="https://ledger.test", credential=Credential("k3y"), rate_limit="2/hour"
    )
    with Sandbox({"ledger": upstream}) as box:
        tokens = ["wrong", "k3y", "k3y", "k3y"]
        answers = [requests.get(ROWS, headers={"Authorization": f"Bearer {t}"}) for t in tokens]
        assert [answer.status_code for answer in answers] == [401, 200, 200, 429]
        assert 3500 < int(answers[-1].headers["retry-after"]) <= 3600
        assert box.get("ledger", "/rows") == []
        assert "k3y" not in repr(box.requests) + repr(upstream)
        box.reset()
        assert requests.get(ROWS, headers={"Authorization": "Bearer k3y"}).ok


def test_requests_can_be_read_and_reset_forgets_everything(box):
    requests.post(ROWS, json={"n": 1}, headers={"Idempotency-Key": "k"})
    box.inject("late_commit")
    with pytest.raises(requests.ReadTimeout):
        requests.post(ROWS, json={}, timeout=1)
    first, held = box.requests_to("POST /rows")
    assert (first.json(), first.headers["idempotency-key"], first.status) == ({"n": 1}, "k", 201)
    assert (held.fault, held.status) == ("late_commit", None)
    box.reset()
    assert (box.requests, box.get("ledger", "/rows")) == ([], [])


def test_a_fault_that_never_fired_fails_the_test(box):
    expected = r"never fired.*POST /row; the requests made were: ledger POST /rows"
    with pytest.raises(AssertionError, match=expected), box.inject("error", "POST /row"):
        requests.post(ROWS, json={})
    with pytest.raises(AssertionError, match="never fired"), Sandbox({}) as other:
        other.inject("error")


def test_an_effect_that_was_not_expected_fails_the_test(box):
    with (
        pytest.raises(AssertionError, match=r"rows moved by \+1.*\n.*POST /rows → 201"),
        box.expect(),
    ):
        requests.post(ROWS, json={})


def test_overlap_makes_a_race_certain(box):
    def look_then_write(_):
        if not requests.get(ROWS).json():
            requests.post(ROWS, json={})

    with box.expect(rows=2), box.overlap(2, seconds=30), ThreadPoolExecutor(2) as pool:
        list(pool.map(look_then_write, range(2)))


def test_a_fakes_lifespan_runs_for_each_reset():
    events = []

    @asynccontextmanager
    async def lifespan(app):
        events.append("up")
        yield
        events.append("down")

    with Sandbox({"fake": Upstream(app=Starlette(lifespan=lifespan))}) as box:
        box.reset()
    assert events == ["up", "down", "up", "down"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda box: box.inject("time_out"), "Did you mean 'timeout'"),
        (lambda box: box.inject("error", "POST rows"), "A route is like"),
        (lambda box: box.inject("error", nth=0), "counts from 1"),
        (lambda box: box.inject("error", upstream="leger"), "Did you mean 'ledger'"),
        (lambda box: box.expect(row=1).__enter__(), "Did you mean 'rows'"),
        (lambda box: box.get("ledger", "/nothing"), "GET /nothing answered 404"),
        (lambda box: box.get("ledger", "/motto"), "did not answer with JSON"),
        (lambda box: Sandbox({}).reset(), "not open"),
        (lambda box: Sandbox({"a": Upstream(app=lambda: 1 / 0)}).__enter__(), "'a'.*ZeroDivision"),
        (lambda box: Sandbox({"a": Upstream(app=dict)}).__enter__(), "should be an ASGI app"),
        (lambda box: Sandbox({"a": box.upstreams["ledger"]}).__enter__(), "LEDGER_URL is in use"),
    ],
)
def test_a_mistake_is_named(box, mistake, message):
    with pytest.raises(SandboxError, match=message):
        mistake(box)
    assert requests.get(ROWS).ok
