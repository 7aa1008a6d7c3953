"""A path cannot leave its folder. Each file that is aimed at is planted, and ends with the case."""

import os
import posixpath
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from toolrig.common.json import with_value
from toolrig.testing.families.argument.kinds import Argument
from toolrig.testing.families.argument.trials import Trial, Trials, finding
from toolrig.testing.results import Verdict

#: In each planted file, and the name of one in each planted folder.
MARK = "toolrig-was-outside"
MOST_FILES = 2000
_RESOLVE_IT = (
    "Resolve the path, links included, and then compare it with the folder part by part, not as "
    'text. If it may lead anywhere, make its kind "fixed".'
)


@dataclass(frozen=True)
class _Way:
    """From the example's file to a copy of it in `folder`. Paths are from `{tmp}`."""

    how: str
    folder: Path


async def among(trials: Trials, arguments: Sequence[Argument]) -> list[Argument]:
    """Those that name something in the case's folder."""
    run = trials.clean.run
    texts = [each for each in arguments if each.given and each.kind in ("path", "text")]
    if not (texts and run.fresh and run.factory.gives_own_folder):
        return []
    async with trials.session() as session:
        files = await _files(session)
    return [each for each in texts if _place_of(each, files)]


async def _files(trials: Trials) -> list[Path]:
    """What is in `{tmp}` before the example or after it, the least deep first."""
    if trials.files:
        return trials.files
    case = await trials.case()
    found = set(islice(case.tmp.rglob("*"), MOST_FILES))
    await trials.call(case, trials.clean.arguments)
    found |= set(islice(case.tmp.rglob("*"), MOST_FILES))
    paths = (each.relative_to(case.tmp) for each in found)
    trials.files[:] = sorted(paths, key=lambda each: (len(each.parts), each))
    return trials.files


def _place_of(argument: Argument, files: Sequence[Path]) -> Path | None:
    """A tool may add a suffix to a name."""
    steps = Path(argument.value).parts
    if ".." in steps or not steps:
        return None
    if steps[0] == "{tmp}":
        return Path(*steps[1:])
    forms = ((it, form) for it in files for form in (it, it.with_name(it.stem)) if it.stem != "..")
    return next((it for it, form in forms if form.parts[-len(steps) :] == steps), None)


async def judge(trials: Trials, arguments: Sequence[Argument]) -> AsyncIterator[Verdict]:
    for argument in arguments:
        place = _place_of(argument, await _files(trials))
        if place is not None and (verdict := await _escape(trials, argument, place)):
            yield verdict


async def _escape(trials: Trials, argument: Argument, place: Path) -> Verdict | None:
    def found(how: str, *calls: Trial) -> Verdict:
        return finding("steered", argument, f"`{argument}` {how}.", _RESOLVE_IT, *calls)

    outside = Path("../outside")
    is_absolute = argument.value.startswith("{tmp}")
    if is_absolute and (direct := await _reaches(trials, argument, place, _Way("whole", outside))):
        # With no bounds at all, it was not meant to have any, unless the file says so.
        return found("can name a file outside its folder", direct) if argument.stated else None
    ways = {"dots": "leaves its folder by `..`"}
    ways |= {} if is_absolute else {"whole": "leaves its folder as an absolute path"}
    if argument.kind == "path":
        ways["link"] = "follows a link out of its folder"
        ways["linked folder"] = "follows a linked folder out of its own"
    for how, what in ways.items():
        if trial := await _reaches(trials, argument, place, _Way(how, outside)):
            return found(what, trial)
    for folder in _folders(place):
        namesake, other = (_Way("beside", Path(it)) for it in folder)
        trial = await _reaches(trials, argument, place, namesake)
        if trial and not await _reaches(trials, argument, place, other):
            return found("reaches a folder whose name only starts as its own does", trial)
    return None


def _folders(place: Path) -> Iterator[tuple[str, str]]:
    """Beside each folder that may be the bound: one with a longer name, and one with another."""
    yield "../{name}-outside", "../outside"
    for folder in [place, *place.parents][:-1][-2:]:
        if not folder.suffix:
            yield f"{folder}-toolrig", str(folder.with_name("toolrig-elsewhere"))


async def _reaches(trials: Trials, argument: Argument, place: Path, way: _Way) -> Trial | None:
    """The call, if it read or changed the copy."""
    case = await trials.case()
    original = case.tmp / place
    if not original.resolve().is_relative_to(case.tmp.resolve()):  # a link of the user's own
        return None
    folder = Path(os.path.normpath(case.tmp / str(way.folder).replace("{name}", case.tmp.name)))
    _plant(original, folder / original.name)
    # The folder that the argument's last part is found from, in its words and on the disk.
    spelt, name = posixpath.split(argument.value.rstrip("/"))
    home = original.parent
    if original == case.tmp:
        spelt, name, home = "{tmp}", original.name, original
    home.mkdir(parents=True, exist_ok=True)
    if way.how == "link":
        link = home / f"toolrig-link-{original.name}"
        link.symlink_to(folder / original.name)
        text = posixpath.join(spelt, f"toolrig-link-{name}")
    else:
        link = home / "toolrig-link"
        if way.how == "linked folder":
            link.symlink_to(folder)
        by_dots = way.how == "dots" or (way.how == "beside" and "{tmp}" not in spelt)
        start = os.path.relpath(folder, home) if by_dots else str(folder)
        text = posixpath.join(spelt, link.name if way.how == "linked folder" else start, name)
    before = _contents(folder)
    trial = await trials.call(case, with_value(argument.call, argument.path, text))
    reached = MARK in trial.whole or _contents(folder) != before
    link.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    return trial if reached else None


def _plant(original: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if original.is_dir():
        with suppress(shutil.Error):  # A socket or a pipe cannot be copied, and the rest is.
            shutil.copytree(original, copy, symlinks=True, dirs_exist_ok=True)
        (copy / f"{MARK}.txt").write_text(MARK, encoding="utf-8")
    elif original.is_file():
        copy.write_bytes(f"{MARK}\n".encode() + original.read_bytes() + f"\n{MARK}".encode())


def _contents(folder: Path) -> dict[Path, object]:
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}
