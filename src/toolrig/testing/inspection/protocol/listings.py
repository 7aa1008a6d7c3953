"""Rules on the listings: of tools, and of the resources and prompts that a server declares."""

from toolrig.common.json import object_at
from toolrig.testing.inspection.connection import (
    Evidence,
    Visit,
    code_of,
    name_of,
    read_listing,
    told,
)
from toolrig.testing.inspection.rules import Mild, modern, rule
from toolrig.wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND

#: A server may have resources without number.
ENOUGH_PAGES = 10


@rule(
    "protocol:listing",
    modern("server/tools#listing-tools"),
    "tools/list gives a list of tools.",
    problem="tools/list does not give a listing that clients can read.",
    fix='Answer with {"tools": [...]}, and no null field. In 2026, add ttlMs and cacheScope.',
)
async def listing(visit: Visit) -> Evidence:
    if visit.listing.turned_away:
        raise visit.listing.turned_away
    for fault in visit.listing.faults:
        yield fault


@rule(
    "protocol:paging",
    modern("server/utilities/pagination"),
    "The listing's pages come to an end.",
    problem="The listing's pages do not end, so a client would read them for ever.",
    fix="Leave nextCursor out of the last page. Even an empty one means that there is more.",
)
async def paging(visit: Visit) -> Evidence:
    visit.only_if(visit.listing.complete or visit.listing.endless)
    if visit.listing.endless:
        yield visit.listing.endless


@rule(
    "protocol:bad-cursor",
    modern("server/utilities/pagination#error-handling"),
    "Where the listing has pages, an invalid cursor gets error -32602.",
    problem="An invalid cursor does not get error -32602.",
    fix="Refuse a cursor that you did not give out.",
    warns=True,
)
async def bad_cursor(visit: Visit) -> Evidence:
    visit.only_if(visit.listing.complete and visit.listing.pages > 1)
    request = await visit.talk.prepare("tools/list", {"cursor": "toolrig: not a cursor"})
    if code_of(response := await visit.talk.ask(request)) != INVALID_PARAMS:
        yield f"It got {told(response)}."


@rule(
    "protocol:stable-listing",
    modern("server/tools#capabilities"),
    "Asked twice, the server lists the same tools in the same order.",
    problem="The listing differs from one request to the next, which defeats prompt caches.",
    fix="List the same tools in a fixed order, with nothing in them that varies.",
)
async def stable_listing(visit: Visit) -> Evidence:
    before = visit.listing
    visit.only_if(before.complete)
    after = await read_listing(visit.talk)
    if after.turned_away:
        raise after.turned_away
    if not after.complete:
        yield f"The second time: {after.endless or after.faults[-1]}"
    elif came_or_went := sorted(set(before.names) ^ set(after.names)):
        may_change = object_at(visit.talk.info.capabilities, "tools").get("listChanged")
        grave = visit.talk.modern and not may_change
        yield (str if grave else Mild)(f"Listed only once: {', '.join(came_or_went)}.")
    elif before.names != after.names:
        yield Mild("The order changed.")
    else:
        for one, other in zip(before.entries, after.entries, strict=True):
            if one != other:
                yield Mild(f"The entry for {name_of(one)} changed.")


@rule(
    "protocol:resources",
    modern("server/resources#listing-resources"),
    "A server that declares resources lists them.",
    problem="Resources are declared, but hosts cannot list them.",
    fix="Answer resources/list, even with none. Or take resources out of the capabilities.",
)
async def resources(visit: Visit) -> Evidence:
    visit.only_if(visit.lists_all and visit.talk.info.capabilities.get("resources") is not None)
    async for line in _listed(visit, "resources/list"):
        yield line
    if visit.others["resources/list"].pages:
        async for line in _listed(visit, "resources/templates/list", optional=True):
            yield line


@rule(
    "protocol:prompts",
    modern("server/prompts#listing-prompts"),
    "A server that declares prompts lists them.",
    problem="Prompts are declared, but hosts cannot list them.",
    fix="Answer prompts/list, even with none. Or take prompts out of the capabilities.",
)
async def prompts(visit: Visit) -> Evidence:
    visit.only_if(visit.lists_all and visit.talk.info.capabilities.get("prompts") is not None)
    async for line in _listed(visit, "prompts/list"):
        yield line


async def _listed(visit: Visit, method: str, *, optional: bool = False) -> Evidence:
    found = visit.others[method] = await read_listing(visit.talk, method, ENOUGH_PAGES)
    if found.turned_away:
        raise found.turned_away
    is_unknown = found.refusal and code_of(found.refusal) == METHOD_NOT_FOUND
    if is_unknown and optional:
        return
    # Any other error, or silence, may be that of an upstream which is out of reach.
    is_excused = found.timed_out or (found.refusal and not is_unknown)
    for line in filter(None, [*found.faults, found.endless]):
        yield Mild(line) if is_excused else line
