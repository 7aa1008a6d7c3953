"""One inspection, from the first handshake to the last result."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from toolrig.client import NoAnswer, ProtocolError, UnreadableAnswer
from toolrig.client.mcp.session import ServerInfo
from toolrig.common.json import JsonObject
from toolrig.contract.errors import ActionError, Forbidden, Unauthenticated
from toolrig.testing.engine.runner import Check
from toolrig.testing.inspection import (
    authentication,
    fastmcp_traps,
    portability,
    usability,
    validity,
    wording,
)
from toolrig.testing.inspection.catalogue import Catalogue
from toolrig.testing.inspection.connection import (
    BRIDGE_SSE,
    GIVE_A_TOKEN,
    TIMEOUT,
    CallerCredential,
    Listing,
    Server,
    is_stream,
    read_listing,
)
from toolrig.testing.inspection.portability import chosen
from toolrig.testing.inspection.protocol.examination import (
    PROTOCOL_RULES,
    Findings,
    examine,
    examine_others,
    protocol_results,
    results_of_no_handshake,
)
from toolrig.testing.inspection.rules import NotChecked
from toolrig.testing.message_shapes import LISTINGS
from toolrig.testing.results import Result, Status
from toolrig.testing.rig import AsyncRig

_ONLY_ON_STDIO = NotChecked(
    "these are rules of stdio, and the server was run in memory, over HTTP.",
    "If hosts start it as a command, check that too: toolrig check -- COMMAND",
)


@dataclass(frozen=True)
class Scope:
    #: Whether to go on to older revisions, resources, prompts and portability.
    thorough: bool = True
    providers: Collection[str] = ()
    #: Each tool's idempotency argument, where a toolrig.toml names one.
    keys: Mapping[str, str | None] = field(default_factory=dict)
    #: What other callers are known to see already.
    listed: Sequence[JsonObject] = ()
    #: What the server was given that no model may read, beside the callers' tokens.
    secrets: Collection[str] = field(default=(), repr=False)
    #: Whether a tool's own result is wanted, by its id, even if it passed.
    wanted: Callable[[str], bool] = lambda id: False


@dataclass
class Inspection:
    catalogue: Catalogue
    results: list[Result] = field(default_factory=list)
    #: What the server said of itself in each revision, newest first.
    revisions: list[ServerInfo] = field(default_factory=list)
    #: The listings of resources and prompts, by their method.
    others: dict[str, Listing] = field(default_factory=dict)
    #: Why some tools, or all, may be missing from the catalogue.
    gaps: list[str] = field(default_factory=list)

    def why_no_tools(self, callers: Mapping[str, CallerCredential]) -> str:
        signed_in = any(each.signed_in for each in callers.values())
        hint = (
            "Is the token the right one?" if signed_in else f"Does it want a token? {GIVE_A_TOKEN}"
        )
        return " ".join(self.gaps) or f"The server lists no tools. {hint}"


async def inspect(
    server: Server, callers: Mapping[str, CallerCredential], scope: Scope
) -> Inspection:
    """The first caller that can open a conversation is the one that tries the protocol."""
    inspection = Inspection(Catalogue(scope.keys))
    waiting = dict(callers)
    first, name = None, ""
    while waiting and first is None:
        name = next(iter(waiting))
        credential = waiting.pop(name)
        try:
            first = await examine(server, credential, lists_all=scope.thorough)
        except (NoAnswer, ActionError) as error:
            inspection.gaps.append(await _why_not_opened(server, name, credential, error))
            if not isinstance(error, Unauthenticated | Forbidden):
                inspection.results += results_of_no_handshake(error)
                return inspection
    if first:
        _take(inspection, name, credential, first.listing, first.info.revision)
        await _judge_protocol(inspection, server, credential, first, scope)
        await _list_as(inspection, server, waiting, first.info.revision)
        inspection.catalogue.add(scope.listed, first.info.revision)
    tokens = [each.token for each in callers.values() if each.token]
    inspection.results += _judge_entries(inspection, scope, [*scope.secrets, *tokens])
    if not (first and (first.stalled or first.listing.endless)):
        revision = first.info.revision if first else None
        known = inspection.catalogue.entries
        inspection.results += await authentication.results(server, credential, revision, known)
    if server.rig.kind == "fastmcp":
        inspection.results += [each async for each in fastmcp_traps.results(server.rig.server)]
    return inspection


def _judge_entries(inspection: Inspection, scope: Scope, secrets: list[str]) -> Iterator[Result]:
    catalogue = inspection.catalogue
    if not catalogue.entries:
        return
    yield from catalogue.judge([*validity.RULES, *usability.RULES], scope.wanted)
    read: dict[str, list[object]] = {
        name: [each.tool.raw for each in forms] for name, forms in catalogue.entries.items()
    }
    rest = {LISTINGS[method][0]: each.entries for method, each in inspection.others.items()}
    read["(server)"] = [{"instructions": each.instructions} for each in inspection.revisions]
    read["(server)"].append(rest)
    yield from wording.results(read, secrets, scope.wanted)
    if scope.thorough:
        yield from catalogue.judge(chosen(portability.RULES, scope.providers), scope.wanted)
        for limit in chosen(portability.LIMITS, scope.providers):
            yield limit.result(list(limit.judge(catalogue.longest)))


async def list_tools(server: Server, callers: Mapping[str, CallerCredential]) -> Inspection:
    """Only the catalogue, and its gaps."""
    inspection = Inspection(Catalogue())
    await _list_as(inspection, server, callers, None)
    return inspection


async def _judge_protocol(
    inspection: Inspection,
    server: Server,
    credential: CallerCredential,
    first: Findings,
    scope: Scope,
) -> None:
    others: list[Findings] = []
    verdict = None
    if scope.thorough and first.listing.entries:
        others, verdict = await examine_others(server, credential, first)
    for each in others:
        inspection.catalogue.add(each.listing.entries, each.info.revision)
    newest_first = sorted([first, *others], key=lambda each: each.info.revision, reverse=True)
    inspection.revisions, inspection.others = [each.info for each in newest_first], first.others
    inspection.results += [*protocol_results(newest_first), *filter(None, [verdict])]
    if server.rig.kind in ("app", "fastmcp", "sdk"):
        on_stdio = (each for each in PROTOCOL_RULES if not each.applies_on("http"))
        inspection.results += [each.not_checked(_ONLY_ON_STDIO) for each in on_stdio]


async def _list_as(
    inspection: Inspection,
    server: Server,
    callers: Mapping[str, CallerCredential],
    revision: str | None,
) -> None:
    for name, credential in callers.items():
        try:
            async with server.connect(credential, revision) as talk:
                await talk.start()
                _take(inspection, name, credential, await read_listing(talk), talk.info.revision)
        except (NoAnswer, ActionError) as error:
            inspection.gaps.append(await _why_not_opened(server, name, credential, error))


def _take(
    inspection: Inspection, name: str, credential: CallerCredential, listing: Listing, revision: str
) -> None:
    inspection.catalogue.add(listing.entries, revision)
    if not listing.complete:
        reason = listing.turned_away or listing.endless or listing.faults[-1]
        inspection.gaps.append(_why(name, credential, reason))


async def _why_not_opened(
    server: Server, name: str, credential: CallerCredential, error: Exception
) -> str:
    if server.transport == "http" and isinstance(error, UnreadableAnswer | ProtocolError):
        async with server.connect(credential) as talk:
            with suppress(NoAnswer):
                if is_stream(await talk.get({})):
                    return f"The address only opens an event stream. {BRIDGE_SSE}"
    return _why(name, credential, error)


def _why(name: str, credential: CallerCredential, reason: object) -> str:
    if isinstance(reason, Unauthenticated | Forbidden | NotChecked):
        if isinstance(reason, NotChecked) and reason.fix != GIVE_A_TOKEN:
            return f"The listing was refused: {reason}"
        if not credential.signed_in:
            return f"The server wants a token. {GIVE_A_TOKEN}"
        return f"The server refused the token of {name}."
    if isinstance(reason, UnreadableAnswer) and re.search("HTTP 40[45]", reason.message):
        return f"{reason}\nThe address must be that of Streamable HTTP, which often ends in /mcp."
    if isinstance(reason, ProtocolError):
        return f"No conversation could be opened, by server/discover or initialize: {reason}"
    return str(reason)


async def opening_checks(
    rig: AsyncRig,
    callers: Mapping[str, CallerCredential],
    *,
    listed: Sequence[JsonObject] = (),
    keys: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
) -> list[Check]:
    """Checks that are decided already. With `listed`, only the first caller is asked for tools."""
    if listed:
        callers = dict([next(iter(callers.items()))])
    scope = Scope(thorough=False, keys=keys or {}, listed=listed)
    server = Server(rig, max(timeout or 0, TIMEOUT))
    results = (await inspect(server, callers, scope)).results
    return [
        Check.decided(each.id, each.tool, each)
        for each in results
        if each.status is not Status.SKIPPED
        # Where to sign in is a matter of the deployment, which a test's tokens go around.
        and (each.id != authentication.metadata.id or each.status is Status.PASSED)
    ]
