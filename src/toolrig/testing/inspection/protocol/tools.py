"""Rules on tools/list."""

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
from toolrig.wire.jsonrpc import INVALID_PARAMS


@rule(
    "protocol:listing",
    modern("server/tools#listing-tools"),
    "tools/list gives a list of tools.",
    problem="tools/list does not give a listing that clients can read.",
    fix='Answer with {"tools": [...]}. In 2026, add ttlMs and cacheScope.',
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
        for one, other in zip(before.tools, after.tools, strict=True):
            if one != other:
                yield Mild(f"The entry for {name_of(one)} changed.")
