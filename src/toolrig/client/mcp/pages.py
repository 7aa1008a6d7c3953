"""The pages of a listing: of tools, resources or prompts."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from toolrig.client.replies import Response
from toolrig.common.json import JsonObject, as_text

MOST_PAGES = 10_000


class EndlessPages(Exception):
    def __init__(self, why: str, last: Response) -> None:
        super().__init__(why)
        self.last = last


async def pages(
    ask: Callable[[JsonObject | None], Awaitable[Response]], most_bytes: int
) -> AsyncGenerator[Response, None]:
    """Each answer, up to one that has no cursor or no result. `ask` takes the request's params."""
    cursors: set[str] = set()
    params, size = None, 0
    while True:
        yield (response := await ask(params))
        if (cursor := (response.result or {}).get("nextCursor")) is None:
            return
        size += len(response.body)
        if as_text(cursor) in cursors:
            why = f"Page {len(cursors) + 1} gives the cursor {as_text(cursor)} again."
            raise EndlessPages(why, response)
        cursors.add(as_text(cursor))
        if len(cursors) >= MOST_PAGES or size > most_bytes:
            why = f"There was more after {len(cursors):,} pages and {size:,} bytes."
            raise EndlessPages(why, response)
        params = {"cursor": cursor}
