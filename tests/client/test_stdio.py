import asyncio
import os
import sys
from pathlib import Path

import pytest

from toolrig.client import (
    AsyncClient,
    Command,
    ConnectionLost,
    Progress,
    ProtocolError,
    ServerExited,
    TimedOut,
    UnreadableAnswer,
)
from toolrig.client import process as command
from toolrig.client.mcp import session


def scripted(era="modern"):
    return [sys.executable, "-S", Path(__file__).with_name("scripted_server.py"), era]


@pytest.fixture
async def client():
    async with AsyncClient(scripted(), deadline=20) as client:
        yield client


def is_running(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (ProcessLookupError, FileNotFoundError):
        return False


async def wait_until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("era", "revision"),
    [
        ("modern", "2026-07-28"),
        ("refuses", "2025-11-25"),
        ("silent", "2025-11-25"),
        ("crashes", "2025-11-25"),
        ("2025-03-26", "2025-03-26"),
        ("2024-11-05", "2024-11-05"),
    ],
)
@pytest.mark.parametrize("patience", [0, 30], ids=["slow to start", "prompt"])
async def test_it_finds_the_revision_of_any_server(era, revision, patience, monkeypatch):
    monkeypatch.setattr(session, "PROBE_SECONDS", 0.2 if era == "silent" else patience)
    async with AsyncClient(scripted(era)) as client:
        assert await client.call("echo", {"a": 1}) == {"a": 1}
        assert (await client.connect()).revision == revision


@pytest.mark.parametrize(
    ("era", "pinned"), [("2025-03-26", "2025-11-25"), ("refuses", "2026-07-28"), ("1999", None)]
)
async def test_a_revision_that_is_not_shared_is_named(era, pinned):
    async with AsyncClient(scripted(era), revision=pinned) as client:
        with pytest.raises(ProtocolError, match=f"does not speak {pinned or 'any revision'}"):
            await client.connect()


async def test_a_death_gives_the_exit_code_and_stderr_without_the_token(client):
    with pytest.raises(ServerExited) as caught:
        await client.attempt("die", token="s3cret", key="k1")
    assert (caught.value.exit_code, caught.value.key) == (3, "k1")
    assert caught.value.stderr == r"\x1b[2Jno database for [token]"
    assert "exited with code 3" in str(caught.value)
    assert "key='k1'" in str(caught.value)
    assert await client.call("echo", {"again": 1}, token="s3cret") == {"again": 1}


async def test_a_death_between_calls_is_reported_once(client):
    server = await client.process()
    os.kill(server.pid, 9)
    await wait_until(lambda: server.has_ended)
    with pytest.raises(ServerExited, match="signal 9"):
        await client.call("echo")
    assert await client.call("echo") == {}


async def test_a_command_that_cannot_start_says_why():
    async with AsyncClient(["no-such-program", "--key=s3cret"]) as client:
        with pytest.raises(ConnectionLost, match="Could not start no-such-program") as caught:
            await client.tools()
    assert "s3cret" not in str(caught.value)
    async with AsyncClient([sys.executable, "-S", "-c", "import nowhere"]) as client:
        with pytest.raises(ServerExited, match="No module named 'nowhere'"):
            await client.tools()


async def test_a_server_that_closes_stdout_does_not_hang_the_call(client, monkeypatch):
    monkeypatch.setattr(command, "_GRACE_SECONDS", 0.05)
    with pytest.raises(ServerExited):
        await client.call("close_stdout")


async def test_a_killed_legacy_server_gets_a_new_handshake():
    async with AsyncClient(scripted("refuses"), revision="2025-06-18") as client:
        await client.call("echo")
        await (await client.process()).kill()
        assert (await client.call("seen"))[:2] == ["initialize", "notifications/initialized"]


@pytest.mark.parametrize("last_call", ["echo", "deaf", "die"])
async def test_no_process_or_child_is_left_behind(last_call, monkeypatch):
    monkeypatch.setattr(command, "_GRACE_SECONDS", 0.1)
    async with AsyncClient(scripted()) as client:
        pids = [(await client.process()).pid, await client.call("spawn")]
        assert all(map(is_running, pids))
        await asyncio.gather(client.call(last_call), return_exceptions=True)
    await wait_until(lambda: not any(map(is_running, pids)))
    with pytest.raises(RuntimeError, match="closed"):
        await client.call("echo")


async def test_children_that_left_the_process_group_are_ended_and_no_other_servers(monkeypatch):
    monkeypatch.setattr(command, "_GRACE_SECONDS", 0.1)
    async with AsyncClient(scripted()) as other:
        async with AsyncClient(scripted()) as client:
            ours, theirs = await client.call("detach"), await other.call("detach")
            assert all(map(is_running, ours))
        await wait_until(lambda: not any(map(is_running, ours)))
        assert all(map(is_running, theirs))


async def test_an_answer_that_is_not_utf8_is_named_at_once(client):
    error = (await client.attempt("latin")).error
    assert isinstance(error, UnreadableAnswer)
    assert "not UTF-8" in error.message
    assert r"caf\xe9" in error.message


async def test_each_caller_has_a_process_and_none_inherits_a_token(monkeypatch):
    monkeypatch.setenv("API_KEY", "ambient")
    monkeypatch.setenv("INHERITED", "yes")
    async with AsyncClient(Command(scripted(), token_env="API_KEY"), token="ada") as client:
        assert await client.call("env", {"name": "API_KEY"}) == "ada"
        assert await client.call("env", {"name": "API_KEY"}, token="bo") == "bo"
        assert await client.call("env", {"name": "API_KEY"}, token=None) is None
        assert await client.call("env", {"name": "INHERITED"}) == "yes"


async def test_a_passed_deadline_cancels_the_call_and_spares_the_others(client):
    await client.tools()
    with pytest.raises(TimedOut, match=r"No answer to 'hang' within 0\.3 s"):
        await client.call("hang", deadline=0.3)
    assert "notifications/cancelled" in await client.call("seen")


async def test_a_time_out_shows_what_the_server_printed():
    code = "import sys; print('Listening on port 8000', flush=True); sys.stdin.read()"
    async with AsyncClient([sys.executable, "-S", "-c", code]) as client:
        server = await client.process()
        await wait_until(lambda: server.stray_lines)
        with pytest.raises(TimedOut, match="Listening on port 8000"):
            await client.tools(deadline=0.01)


async def test_calls_side_by_side_get_their_own_answers(client):
    calls = [client.call("echo", {"n": n}) for n in range(50)]
    assert await asyncio.gather(*calls) == [{"n": n} for n in range(50)]


async def test_what_is_not_protocol_is_kept_apart():
    async with AsyncClient(scripted(), reply_limit=10_000) as client:
        assert await client.call("noise") == "through"
        stray = (await client.process()).stray_lines
    assert stray == ["ready", '{"level": "info"}', "x" * 200 + "..."]


async def test_floods_and_huge_answers_are_bounded():
    async with AsyncClient(scripted(), reply_limit=10_000) as client:
        flooded = await client.attempt("flood")
        huge = await client.attempt("echo", {"text": "x" * 20_000})
        assert len((await client.process()).stderr) < 5000
        assert await client.call("echo") == {}
    assert flooded.value == "through"
    assert len(flooded.body) < 11_000
    assert isinstance(huge.error, UnreadableAnswer)
    assert "reply_limit" in huge.error.message


async def test_progress_reaches_only_its_own_call(client):
    heard = []
    reply = await client.attempt("progress", progress=heard.append)
    assert heard == [Progress(1, 2)]
    assert b"notifications/progress" in reply.body


@pytest.mark.parametrize(
    ("approve", "action"), [(True, "accept"), (False, "decline"), (None, None)]
)
async def test_an_older_server_may_ping_and_ask(approve, action):
    async with AsyncClient(scripted("refuses"), approve=approve) as client:
        pong, answer = await client.call("ask")
    assert (pong, answer["action"]) == ({}, action)


async def test_one_call_does_not_approve_for_another():
    async with AsyncClient(scripted("refuses"), approve=False) as client:
        await client.connect()
        willing = asyncio.create_task(client.call("hang", approve=True))
        while "tools/call" not in (await client.call("seen"))[:-1]:
            pass
        _, answer = await client.call("ask", approve=False)
        willing.cancel()
    assert answer == {"action": None}


async def test_raw_lines_get_the_refusal_that_has_no_id(client):
    assert (await client.send(b"{broken")).rpc_error["code"] == -32700
    await client.send(b"{broken", wait=False)
    assert await client.call("echo", {"a": 1}) == {"a": 1}
    assert (await client.attempt("refuse_unread")).error == ProtocolError("Too large", code=-32600)


async def test_any_input_can_be_sent(client):
    assert await client.call("echo", {"text": "\ud800"}) == {"text": "\ud800"}
    assert await client.call("echo", {"n": float("inf")}) == {"n": float("inf")}


async def test_closing_stdin_gives_the_exit_code(client):
    await client.connect()
    assert await (await client.process()).close_stdin(wait=20) == 0
