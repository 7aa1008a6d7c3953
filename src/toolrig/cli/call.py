"""`toolrig call`, and the same commands as a group to ship under another name."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from toolrig.cli.apps import CannotStart, load_app, mistakes_exit_2
from toolrig.common.environment import TOKEN_VARIABLE

if TYPE_CHECKING:
    from toolrig.app import App
    from toolrig.client import Client


def command_line(
    target: "App[Any] | str | Client",
    name: str | None = None,
    *,
    actions: Iterable[str] | None = None,
    token_env: str = TOKEN_VARIABLE,
    deadline: float | None = None,
    **settings: Any,
) -> click.Group:
    """A click group with a command for each action. `settings` are click's own.

    The target is an App, the base URL of a served one, or a client, such as a Rig's. `deadline` is
    how many seconds to wait for a server.
    """
    from toolrig.app import App
    from toolrig.surfaces.shell.backends import Local
    from toolrig.surfaces.shell.command import ActionGroup

    if isinstance(target, App):
        backend = partial(Local, target, target.exposing(actions))
        settings.setdefault("help", target.instructions)
        variable = token_env if target.auth else None
        return ActionGroup(backend, variable, name=name or target.name, **settings)
    from toolrig.cli.remote import Remote

    exposed = None if actions is None else frozenset(actions)
    return ActionGroup(partial(Remote, target, exposed, deadline), token_env, name=name, **settings)


@click.command("call", context_settings={"allow_interspersed_args": False})
@click.argument("target")
@click.argument("args", nargs=-1, type=click.UNPROCESSED, metavar="ACTION [--FLAG VALUE]...")
@click.option(
    "--deadline",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How long to wait for a URL's answer. 65 unless given.",
)
@click.pass_context
def command(ctx: click.Context, target: str, args: tuple[str, ...], deadline: float | None) -> None:
    """Call one action of an App, named as module:app or by its base URL.

    The caller is TOOLRIG_TOKEN. The result is JSON on stdout, and an error is JSON on stderr.

    \b
      toolrig call shop:app                  list the actions
      toolrig call shop:app find-pet --help  show one's flags
      toolrig call shop:app find-pet --pet-name Rex
    """
    from toolrig.surfaces.shell.terminal import reserved_stdout

    with mistakes_exit_2():
        if "://" in target:
            group, shown = command_line(_checked(target), deadline=deadline), "URL"
        else:
            with reserved_stdout():
                group, shown = command_line(load_app(target)), target
        parent = click.Context(click.Command(None), info_name=ctx.command_path)
        with group.make_context(shown, list(args or ["--help"]), parent) as inner:
            group.invoke(inner)


def _checked(url: str) -> str:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise CannotStart("A URL starts with http:// or https://, and names a host and a valid port.")
