"""A toolrig.toml from what a probe learnt. `toolrig test` runs it as it is."""

import os
import re
from collections.abc import Iterator, Mapping

from toolrig.common.environment import TOKEN_VARIABLE
from toolrig.testing.config.tables import FORMAT_VERSION
from toolrig.testing.init import draft, key, remark, setting
from toolrig.testing.probe.arguments import words_of
from toolrig.testing.probe.plan import Probe
from toolrig.testing.secrets import REDACTED, Secrets

OPENING = """\
## What `toolrig test` checks, as `toolrig probe` found it. The arguments are made up, and so is
## each secret: a real one was not copied."""
SEALED = """\
## The server runs in the seal, where it can harm nothing, so its writes are run.
sealed = true
"""
UPSTREAMS = """\
## The stand-in answers for each host. To judge results and count writes too, give one a fake,
## or a `recording`, which `toolrig record` makes:
##   app = "fakes:build"
## If a request is not what its method suggests, say so:
##   reads = ["POST /reports"]"""


def drafted(probe: Probe, secrets: Secrets) -> str:
    return "\n".join(_lines(probe, secrets))


def _lines(probe: Probe, secrets: Secrets) -> Iterator[str]:
    config = probe.run.config
    yield from (OPENING, setting("version", FORMAT_VERSION))
    if config.named_object:
        yield setting("target", config.named_object)
    else:
        yield setting("command", [_made_up(word, secrets) for word in config.command or ()])
    if config.url:
        yield setting("url", config.url)
    if config.token_env != TOKEN_VARIABLE:
        yield setting("token_env", config.token_env)
    if config.deadline:
        yield setting("deadline", config.deadline)
    yield SEALED
    yield from _table("env", {name: _made_up(it, secrets) for name, it in config.env.items()})
    if config.callers:
        yield from ("[callers]", setting("me", {"token_env": config.token_env}), "")
    yield UPSTREAMS
    reached = {it.upstream for each in probe.calls.values() for it in each.requests}
    unnamed = probe.run.factory.unnamed
    given = {"recording": unnamed.recording, "openapi": unnamed.openapi}
    files = {kind: os.path.relpath(file) for kind, file in given.items() if file}
    for name, origin in probe.run.factory.origins.items():
        if name in reached:
            yield from _table(f"upstreams.{key(name)}", {"url": origin, **files})
    for name, measured in probe.calls.items():
        yield f"[tools.{key(name)}]"
        examples = [secrets.clean_fields(measured.call.arguments)]
        if files and probe.run.tools[name].entry.made_up:
            yield setting("made_up", True)
        if measured.requests:
            yield setting("examples", [*examples])
        else:
            yield remark(secrets.redact(f"It reached no upstream. It said: {words_of(measured)}"))
            yield draft("examples", [*examples])
        yield ""


def _table(name: str, settings: Mapping[str, str]) -> Iterator[str]:
    if settings:
        yield from (f"[{name}]", *(setting(*each) for each in settings.items()), "")


def _made_up(text: str, secrets: Secrets) -> str:
    """A secret keeps a prefix such as `xoxb-`, which its server may insist on."""
    safe = secrets.redact(text)
    prefix = re.match(r"[a-z]{2,8}[-_](?=.{4})", text) if safe == REDACTED else None
    return (prefix[0] if prefix else "") + safe.replace(REDACTED, "made-up-0123456789")
