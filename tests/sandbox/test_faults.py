"""Each fault looks the same in memory as it does through a real socket, in each library."""

import asyncio

import httpx
import httpx2
import pytest
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from tests.sandbox.ledger import ledger
from toolrig.testing.sandbox import FAULTS, MARKER, Sandbox, Upstream


def blocking(library):
    return lambda url, timeout: library.post(url, json={}, timeout=timeout, verify=False)


def awaited(library):
    async def post(url, timeout):
        async with library.AsyncClient(timeout=timeout, verify=False) as client:
            return await client.post(url, json={})

    return lambda url, timeout: asyncio.run(post(url, timeout))


POSTS = {
    "httpx": blocking(httpx),
    "httpx async": awaited(httpx),
    "httpx2": blocking(httpx2),
    "httpx2 async": awaited(httpx2),
    "requests": blocking(requests),
}
# What httpx sees, what requests sees, and the rows at once and after the fault has ended.
EXPECTED = {
    "unavailable": (503, 503, 0, 0),
    "refused": ("ConnectError", "ConnectionError", 0, 0),
    "reset": ("ReadError", "ConnectionError", 0, 0),
    "error": (500, 500, 0, 0),
    "rate_limited": (429, 429, 0, 0),
    "unauthorized": (401, 401, 0, 0),
    "forbidden": (403, 403, 0, 0),
    "not_found": (404, 404, 0, 0),
    "error_after_commit": (504, 504, 1, 1),
    "slow": (201, 201, 1, 1),
    "timeout": ("ReadTimeout", "ReadTimeout", 0, 0),
    "timeout_after_commit": ("ReadTimeout", "ReadTimeout", 1, 1),
    "reset_after_commit": ("ReadError", "ConnectionError", 1, 1),
    "late_commit": ("ReadTimeout", "ReadTimeout", 0, 1),
    "garbage": (201, 201, 1, 1),
    "cut_short": ("RemoteProtocolError", "ChunkedEncodingError", 1, 1),
}


@pytest.mark.parametrize("in_process", [True, False], ids=["memory", "loopback"])
@pytest.mark.parametrize("library", POSTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_shows_as_the_librarys_own_outcome(fault, library, in_process):
    for_httpx, for_requests, at_once, in_the_end = EXPECTED[fault]
    if fault == "refused" and not in_process:
        for_httpx = "ReadError"
    # In memory, a test that really waited an hour would never end.
    timeout = 0.05 if for_httpx == "ReadTimeout" and not in_process else 3600
    with Sandbox({"ledger": Upstream(app=ledger)}, in_process=in_process) as box:
        with box.inject(fault, "POST /rows", seconds=0.01) as injection:
            try:
                seen = POSTS[library](box.address("ledger") + "/rows", timeout).status_code
            except Exception as error:
                assert type(error).__module__.split(".")[0] == library.split()[0]
                seen = type(error).__name__
            injection.fired.result(10)
            assert seen == (for_requests if library == "requests" else for_httpx)
            assert len(box.get("ledger", "/rows")) == at_once
        assert len(box.get("ledger", "/rows")) == in_the_end
        assert box.requests[0].in_memory is in_process


@pytest.mark.parametrize("fault", ["unavailable", "error", "rate_limited", "garbage"])
def test_a_made_up_body_is_marked(box, fault):
    with box.inject(fault):
        response = requests.get("https://ledger.test/rows", timeout=1)
    assert MARKER in response.text
    assert response.headers.get("retry-after") == ("1" if fault == "rate_limited" else None)


def test_garbage_is_always_something_that_a_careful_caller_could_notice(box):
    with box.inject("garbage", always=True):
        assert requests.get("https://ledger.test/rows/9", timeout=1).status_code == 404
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            requests.get("https://ledger.test/motto", timeout=1)


def test_slower_than_the_time_out_is_a_time_out_after_the_commit(box):
    with box.expect(rows=1), box.inject("slow", seconds=3600), pytest.raises(httpx2.ReadTimeout):
        httpx2.post("https://ledger.test/rows", json={}, timeout=60)
    assert box.requests[0].waited == 60


def test_urllib3_retries_as_it_would_in_production(box):
    with requests.Session() as session:
        retry = Retry(total=2, status_forcelist=[503], allowed_methods=None)
        session.mount("https://", HTTPAdapter(max_retries=retry))
        with box.expect(rows=2), box.inject("timeout_after_commit"):
            assert session.post("https://ledger.test/rows", json={}, timeout=9).status_code == 201
        with box.expect(rows=1), box.inject("refused"):
            session.post("https://ledger.test/rows", json={}, timeout=9)
        gives_up = pytest.raises(requests.exceptions.RetryError)
        with box.inject("unavailable", always=True) as outage, gives_up:
            session.get("https://ledger.test/rows")
    assert len(outage.struck) == 3


def test_a_transport_retries_only_a_refused_connection(box):
    with httpx2.Client(transport=httpx2.HTTPTransport(retries=2)) as client:
        with box.expect(rows=1), box.inject("refused"):
            client.post("https://ledger.test/rows", json={})
        with box.expect(rows=1), box.inject("reset_after_commit"), pytest.raises(httpx2.ReadError):
            client.post("https://ledger.test/rows", json={})


@pytest.mark.parametrize("library", POSTS)
def test_a_request_with_no_time_out_is_a_hang(box, library):
    with box.inject("timeout"), pytest.raises(Exception, match="timed out"):
        POSTS[library]("https://ledger.test/rows", None)
    assert box.problems() == ["ledger POST /rows has no time-out, so it would hang for ever."]


async def test_a_limit_around_the_request_is_a_time_out_too(box):
    async with httpx2.AsyncClient(timeout=None) as client:
        with box.inject("timeout"), pytest.raises(TimeoutError):
            await asyncio.wait_for(client.get("https://ledger.test/rows"), 0.05)
    assert box.problems() == []


@pytest.mark.parametrize(
    ("choice", "statuses"),
    [
        ({}, [500, 404, 404, 200]),
        ({"nth": 2}, [200, 500, 404, 200]),
        ({"nth": 3, "always": True}, [200, 404, 500, 500]),
        ({"route": "get /rows/*"}, [200, 500, 404, 200]),
        ({"route": "/rows", "always": True}, [500, 404, 404, 500]),
        ({"route": "POST", "required": False}, [200, 404, 404, 200]),
        ({"route": "/rows", "nth": 2, "upstream": "ledger"}, [200, 404, 404, 500]),
    ],
)
def test_a_fault_picks_its_requests(box, choice, statuses):
    with box.inject("error", **choice):
        paths = ["/rows?page=1", "/rows/1", "/rows/2", "/rows"]
        assert [requests.get(f"https://ledger.test{p}").status_code for p in paths] == statuses
    assert requests.get("https://ledger.test/rows").status_code == 200
