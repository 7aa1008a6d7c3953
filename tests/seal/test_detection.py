"""Where no seal can be made, and commands that cannot go into one."""

import os
import sys

import pytest

from tests.seal.conftest import output, python
from toolrig.client import Client, Command, ServerExited
from toolrig.testing import seal
from toolrig.testing.sandbox import SandboxError
from toolrig.testing.seal import detection

#: Not remembered, so that no other test meets these machines.
obstacle = seal.obstacle.__wrapped__


def test_on_macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux, and this is macOS" in obstacle()


def test_without_bubblewrap_only_the_network_can_be_closed(needs_seal, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "sudo apt install bubblewrap" in obstacle()
    assert obstacle(network_only=True) is None


def test_where_user_namespaces_are_really_forbidden(needs_seal):
    """In a user namespace of the test's own, whose limit on further ones is set to none."""
    code = """
        from toolrig.testing.seal import detection
        detection._in_a_container = lambda: False
        print(detection.obstacle())
    """
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"'
    said = output(Command(["unshare", "-r", "sh", "-c", script, "sh", *python(code).argv]))
    assert "(unshare: No space left on device)" in said
    assert said.endswith("`sudo sysctl -w user.max_user_namespaces=15000`.")


@pytest.mark.parametrize(
    ("container", "fix"),
    [(False, "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"), (True, "--privileged")],
)
def test_a_refusal_is_told_with_its_fix(needs_seal, monkeypatch, tmp_path, container, fix):
    (refusing := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: not permitted' >&2; false")
    refusing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(detection, "_in_a_container", lambda: container)
    monkeypatch.setattr(detection, "_setting", lambda name: "1")
    said = obstacle()
    assert fix in said and "(bwrap: not permitted)" in said


@pytest.mark.parametrize("network_only", [False, True])
def test_a_missing_program_is_named(any_host, network_only):
    command = any_host.sealed(Command(["no-such-server"]), network_only=network_only)
    with pytest.raises(ServerExited, match=r"(?s)\(no-such-server\).*No such file"):  # noqa: SIM117
        with Client(command) as client:
            client.tools()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("npx --script-shell sh server", "does not know `npx --script-shell`"),
        ("uv --directory app run --unheard-of x server", "does not know `uv .* --unheard-of`"),
        ("uvx --from", "needs the name of a package"),
        ("/nowhere/uvx server", "could not fetch server"),
    ],
)
def test_a_launcher_is_never_guessed_at(any_host, monkeypatch, tmp_path, words, complaint):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(SandboxError, match=complaint):
        any_host.sealed(Command(words.split()))
