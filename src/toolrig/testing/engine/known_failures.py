"""Keeping `[known_failures]` true: entries that are out of date, and writing today's."""

import codecs
import io
import tomllib
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from toolrig.common.text import did_you_mean
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check, as_known
from toolrig.testing.results import CannotRun, Result, Status, Verdict, failed, passed
from toolrig.testing.rulebook import FIXED, ids_matching, meaning_of, rule_of
from toolrig.testing.secrets import REDACTED

TABLE = "known_failures"


def with_entries_checked(
    run: Run, checks: Sequence[Check], other_families: Container[str], other_tools: Container[str]
) -> list[Check]:
    """An entry that excuses nothing would one day excuse a failure that nobody has seen."""
    by_id, added = {each.id: each for each in checks}, []
    for entry in run.config.known_failures:
        family, tool, *_ = [*entry.split(":"), ""]
        if family in other_families or tool in other_tools:
            continue
        if not (ids := ids_matching(entry, by_id)):
            verdict = failed(
                f"No check matches {entry!r}.{did_you_mean(entry, by_id)}",
                fix="Correct the id under [known_failures], or remove the entry.",
                facts={"entry": entry},
            )
            added.append(Check.decided(f"{TABLE}:{entry}", None, verdict))
        elif entry not in by_id:
            # The pattern's own check asks for the same verdicts, and each is reached once.
            for id in ids:
                once = partial(run.once, (TABLE, entry, id), by_id[id].judge)
                by_id[id] = replace(by_id[id], judge=once)
            judge = partial(_is_needed, entry, [by_id[id] for id in ids])
            added.append(Check(f"{TABLE}:{entry}", None, judge))
    return [*(by_id[each.id] for each in checks), *added]


async def _is_needed(pattern: str, checks: Sequence[Check]) -> Verdict:
    statuses = set()
    for check in checks:
        statuses.add((await check.verdict()).status)
        if statuses & {Status.FAILED, Status.WARNED}:
            return passed(f"It still excuses {check.id}.")
    if Status.PASSED not in statuses:
        return passed("None of its checks ran.")
    return failed(
        f"Each check that matches {pattern!r} passes now.",
        fix="Remove it from [known_failures], so that they cannot break unseen.",
        facts={"entry": pattern},
    )


@dataclass(frozen=True)
class Accepted:
    #: As a run of the new file would have them.
    results: list[Result]
    added: Mapping[str, str]
    removed: Sequence[str]


def accept(file: Path, results: Sequence[Result]) -> Accepted:
    """List each failure in the file by its id, and drop the entries that are out of date."""
    now, added, removed = [], {}, []
    for each in results:
        if each.status is Status.FAILED and rule_of(each) == TABLE:
            removed.append(str(each.facts["entry"]))
            if each.family != TABLE:
                now.append(replace(each, **vars(passed("It passes now."))))
        elif each.status is Status.FAILED and rule_of(each) not in FIXED:
            note = f"{rule_of(each)}: {meaning_of(each)}"
            added[each.id.replace(REDACTED, "*")] = note
            now.append(as_known(each, note))
        else:
            now.append(each)
    if added or removed:
        try:
            file.write_bytes(_edited(file.read_bytes(), added, removed))
        except OSError as error:
            raise CannotRun(f"{file} could not be written: {error.strerror}.") from None
    return Accepted(now, added, removed)


def _edited(saved: bytes, added: Mapping[str, str], removed: Sequence[str]) -> bytes:
    import tomlkit

    lines = io.StringIO(saved.decode("utf-8-sig"), newline=None)
    text = lines.read()
    with suppress(ValueError):
        wanted, document = tomllib.loads(text), tomlkit.parse(text)
        for tables in (wanted, document):
            table = tables.setdefault(TABLE, {})
            table.update(added)
            for entry in removed:
                table.pop(entry, None)
        text = tomlkit.dumps(document)
        if {TABLE: {}, **tomllib.loads(text)} == wanted:
            text = text.replace("\n", lines.newlines) if isinstance(lines.newlines, str) else text
            return text.encode("utf-8-sig" if saved.startswith(codecs.BOM_UTF8) else "utf-8")
    raise CannotRun(f"The file was left alone. Give its known failures one heading, [{TABLE}].")
