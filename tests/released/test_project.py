"""The released files give the released verdicts, in a report that holds all that it held."""

import json

import pytest

from tests.released.runs import PROJECT, RUNS, copy_of_project

#: The families whose checks come from what the files say. The rules of `toolrig check` may change.
FROM_THE_FILES = {
    *("example", "permission", "leak", "retry", "fault", "gate", "contract"),
    *("selection", "interpretation", "end_to_end", "change"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("released")


@pytest.fixture(scope="module")
def run(folder):
    with copy_of_project(folder) as run:
        yield run


def known_part(new, old):
    """`new` without the keys that have been added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: known_part(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [known_part(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.mark.parametrize("title", RUNS)
def test_a_run_reports_what_it_did(run, title):
    old = json.loads((PROJECT / "reports" / f"{title}.json").read_text("utf-8"))
    new = run(RUNS[title])

    assert new.pop("summary").keys() >= old.pop("summary").keys()
    checks = {check["id"]: check for check in new.pop("checks")}
    kept = [check for check in old.pop("checks") if check["id"].split(":")[0] in FROM_THE_FILES]
    assert kept
    assert known_part(new, old) == old
    for was in kept:
        now = checks[was["id"]]
        assert now.keys() >= was.keys()
        meaning = {key: was[key] for key in ("id", "tool", "status", "facts")}
        assert known_part(now, meaning) == meaning, now["message"]


def test_the_snapshot_is_compared_and_left_as_it_is(run, folder):
    source = (folder / "desk.py").read_text("utf-8")
    changed = source.replace("max_length=80", "max_length=8").replace("def motto", "def slogan")
    (folder / "changed.py").write_text(changed, "utf-8")

    report = run("check --snapshot snapshot.json -k change changed:build")
    failed = {check["id"] for check in report["checks"] if check["status"] == "failed"}
    assert failed == {"change:open_ticket:input", "change:motto:gone"}
    assert (folder / "snapshot.json").read_bytes() == (PROJECT / "snapshot.json").read_bytes()
