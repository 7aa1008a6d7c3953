"""Our client does with a TypeScript server what the TypeScript client does."""

import shutil
import socket
from functools import partial
from pathlib import Path
from subprocess import Popen

import pytest

from tests.outside.conftest import TOOLS
from tests.services import free_port, wait_until_ready
from toolrig.client import Client


@pytest.fixture
def command(outside, tmp_path):
    (tmp_path / "node_modules").symlink_to(TOOLS / "npm" / "node_modules")
    return [outside("node"), shutil.copy(Path(__file__).with_name("asking_server.mjs"), tmp_path)]


@pytest.fixture
def url(command, tmp_path):
    port, log = free_port(), tmp_path / "server.log"
    with log.open("w") as output, Popen([*command, str(port)], stderr=output) as process:
        try:
            connect = partial(socket.create_connection, ("127.0.0.1", port))
            wait_until_ready(process, connect, OSError, log).close()
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def test_a_question_and_a_log_on_the_get_stream_reach_the_call(url):
    with Client(url, approve=True, deadline=10) as client:
        reply = client.attempt("ask")
        assert (reply.value, b"about to ask" in reply.body) == ("accept", True)
        assert client.call("ask", approve=False) == "decline"
        with pytest.raises(ZeroDivisionError):
            client.call("ask", approve=lambda _: 1 / 0)


def test_a_stream_that_is_closed_in_the_middle_of_a_call_is_resumed(url):
    with Client(url, deadline=10) as client:
        assert [client.call("hang_up"), client.call("hang_up")] == ["write 1", "write 2"]


@pytest.mark.parametrize("way", ["command", "url"])
def test_elicitation_is_claimed_only_once_there_is_somebody_to_ask(way, request):
    with Client(request.getfixturevalue(way), deadline=20) as client:
        assert client.call("ask") == "nobody to ask"
        assert client.call("ask", approve=True) == "accept"
