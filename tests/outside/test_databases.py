"""Databases under asyncpg and pg, a published server on Redis, and an example's whole gate."""

import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.engine.conftest import Project
from tests.outside.conftest import TOOLS
from tests.services import find_program
from tests.sweep.test_databases import (
    MIGRATE,
    RESETS,
    assert_only_the_careless_is_blamed,
    describe,
    in_process,
)
from toolrig.cli.main import main
from toolrig.testing.sandbox.databases import drop_all

HERE = Path(__file__).parent
ON_REDIS = """\
command = ["redis-mcp-server", "--url", "{upstreams.cache}"]
sandboxed = true
[upstreams.cache]
command = ["redis-server", "--bind", "127.0.0.1", "--port", "{port}", "--save", ""]
address = "redis://127.0.0.1:{port}/0"
[effects]
jobs = { tool = "llen", arguments = { name = "jobs" } }
[tools.rpush]
examples = [{ name = "jobs", value = "a" }]
effects = { jobs = 1 }
[tools.lrange]
examples = [{ name = "jobs", start = 0, stop = -1 }]
"""


@pytest.fixture
def project(tmp_path):
    yield Project(tmp_path / "project")
    drop_all()


def test_the_redis_server_pushes_twice_and_reads_soundly(project, outside, monkeypatch):
    find_program("redis-server", "Redis")
    monkeypatch.setenv("PATH", str(TOOLS / "redis/bin"), prepend=os.pathsep)
    ran = project.write("toolrig.toml", ON_REDIS).test(only="reset_after_commit")
    assert ran.failed == {"fault:rpush:reset_after_commit"}, ran.output
    assert ran.checks["fault:rpush:reset_after_commit"]["facts"]["rule"] == "doubled"
    assert "cache RPUSH, then the connection is lost" in ran.output
    assert "fault:lrange:reset_after_commit" in ran.having("passed")


def test_asyncpg_is_blamed_for_a_retry_after_a_lost_commit(project, postgres):
    project.write("toolrig.toml", describe(in_process("asyncpg"), postgres.url))
    assert_only_the_careless_is_blamed(project.write("migrate.py", MIGRATE).test(only=RESETS))


def test_nodes_pg_is_blamed_for_a_retry_after_a_lost_commit(project, outside, postgres):
    (project.folder / "node_modules").symlink_to(TOOLS / "npm/node_modules")
    project.write("server.mjs", (HERE / "on_postgres.mjs").read_text()).write("migrate.py", MIGRATE)
    project.write("toolrig.toml", describe('command = ["node", "server.mjs"]', postgres.url))
    assert_only_the_careless_is_blamed(project.test(only=RESETS))


def test_the_notebook_example_passes_the_gate(project, postgres, monkeypatch):
    monkeypatch.setenv("PATH", str(postgres.programs), prepend=os.pathsep)
    env = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGUSER": "toolrig"}
    project.copy(HERE.parents[1] / "examples/notebook")
    command = ["test", str(project.folder / "postgres.toml"), "--gate"]
    ran = CliRunner(env=env).invoke(main, command, catch_exceptions=False)
    assert ran.exit_code == 0, ran.output
