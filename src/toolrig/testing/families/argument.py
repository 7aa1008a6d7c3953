"""An argument is data: no text in it changes which path, query or host a tool asks."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import parse_qsl, unquote

from toolrig.common.json import Path, as_text, dotted, leaves, with_value
from toolrig.common.text import words_in
from toolrig.testing.engine.pool import Group
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.testing.families.scenario import Baseline, baseline, confirmed, scenario_of
from toolrig.testing.results import Verdict, failed, passed
from toolrig.testing.rulebook import broke
from toolrig.testing.sandbox import UpstreamRequest

#: Where steered requests go. Nothing answers to it.
ELSEWHERE = "toolrig_elsewhere"
#: An argument with such a name is there to say where to go.
_ADDRESSES = frozenset({"url", "urls", "uri", "endpoint", "href", "link", "host", "domain"})


@dataclass(frozen=True)
class _Spot:
    """An argument's text, and the request that it was seen in."""

    path: Path
    text: str
    request: UpstreamRequest
    #: What stands before it in the request's path. None if it is in the query.
    prefix: str | None

    def attempts(self) -> list[str]:
        if self.prefix is None:
            return [f"{self.text}&{ELSEWHERE}=1"]
        return [f"../{ELSEWHERE}", f"{self.text}?{ELSEWHERE}=1"]

    def escape(self, request: UpstreamRequest) -> str | None:
        """How the request has left its route, if it has."""
        if ELSEWHERE in dict(parse_qsl(request.query)):
            return f"adds a parameter to the query of {request}"
        if self.prefix is None or ELSEWHERE not in request.path.split("/"):
            return None
        # Some libraries resolve `..` before they send, and most servers do after.
        reached = posixpath.normpath(request.path)
        if request.path.startswith(self.prefix) and reached.startswith(self.prefix):
            return None
        return f"sends {request.method} {reached} in place of {self.request.route}"


async def checks(run: Run, tool: ToolUnderTest) -> Iterable[Check]:
    # A steered write would land somewhere, so that is tried only where nothing lasts.
    lasting = not all(map(run.factory.is_rebuilt, run.config.upstreams))
    if not run.has_upstreams or tool.entry.allow == [] or (tool.writes and lasting):
        return []
    clean = await baseline(run, tool)
    if clean is None or clean.first.answer.unanswered or not (spots := list(_spots(clean))):
        return []
    judge = partial(confirmed, run, tool, partial(_holds_its_route, clean, spots))
    return [Check(f"argument:{tool.name}:steered", tool.name, judge)]


def _spots(clean: Baseline) -> Iterator[_Spot]:
    for path, text in leaves(clean.arguments):
        names = [word for step in path if isinstance(step, str) for word in words_in(step)]
        if not isinstance(text, str) or not text or "://" in text or _ADDRESSES & {*names[-1:]}:
            continue
        for request in clean.first.requests:
            if found := re.search(rf"(?<=/){re.escape(text)}(?![\w-])", unquote(request.path)):
                yield _Spot(path, text, request, request.path[: found.start()])
                break
            if any(text in value for _, value in parse_qsl(request.query)):
                yield _Spot(path, text, request, None)
                break


async def _holds_its_route(clean: Baseline, spots: Sequence[_Spot], group: Group) -> Verdict:
    for spot in spots:
        for text in spot.attempts():
            steered = replace(clean, arguments=with_value(clean.arguments, spot.path, text))
            async with scenario_of(steered, strict=False, group=group) as scenario:
                earlier = len(scenario.case.sandbox.requests)
                await scenario.call()
                requests = scenario.case.sandbox.requests[earlier:]
            if how := next(filter(None, map(spot.escape, requests)), None):
                verdict = failed(
                    f"{as_text(text)} as `{dotted(spot.path)}` {how}.",
                    fix="Percent-encode each value that goes into a URL, slashes included, and "
                    "refuse `..`. A model's arguments can come from any text that it has read.",
                    facts={"argument": dotted(spot.path)},
                )
                return scenario.told(broke("steered", verdict))
    return passed(f"{', '.join(dotted(each.path) for each in spots)} stayed in place in the URL.")
