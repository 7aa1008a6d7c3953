"""Running an action as a command, and the click group of those that its user may see."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click

from toolrig.common.text import did_you_mean, printable
from toolrig.contract.errors import ActionError, Issue, OutcomeUnknown, Unauthenticated
from toolrig.contract.inputs import invalid
from toolrig.contract.limits import Limits
from toolrig.runtime.authentication import token_in_environment
from toolrig.runtime.messages import Outcome, Request, refusal
from toolrig.surfaces.shell.backends import Listed, ShellBackend
from toolrig.surfaces.shell.syntax import HELP, Parsed, Syntax, command_name
from toolrig.surfaces.shell.terminal import (
    Terminal,
    interruptible,
    standard_streams,
    write_json,
    write_text,
)
from toolrig.wire import jsonrpc
from toolrig.wire.mcp import REPLAY_NOTE


class ActionCommand:
    """`path` is how its user spells it, as far as the action's name."""

    def __init__(
        self, backend: ShellBackend, terminal: Terminal, token: str | None, path: str
    ) -> None:
        self._backend, self._terminal, self._token, self._path = backend, terminal, token, path
        #: The exit code, if a write was cancelled and its key was told.
        self.interrupted: int | None = None

    async def run(self, name: str, args: list[str]) -> int:
        """The exit code. The backend is left open."""
        try:
            return await self._run(name, args)
        except click.UsageError as error:
            code = self.report(refusal(invalid([Issue("", printable(error.format_message()))])))
            self._terminal.hint(f"Try '{self._path} -h' for help.")
            return code
        except ActionError as error:
            return self.report(refusal(error))

    def report(self, outcome: Outcome) -> int:
        terminal, error = self._terminal, outcome.error
        try:
            if error is None:
                write_json(terminal.stdout, outcome.json)
            else:
                # Agents run commands too, so only a person at a terminal can approve.
                write_json(terminal.stderr, outcome.json_for_model)
        except OSError:
            outcome.lost()
            raise
        outcome.sent()
        if outcome.replayed and error is None:
            write_text(terminal.stderr, REPLAY_NOTE)
        if isinstance(error, OutcomeUnknown) and error.key:
            terminal.hint(f"To find out, run the same command with: -k {error.key}")
        return 0 if error is None else error.exit_code

    async def _run(self, name: str, args: list[str]) -> int:
        backend = self._backend
        if set(args).isdisjoint(HELP):
            await backend.start()  # first, as a verifier may need them
        # Nothing is said of an action before the pipeline has shown it to this caller.
        listed = {each.name: each for each in await backend.listing(self._token)}
        commands = {command_name(each, listed): action for each, action in listed.items()}
        action = listed.get(name) or commands.get(name)
        if action is None:
            # With no object for its input, this cannot run, even if the listing is out of date.
            request = Request(printable(name), [], credential=self._token)
            code = self.report(await backend.call(request, None))
            if hint := did_you_mean(name, commands):
                self._terminal.hint(hint.strip())
            return code
        syntax = Syntax(action, self._path)
        parsed = syntax.parse(args)
        if parsed.wants_help:
            write_text(self._terminal.stdout, syntax.help())
            return 0
        request = Request(action.name, self._arguments(parsed), credential=self._token)
        request.progress = self._terminal.progress
        if action.writes:
            request.key = secrets.token_hex(16) if parsed.key is None else parsed.key
        await backend.start()
        try:
            return self.report(await backend.call(request, self._terminal.ask))
        except asyncio.CancelledError:
            if action.writes:  # it goes on without us
                self.interrupted = self.report(refusal(OutcomeUnknown(key=request.key)))
            raise

    def _arguments(self, parsed: Parsed) -> object:
        if parsed.source is None:
            return parsed.arguments
        limits = self._backend.limits
        try:
            data = self._read(parsed.source, limits.message_bytes + 1 if limits else -1)
            if limits and len(data) > limits.message_bytes:
                raise invalid([Issue("", limits.too_large)])
            base = jsonrpc.parse(data, limits or Limits())
        except (OSError, jsonrpc.RpcError) as error:
            raise invalid([Issue("", printable(f"The input could not be read. {error}"))]) from None
        return base | parsed.arguments if isinstance(base, dict) else base

    def _read(self, source: str, most: int) -> bytes:
        with interruptible():
            if source == "-":
                return self._terminal.stdin.read(most)
            if source.startswith("@"):
                with Path(source[1:]).open("rb") as file:
                    return file.read(most)
        return os.fsencode(source)


_DESCRIPTIONS = "toolrig.descriptions"


class ActionGroup(click.Group):
    """Commands added to it in the usual way stand beside the actions, and win a clash.

    `token_env` is None for an app that nobody signs in to.
    """

    def __init__(
        self, backend: Callable[[], ShellBackend], token_env: str | None, **settings: Any
    ) -> None:
        settings.setdefault("context_settings", {"help_option_names": list(HELP)})
        super().__init__(**settings)
        self._backend, self._token_env = backend, token_env

    def list_commands(self, ctx: click.Context) -> list[str]:
        """For help and completion. A call does not come this way."""
        config = {action.name: action.description for action in self._listing()}
        ctx.meta[_DESCRIPTIONS] = listed = {
            printable(command_name(name, config)): printable(description)
            for name, description in config.items()
        }
        return list(dict.fromkeys([*listed, *super().list_commands(ctx)]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name.startswith("-"):
            return super().get_command(ctx, cmd_name)
        description = ctx.meta.get(_DESCRIPTIONS, {}).get(cmd_name)
        return _Unparsed(cmd_name, callback=self._call, help=description)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self._token is None and self._token_env:
            formatter.write_paragraph()
            formatter.write_text(f"To sign in, set {self._token_env}.")
        super().format_epilog(ctx, formatter)

    @property
    def _token(self) -> str | None:
        return token_in_environment(self._token_env) if self._token_env else None

    def _listing(self) -> list[Listed]:
        async def listing() -> list[Listed]:
            async with aclosing(self._backend()) as backend:
                try:
                    return await backend.listing(self._token)
                except ActionError as error:
                    if self._token is None and isinstance(error, Unauthenticated):
                        return []
                    code = ActionCommand(backend, terminal, self._token, "").report(refusal(error))
            raise click.exceptions.Exit(code)

        with standard_streams() as terminal:
            return asyncio.run(listing())

    def _call(self) -> None:
        ctx = click.get_current_context()

        backend = self._backend()

        async def call() -> int:
            async with aclosing(backend):
                return await command.run(str(ctx.info_name), ctx.args)

        with standard_streams() as terminal:
            command = ActionCommand(backend, terminal, self._token, ctx.command_path)
            try:
                code = asyncio.run(call())
            except KeyboardInterrupt:
                if command.interrupted is None:
                    raise
                code = command.interrupted
        if code:
            ctx.exit(code)


class _Unparsed(click.Command):
    """Its flags are known only once its caller is."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args
