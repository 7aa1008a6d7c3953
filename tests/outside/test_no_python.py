"""A TypeScript server on HTTP, with two roles and a JavaScript fake, from a toolrig.toml alone."""

from pathlib import Path

import pytest

from tests.engine.conftest import Project
from tests.outside.conftest import TOOLS


@pytest.fixture
def project(outside, tmp_path):
    project = Project(tmp_path / "project").copy(Path(__file__).with_name("roles"))
    (project.folder / "node_modules").symlink_to(TOOLS / "npm" / "node_modules")
    (project.folder / "description.toml").rename(project.folder / "toolrig.toml")
    return project


def test_the_sound_server_passes_every_family(project):
    outcome = project.test(only="")
    assert outcome.exit_code == 0, outcome.output
    assert outcome.having("passed") >= {
        "permission:create_issue:editor",
        "permission:create_issue:viewer",
        "permission:list_issues:viewer",
        "permission:list_issues:anonymous",
        "retry:create_issue:at_once",
        "fault:create_issue:crash",
        "fault:create_issue:late_commit",
        "fault:list_issues:timeout",
    }


@pytest.mark.parametrize(
    ("fault", "check"),
    [("anyone_edits", "permission:create_issue:viewer"), ("no_key", "retry:create_issue:again")],
)
def test_a_planted_fault_is_caught(project, monkeypatch, fault, check):
    monkeypatch.setenv("FAULT", fault)
    assert project.test(only=check).failed == {check}
