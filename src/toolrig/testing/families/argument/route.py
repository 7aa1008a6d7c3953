"""No text in an argument changes which path or query a tool asks."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from toolrig.common.json import as_text, with_value
from toolrig.testing.families.argument.kinds import Argument
from toolrig.testing.families.argument.trials import Trials, finding
from toolrig.testing.results import Verdict
from toolrig.testing.sandbox import UpstreamRequest

#: Where steered requests go. Nothing answers to it.
ELSEWHERE = "toolrig_elsewhere"
_ENCODE_IT = (
    "Percent-encode each value that goes into a URL, slashes included, and refuse `..`. "
    "A model's arguments can come from any text that it has read."
)


@dataclass(frozen=True)
class Spot:
    """An argument's text, and the request in whose URL it was seen."""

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


def spot_of(text: str, requests: Sequence[UpstreamRequest]) -> Spot | None:
    for request in requests if text else ():
        if found := re.search(rf"(?<=/){re.escape(text)}(?![\w-])", unquote(request.path)):
            return Spot(text, request, request.path[: found.start()])
        if any(text in value for _, value in parse_qsl(request.query)):
            return Spot(text, request, None)
    return None


async def steered(trials: Trials, argument: Argument, spot: Spot) -> Verdict | None:
    for text in spot.attempts():
        trial = await trials.of(with_value(argument.call, argument.path, text))
        if how := next(filter(None, map(spot.escape, trial.requests)), None):
            message = f"{as_text(text)} as `{argument}` {how}."
            return finding("steered", argument, message, _ENCODE_IT, trial)
    return None
