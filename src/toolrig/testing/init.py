"""A first toolrig.toml, drafted from a listing. It holds no secret, and guesses no permission."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from pydantic import JsonValue

from toolrig.client import Command, Tool
from toolrig.common.environment import TOKEN_VARIABLE
from toolrig.common.json import object_at
from toolrig.common.text import UNPRINTABLE, printable
from toolrig.contract.definitions import KEY_ARGUMENT
from toolrig.testing.config.tables import FORMAT_VERSION
from toolrig.testing.inspection.subjects import Subject
from toolrig.testing.inspection.usability import KEY_NAME
from toolrig.testing.samples import Sampler
from toolrig.testing.secrets import REDACTED, SECRET_NAME, Secrets

WIDTH = 100


def setting(name: str, value: JsonValue) -> str:
    return f"{key(name)} = {_value(value)}"


def draft(name: str, value: JsonValue) -> str:
    return f"# {setting(name, value)}"


def remark(text: str, indent: str = "") -> str:
    """With two marks, so that it is still a comment once every draft has been uncommented."""
    words, margin = printable(" ".join(text.split())), f"## {indent}"
    return textwrap.fill(
        words,
        WIDTH,
        initial_indent=margin,
        subsequent_indent=margin + indent,
        max_lines=4,
        placeholder=" …",
    )


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: JsonValue) -> str:
    """TOML has no null, so one is left out."""
    if isinstance(value, dict):
        fields = [setting(name, each) for name, each in value.items() if each is not None]
        return f"{{ {', '.join(fields)} }}" if fields else "{}"
    if isinstance(value, list):
        return f"[{', '.join(_value(each) for each in value if each is not None)}]"
    if isinstance(value, float):
        return repr(value)
    # A JSON string is a TOML string, but for a lone surrogate, which becomes a question mark.
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


OPENING = """\
## What `toolrig test` checks. A line with one # is a draft: correct it, then uncomment it.
## A tool runs only once it has examples."""
SANDBOXED = """\
## Set this to true once writes reach nothing real. Until then, only read-only tools run.
sandboxed = false
## Seconds for one answer.
# deadline = 10
"""
CALLERS = """\
## Give each role a caller. Then decide, for each tool, who should be able to call it:
##   allow = ["sales"]
##   deny = ["warehouse"]
## None of that is filled in, since what the server does now may be the mistake."""
SIGNED_IN = """\
## Tools that are hidden from this caller may be missing below. Once you have added the other
## callers, `toolrig init` prints them.
[callers]"""
NO_CALLERS = """\
## If the server has one caller, it needs none of this. Otherwise:
##   [callers]
##   sales = { token_env = "SALES_TOKEN" }
"""
EFFECTS = """\
## To test writes, put a fake in place of each service that the server calls, and say how to count
## what has really happened:
##   [upstreams.crm]
##   app = "fakes:crm"
##   env = "CRM_URL"
##   [effects]
##   quotes = { upstream = "crm", get = "/quotes" }
##   notes = { tool = "list_notes" }
"""
#: Its value is left out however short it is. `--max-tokens` and `--key-column` are not such.
_SECRET_OPTION = r"[\w-]*(?:token|secret|password|key)"


class Heading:
    def __init__(self, subject: Subject, path: str | None, variable: str, secrets: Secrets) -> None:
        #: What the server was given and the file does not hold. Each says what to do about it.
        self.left_out: list[str] = []
        self._subject, self._variable, self._secrets = subject, variable, secrets
        self._settings = [*self._target(), *([setting("mcp_path", path)] if path else [])]
        self._signs_in = self._note_credentials()

    def __str__(self) -> str:
        left_out = [remark(self._secrets.redact(each)) for each in self.left_out]
        opening = [OPENING, setting("version", FORMAT_VERSION), *left_out, *self._settings, ""]
        callers = [NO_CALLERS]
        if self._signs_in:
            callers = [SIGNED_IN, setting("me", {"token_env": self._variable}) + "\n"]
        return "\n".join([*opening, SANDBOXED, CALLERS, *callers, EFFECTS])

    def _target(self) -> Iterator[str]:
        target = self._subject.target
        if isinstance(target, Command):
            yield from self._command(target)
        elif "://" in str(target):
            yield setting("url", self._without_secrets(str(target), "url"))
        else:
            yield setting("target", str(target))

    def _command(self, command: Command) -> Iterator[str]:
        given = [os.fspath(word) for word in command.argv]
        words = [
            self._without_secrets(word, "command", before)
            for before, word in pairwise(["", *given])
        ]
        yield setting("command", [*words])
        if self._variable != TOKEN_VARIABLE:
            yield setting("token_env", self._variable)
        if command.env:
            self.left_out.append(
                f"The host's file sets {', '.join(command.env)}. Any value may be a secret, so "
                "none was copied: export them, or put them in `env`."
            )
        if command.cwd and Path(command.cwd).resolve() != Path.cwd():
            self.left_out.append(
                f"The host starts the command in {os.path.relpath(command.cwd)}, and toolrig "
                "starts it beside toolrig.toml. Move the file there, or correct the paths."
            )

    def _without_secrets(self, text: str, setting: str, before: str = "") -> str:
        # In a URL, a user's name may be a token, and a key is one however short it is.
        safe = re.sub(r"(?<=://)[^/@\s]+(?=@)", REDACTED, self._secrets.redact(text))
        safe = re.sub(
            r"(?<=[?&])([^=&]+)=[^&]+",
            lambda found: f"{found[1]}={REDACTED}" if SECRET_NAME.search(found[1]) else found[0],
            safe,
        )
        safe = re.sub(rf"(?i)^({_SECRET_OPTION}=).+", rf"\1{REDACTED}", safe)
        if re.fullmatch(rf"(?i)-{_SECRET_OPTION}", before) and not text.startswith("-"):
            safe = REDACTED
        note = (
            f"`{setting}` has {REDACTED} in place of a secret. Give that to the server another way."
        )
        if safe != text and note not in self.left_out:
            self.left_out.append(note)
        return safe

    def _note_credentials(self) -> bool:
        """Whether the server was given one."""
        source, credential = next(iter(self._subject.callers.items()))
        header = next(iter(credential.headers), None)
        if header and header != "authorization":
            self._settings.append(setting("token_header", header))
        if others := [
            each for each in {**credential.headers, **credential.plain_headers} if each != header
        ]:
            self.left_out.append(f"toolrig.toml cannot send these headers: {', '.join(others)}.")
        if credential.signed_in and source != self._variable:
            self.left_out.append(
                f"The token in {source} was not copied. Put it in {self._variable}."
            )
        return credential.signed_in


MOST_ARGUMENTS = 20


def tool_tables(tools: Iterable[Tool], secrets: Secrets) -> str:
    return "\n".join("\n".join(_table(each, secrets)) + "\n" for each in tools)


def _table(tool: Tool, secrets: Secrets) -> Iterator[str]:
    name = secrets.redact(tool.name).encode(errors="replace").decode()
    if name != tool.raw.get("name"):
        yield remark(f"A tool is left out, since its name cannot be written here: {name!r}")
        return
    yield f"[tools.{key(name)}]"
    if tool.description.strip():
        yield remark(secrets.redact(tool.description))
    sampler = Sampler(tool.input_schema)
    arguments = object_at(sampler.resolved(tool.input_schema), "properties")
    likely_key = None if tool.read_only else next(filter(KEY_NAME.search, arguments), None)
    likely_key = KEY_ARGUMENT if KEY_ARGUMENT in arguments else likely_key
    example = sampler.arguments(without=[likely_key] if likely_key else [])
    for each in [each for each in arguments if each != likely_key][:MOST_ARGUMENTS]:
        schema = Sampler(tool.input_schema).resolved(arguments[each])
        about = [str(schema.get("description") or "")]
        about += [f"It matches {schema['pattern']}"] if "pattern" in schema else []
        if any(about) or each not in example:
            label = each if each in example else f"{each} (optional)"
            yield remark(secrets.redact(f"{label}: {' '.join(about)}".rstrip(": ")), "  ")
    if not tool.read_only:
        yield remark("It is not marked read-only. If it writes, add: effects = { NAME = 1 }")
    if likely_key and likely_key != KEY_ARGUMENT:
        yield remark("If this argument is its idempotency key, toolrig fills it in.")
        yield draft("key", secrets.redact(likely_key))
    line = draft("examples", [example])
    yield (
        line if secrets.redact(line) == line else draft("examples", [secrets.clean_fields(example)])
    )
