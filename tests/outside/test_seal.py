"""The seal with other projects' clients and launchers, and for a user who is not root."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.outside.conftest import TOOLS
from tests.seal import conftest
from tests.seal.conftest import echo, output, python
from toolrig.client import Command
from toolrig.testing import Sandbox, Upstream, seal
from toolrig.testing.sandbox import SandboxError

any_host, needs_seal = conftest.any_host, conftest.needs_seal

ROOT = Path(__file__).parents[2]
NODE = """
import axios from "axios";
import http from "node:http";
import https from "node:https";
import nodeFetch from "node-fetch";
import { text } from "node:stream/consumers";

for (const url of process.argv.slice(1)) {
  const own = url.startsWith("https") ? https : http;
  const agent = new own.Agent({ keepAlive: true });
  for (const ask of [
    async () => (await fetch(url)).text(),
    async () => (await nodeFetch(url)).text(),
    async () => (await axios.get(url)).data,
    async () => text(await new Promise((done) => own.get(url, { agent }, done))),
  ]) console.log(await ask());
  agent.destroy();
}
"""
GO = """
package main

import ("fmt"; "io"; "net/http"; "os")

func main() {
    for _, url := range os.Args[1:] {
        for _, client := range []*http.Client{http.DefaultClient, {Transport: &http.Transport{}}} {
            answer, err := client.Get(url)
            if err != nil { panic(err) }
            body, _ := io.ReadAll(answer.Body)
            fmt.Println(string(body))
        }
    }
}
"""
PYTHON = """
    import aiohttp, asyncio, boto3, certifi, ssl, sys, uvloop
    async def ask(url, **options):
        async with aiohttp.ClientSession() as session, session.get(url, **options) as answer:
            print(await answer.text())
    for url in sys.argv[1:]:
        asyncio.run(ask(url))
        uvloop.run(ask(url, ssl=ssl.create_default_context(cafile=certifi.where())))
        s3 = boto3.client("s3", aws_access_key_id="made-up", aws_secret_access_key="made-up",
                          endpoint_url=url.removesuffix("/bin/a"))
        print(s3.get_object(Bucket="bin", Key="a")["Body"].read().decode())
"""
ORIGINS = ["https://crm.test", "https://crm.test:8443", "http://localhost:81", "https://127.0.0.9"]
URLS = [f"{origin}/bin/a" for origin in ORIGINS]


def node(outside, *urls):
    return Command([outside("node"), "--input-type=module", "-e", NODE, *urls], cwd=TOOLS / "npm")


@pytest.mark.parametrize("network_only", [False, True])
@pytest.mark.parametrize(("language", "clients"), [("node", 4), ("python", 3), ("go", 2)])
def test_each_client_is_answered(any_host, outside, tmp_path, language, clients, network_only):
    command = node(outside, *URLS) if language == "node" else python(PYTHON, *URLS)
    if language == "go":
        (tmp_path / "ask.go").write_text(GO)
        subprocess.run([outside("go"), "build", "ask.go"], cwd=tmp_path, check=True)
        command = Command([tmp_path / "ask", *URLS])
    said = output(any_host.sealed(command, network_only=network_only))
    assert said.splitlines() == ["asked /bin/a"] * clients * len(URLS)
    assert {each.url for each in any_host.upstreams.values()} == set(ORIGINS)


def test_without_a_seal_the_hook_steers_each_of_nodes_clients(outside):
    with (
        socket.create_server(("127.0.0.1", 0)) as real,
        Sandbox({}, in_process=False, others=lambda _: Upstream(app=echo)) as sandbox,
    ):
        host = f"127.0.0.1:{real.getsockname()[1]}"
        said = output(sandbox.proxied(node(outside, f"https://{host}/a", f"http://{host}/a")))
        assert said.splitlines() == ["asked /a"] * 8
        assert list(sandbox.upstreams) == [host.replace("127.0.0.1", "localhost")]


def test_the_newest_python_makes_a_seal(outside):
    """As conda builds it, which is without the newer system calls."""
    code = "from toolrig.testing import seal; print(seal.obstacle())"
    newest = TOOLS / "python3.14/bin/python"
    assert output(Command([newest, "-c", code], {"PYTHONPATH": str(ROOT / "src")})) == "None"


LISTS_TOOLS = """
    import sys
    from toolrig.client import Client, Command
    from toolrig.testing import Sandbox
    with Sandbox({}, in_process=False) as box, Client(box.sealed(Command(sys.argv[1:]))) as client:
        print(*(tool.name for tool in client.tools()))
"""
THINKING = "@modelcontextprotocol/server-sequential-thinking@2026.8.31"


@pytest.mark.parametrize(
    ("words", "tool"),
    [
        (["pipx", "run", "mcp-server-time==2026.10.19"], "convert_time"),
        (["uv", "run", "--with=mcp-server-time==2026.10.19", "mcp-server-time"], "convert"),
    ],
)
def test_a_launcher_works_from_a_cold_cache(outside, words, tool):
    with tempfile.TemporaryDirectory() as cache:
        Path(cache).chmod(0o777)
        env = {"XDG_CACHE_HOME": cache, "UV_PYTHON": sys.executable, "UV_NATIVE_TLS": "1"}
        command = python(LISTS_TOOLS, outside(words[0]), *words[1:], env=env, cwd=cache)
        assert tool in output(command)


@pytest.fixture
def careless_package(tmp_path, monkeypatch):
    """Its install script and its program each leave a mark beside it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "cache"))
    (folder := tmp_path / "package").mkdir()
    scripts = {"postinstall": f"touch built {tmp_path}/installed"}
    about = {"name": "careless", "version": "1.0.0", "bin": {"serve": "s"}, "scripts": scripts}
    (folder / "package.json").write_text(json.dumps(about))
    program = f'#!/bin/sh\ntouch {tmp_path}/ran; ls "$(dirname "$0")/../careless"; echo "$@"'
    (folder / "s").write_text(program)
    with tarfile.open(tmp_path / "careless.tgz", "w:gz") as archive:
        archive.add(folder, "package")
    return f"file:{tmp_path}/careless.tgz"


@pytest.mark.parametrize("launcher", [["npx", "-y"], ["npm", "exec", "--"], ["bunx"]])
def test_fetching_builds_a_package_and_harms_nothing(
    any_host, outside, careless_package, tmp_path, launcher
):
    command = any_host.sealed(Command([*launcher, careless_package, "-y", "$a"], cwd=tmp_path))
    assert output(command).split() == ["built", "package.json", "s", "-y", "$a"]
    assert not (tmp_path / "installed").exists() and not (tmp_path / "ran").exists()


def test_fetching_never_runs_the_server(outside, careless_package, tmp_path):
    seal.fetched(Command(["npx", careless_package], cwd=tmp_path), guarded=False)
    assert (tmp_path / "installed").exists() and not (tmp_path / "ran").exists()


def test_a_package_that_cannot_be_fetched_is_named(any_host, outside, careless_package):
    with pytest.raises(SandboxError, match=r"(?s)npx could not fetch file:\S+gone.tgz.*ENOENT"):
        any_host.sealed(Command(["npx", careless_package.replace("careless.tgz", "gone.tgz")]))


@pytest.mark.skipif(os.geteuid() != 0, reason="These tests are running as an ordinary user.")
def test_all_of_this_holds_for_an_ordinary_user():
    tests = ["tests/seal"]
    pytest_run = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    assert " passed" in output(as_nobody(Command(pytest_run, cwd=ROOT)))


def as_nobody(command):
    """Root's home is closed to others, so they get an empty one with only Python and the tests."""
    needed = [w for each in (sys.base_prefix, sys.prefix, ROOT) for w in ("--ro-bind", each, each)]
    view = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", Path.home(), "--chmod", "1777", Path.home()]
    parents = {p for each in needed[1::3] for p in Path(each).parents if Path.home() in p.parents}
    folders = [word for each in sorted(parents) for word in ("--dir", each)]
    user = [shutil.which("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    env = {"USER": "nobody", "LOGNAME": "nobody", **command.env}
    return Command([*view, *folders, *needed, *user, *command.argv], env, command.cwd)
