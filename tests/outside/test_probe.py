"""`toolrig probe` on published servers, with only a command and made-up credentials."""

import os
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.outside.conftest import TOOLS
from tests.outside.test_seal import THINKING, as_nobody
from tests.probe.conftest import blamed, toolrig
from tests.seal.conftest import output
from toolrig.client import Command

TRACKER = Path(__file__).parents[2] / "examples" / "tracker"
NO_WAITS = ("-k", "not timeout")


def probe(folder, command, *options, **env):
    settings = [word for name, value in env.items() for word in ("-e", f"{name}={value}")]
    outcome = toolrig(folder, "probe", *settings, *options, "--", *map(str, command))
    tools = defaultdict(set)
    for tool, rule in blamed(outcome, "failed"):
        tools[rule].add(tool)
    return outcome, tools


def test_githubs_reference_server_can_be_steered(outside, tmp_path):
    command = [outside("mcp-server-github")]
    outcome, tools = probe(tmp_path, command, *NO_WAITS, GITHUB_PERSONAL_ACCESS_TOKEN="made-up")
    assert {rule: len(names) for rule, names in tools.items()} == {"steered": 21}, outcome.output
    assert "26 of 26 tools reached an upstream" in outcome.output


def test_notions_server_flags_no_failure(outside, tmp_path):
    command = [outside("notion-mcp-server")]
    outcome, tools = probe(tmp_path, command, *NO_WAITS, NOTION_TOKEN="ntn_made-up")
    assert {rule: len(names) for rule, names in tools.items()} == {"unflagged": 24}, outcome.output
    assert outcome.output.count("FAILED") == 1


def test_the_file_from_init_gives_the_same_findings_on_a_published_server(outside, tmp_path):
    command, some = [outside("mcp-server-github")], ("-k", "_issue and not timeout and not schema")
    probed, tools = probe(
        tmp_path, command, "--init", *some, GITHUB_PERSONAL_ACCESS_TOKEN="made-up"
    )
    tested = toolrig(tmp_path, "test", *some)
    assert tools["steered"] and tested.exit_code == 1, tested.output
    assert (tested.failed, blamed(tested)) == (probed.failed, blamed(probed)), tested.output


@pytest.mark.parametrize("ordinary_user", [False, True])
@pytest.mark.parametrize(
    "words", [["npx", "-y", THINKING], ["uvx", "mcp-server-time@2026.10.19"]], ids=["npx", "uvx"]
)
def test_a_package_is_probed_from_a_cold_cache(outside, words, ordinary_user):
    if ordinary_user and os.geteuid() != 0:
        pytest.skip("These tests are running as an ordinary user.")
    with tempfile.TemporaryDirectory() as cache:
        Path(cache).chmod(0o777)
        env = {"XDG_CACHE_HOME": cache, "UV_PYTHON": sys.executable, "UV_NATIVE_TLS": "1"}
        start = [Path(sys.executable).with_name("toolrig"), "probe", "-k", "example", "--"]
        command = Command([*start, outside(words[0]), *words[1:]], env, cache)
        said = output(as_nobody(command) if ordinary_user else command)
        assert any(Path(cache, "toolrig/packages").iterdir())
    assert " passed" in said and "answered with no upstream" in said


def test_mcp_atlassian_masks_outages(outside, tmp_path):
    site = "https://example.atlassian.net"
    env = {"JIRA_URL": site, "CONFLUENCE_URL": f"{site}/wiki", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    for product in ("JIRA", "CONFLUENCE"):
        env |= {f"{product}_USERNAME": "me@example.com", f"{product}_API_TOKEN": "made-up"}
    command = [TOOLS / "atlassian/bin/mcp-atlassian"]
    outcome, tools = probe(tmp_path, command, "-k", "unavailable", **env)
    assert 15 <= len(tools["masked"]) <= 19, outcome.output
    assert "confluence_delete_attachment" in tools["masked"]


def test_the_demos_three_faults_are_found(tmp_path):
    command = [sys.executable, TRACKER / "careless.py"]
    _, tools = probe(tmp_path, command, TRACKER_TOKEN="made-up")
    assert tools == {
        "masked": {"search_issues"},
        "steered": {"get_issue"},
        "resent": {"create_issue"},
    }


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_sound_server_gets_no_finding(outside, tmp_path, language):
    command = [sys.executable, TRACKER / "sound.py"]
    if language == "typescript":
        (tmp_path / "node_modules").symlink_to(TOOLS / "npm/node_modules")
        script = shutil.copy(Path(__file__).with_name("sound_tracker.mjs"), tmp_path)
        command = [outside("node"), script]
    outcome, _ = probe(tmp_path, command, TRACKER_TOKEN="made-up")
    assert (outcome.exit_code, blamed(outcome)) == (0, set()), outcome.output
    assert "fault:create_issue:reset_after_commit" in outcome.having("passed")
