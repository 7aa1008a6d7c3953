"""An update keeps the fields that the call does not name."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from toolrig.common.json import Path, as_text, dotted, leaves, object_at, parts
from toolrig.common.text import words_in
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.testing.families.argument.kinds import Argument, plain_name
from toolrig.testing.families.argument.trials import Trial, Trials, finding
from toolrig.testing.families.scenario import Baseline
from toolrig.testing.results import Verdict

_UPDATES = frozenset({"update", "modify", "edit", "patch", "set", "change", "rename", "upsert"})
_REPLACES = re.compile(
    r"\b(replaces?|overwrites?) (an? |the )?(whole|entire|all)|^\W*replace", re.I
)
#: A change of state rightly clears these.
_FOLLOWS = re.compile(r"(_at|_by|_on|error|reason|resolution|since|until|etag|token)$")
_EMPTY: tuple[object, ...] = (None, "", [], {})
_SEND_ONLY = (
    "Send only the fields that the call gave, in a PATCH, or read the record and merge them in."
)


def updates(clean: Baseline) -> bool:
    """By its name or its requests."""
    tool = clean.tool
    patches = any(each.method == "PATCH" for each in clean.first.requests)
    return tool.writes and (patches or not _UPDATES.isdisjoint(words_in(tool.name)))


def is_one(clean: Baseline) -> bool:
    """Whether it changes a part of a record, where that can be seen."""
    tool, moved = clean.tool, clean.first.moved
    if not tool.writes or any(
        map(_REPLACES.search, (tool.name, str(tool.listing.get("description"))))
    ):
        return False
    edits = any(_edited(dict(moved.before), dict(moved.after)))
    return edits or (updates(clean) and bool(clean.first.requests))


async def judge(trials: Trials, arguments: Sequence[Argument]) -> AsyncIterator[Verdict]:
    """The example, and the example without each argument that is optional."""
    clean = trials.clean
    first = clean.first
    trial = Trial(
        clean.arguments,
        first.answer,
        first.requests,
        first.moved,
        first.timeline,
        "",
        first.invented,
    )
    verdict = _wiped(clean, trial)
    for argument in arguments:
        if not verdict and argument.given and argument.optional and argument.kind != "fixed":
            verdict = _wiped(clean, await trials.of(argument.left_out))
    if verdict:
        yield verdict


def _wiped(clean: Baseline, trial: Trial) -> Verdict | None:
    tool = clean.tool
    named = {
        plain_name(each)
        for path, value in parts(trial.arguments)
        for each in (*path[-1:], *([value] if isinstance(value, str) else []))
    }
    records = list(_edited(dict(trial.moved.before), dict(trial.moved.after)))
    lost = [
        f"{dotted((*path, name))} was {as_text(old[name])}"
        for path, old, new in records
        if trial.ok and not named.intersection(map(plain_name, path[1:]))
        for name in old
        if plain_name(name) not in named and _is_lost(clean, trial, name, old, new)
    ]
    if lost:
        message = f"The call did not name these, and they are lost: {'; '.join(lost[:6])}."
        return finding("wiped", None, message, _SEND_ONLY, trial)
    # With no record to look at, only the upstream knows whether it skips an empty field.
    for request in trial.requests if updates(clean) and not records else ():
        # Some clients send null for each field that is unset, to a service that skips those.
        empty = _EMPTY[1:] if trial.invented else _EMPTY
        blank = [
            name
            for name, value in request.fields.items()
            if value in empty and plain_name(name) in _parameters(tool).keys() - named
        ]
        if blank and request.method in ("PATCH", "PUT"):
            message = f"{request} blanks what the call did not name: {', '.join(blank)}."
            return finding("wiped", None, message, _SEND_ONLY, trial, sure=False)
    return None


def _parameters(tool: ToolUnderTest) -> dict[str, Any]:
    """Each one's default."""
    return {plain_name(it): object_at(tool.parameters, it).get("default") for it in tool.parameters}


def _is_lost(clean: Baseline, trial: Trial, name: str, old: Any, new: Any) -> bool:
    was, now = old[name], new.get(name)
    if (
        was in _EMPTY
        or was == now
        or (name not in new and was in [new[it] for it in new.keys() - old])
    ):
        return False
    defaults = _parameters(clean.tool)
    if plain_name(name) in defaults:
        return now in (*_EMPTY, defaults[plain_name(name)])
    # What is no argument of the tool counts only in a record that took a value from the call.
    given = [value for _, value in leaves(trial.arguments)]
    took = any(value in given and value != old.get(it) for it, value in new.items())
    follows = _FOLLOWS.search("_".join(words_in(name)))
    return now in _EMPTY and took and updates(clean) and not follows


def _edited(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Each record that is there before and after, and differs."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if path:
            yield path, old, new
        for name in filter(new.__contains__, old):
            yield from _edited(old[name], new[name], (*path, name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        # An edit may move a record within its list.
        gone, come = ([it for it in a if it not in b] for a, b in ((old, new), (new, old)))
        if len(gone) == len(come) == 1:
            yield from _edited(gone[0], come[0], (*path, old.index(gone[0])))
