"""What `toolrig check` and `toolrig init` share: the ways to name a server, and to visit it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from toolrig.cli.reporting import ended_as_by_ctrl_c, quiet
from toolrig.common.imports import ImportFailed
from toolrig.testing.inspection.connection import TIMEOUT, Server
from toolrig.testing.inspection.subjects import Subject, subject_of, with_headers
from toolrig.testing.results import CannotRun

Found = TypeVar("Found")
WORDS = click.argument("words", nargs=-1, metavar="[TARGET | -- COMMAND...]")
SERVER = click.option("--server", metavar="NAME", help="Which server of a host's file.")
TOKEN_ENV = click.option(
    "--token-env", metavar="NAME", help="The token's variable, if not TOOLRIG_TOKEN."
)
OPTIONS = [
    WORDS,
    SERVER,
    click.option("--path", metavar="PATH", help="Where an ASGI app serves MCP, if not at /mcp."),
    TOKEN_ENV,
    click.option(
        "--header",
        "headers",
        multiple=True,
        metavar='"NAME: VALUE"',
        help="Send it with each HTTP request. Repeatable.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 3600, min_open=True),
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"For one answer; {TIMEOUT:g} unless set. Starting may take twice as long.",
    ),
]


class NamesAServer(click.Command):
    """Keeps the words after `--` apart from the target, which click alone does not."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["argv"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def subject_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(OPTIONS):
        command = option(command)
    return command


def named_subject(context: click.Context) -> Subject:
    given, name = context.params, f"toolrig {context.info_name}"
    target, *others = given["words"] or [None]
    if others:
        raise CannotRun(f"Put -- before a command: {name} -- {target} ...")
    try:
        subject = subject_of(
            target, context.meta["argv"], server=given["server"], token_env=given["token_env"]
        )
        return with_headers(subject, given.get("headers", ()))
    except CannotRun as error:
        raise CannotRun(str(error).replace("  toolrig check ", f"  {name} ")) from None


def visit(
    subject: Subject, path: str | None, timeout: float, work: Callable[[Server], Awaitable[Found]]
) -> Found:
    """Start the server, do `work` with it, and end it."""

    async def visiting() -> Found:
        try:
            async with subject.running(path) as rig:
                return await work(Server(rig, timeout))
        except CannotRun:
            raise
        except ImportFailed as error:
            raise CannotRun(str(error)) from error
        except Exception as error:
            raise CannotRun(f"{type(error).__name__}: {error}") from error

    with ended_as_by_ctrl_c(), quiet():
        return asyncio.run(visiting())
