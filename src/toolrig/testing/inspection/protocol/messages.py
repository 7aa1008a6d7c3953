"""Rules on JSON-RPC: ids, errors, and messages that are wrong."""

from toolrig.client import Response, ServerExited
from toolrig.testing.inspection.connection import Evidence, Visit, body_of, code_of, told
from toolrig.testing.inspection.rules import JSON_RPC, Usual, modern, rule
from toolrig.wire.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR

_BROKEN_JSON = b'{"jsonrpc": "2.0", "method": }'


@rule(
    "protocol:ids",
    modern("basic#responses"),
    "Each answer carries its request's id, whether that is text or a number.",
    problem="An answer does not carry its request's id, so a client would wait for ever.",
    fix="Copy the id as it came. It may be text, and it may be 0.",
)
async def ids(visit: Visit) -> Evidence:
    for id in ("toolrig-7", "70007", 0):
        request = await visit.talk.harmless()
        body_of(request)["id"] = id
        response = await visit.talk.ask(request)
        if response.status == 202:
            yield f"A request with id {id!r} was taken for a notification."
    for fault in visit.talk.wrong_ids:
        yield fault


@rule(
    "protocol:answers",
    modern("basic#responses"),
    "Each answer is JSON-RPC 2.0: a result, or an error with an integer code and a message.",
    problem="An answer is malformed, so clients may drop it.",
    fix='Send "jsonrpc", "id" and one of "result" and "error", as JSON or as an event stream.',
)
async def answers(visit: Visit) -> Evidence:
    for fault in visit.talk.wrong_envelopes:
        yield fault


@rule(
    "protocol:notifications",
    modern("basic#notifications"),
    "A notification gets no answer: on HTTP, 202 with no body.",
    problem="A notification is answered, which confuses clients.",
    fix="Send nothing for a message that has no id. On HTTP, send 202 with no body.",
)
async def notifications(visit: Visit) -> Evidence:
    params = {"requestId": "toolrig-never-sent"}
    response = await visit.talk.overhear(
        await visit.talk.prepare("notifications/cancelled", params)
    )
    if response is None or (response.status or 0) >= 400:
        return
    if response.status != 202 or response.body:
        status = "HTTP 200 with " if response.status == 200 else ""
        yield f"notifications/cancelled got {status}{told(response)}."


@rule(
    "protocol:unknown-method",
    JSON_RPC + "#error_object",
    "An unknown method gets error -32601.",
    problem="An unknown method does not get error -32601, by which clients learn what is offered.",
    fix="Answer it with error -32601. In 2026, on HTTP, the status is 404.",
)
async def unknown_method(visit: Visit) -> Evidence:
    talk = visit.talk
    response = await talk.ask(await talk.prepare("toolrig/no-such-method"))
    status_is_right = not talk.modern or response.status in (None, 404)
    if code_of(response) != METHOD_NOT_FOUND or not status_is_right:
        # Before 2026, the official Python SDK answers -32602.
        grave = talk.modern or not _is_refusal(response)
        yield (str if grave else Usual)(f"An unknown method got {_briefly(response)}.")


@rule(
    "protocol:unknown-tool",
    modern("server/tools#error-handling"),
    "A call to an unknown tool gets error -32602.",
    problem="A call to a tool that does not exist is answered as a success.",
    fix="Answer with error -32602, or at least with isError.",
)
async def unknown_tool(visit: Visit) -> Evidence:
    response = await visit.talk.ask(await visit.talk.call_to_nothing())
    if code_of(response) == INVALID_PARAMS:
        return
    refused = _is_refusal(response) or (response.result or {}).get("isError") is True
    yield (Usual if refused else str)(f"An unknown tool got {_briefly(response)}.")


@rule(
    "protocol:malformed",
    JSON_RPC + "#error_object",
    "Broken JSON gets error -32700, an invalid request gets -32600, and the server lives on.",
    problem="A malformed message is not met with its error, so its sender is left guessing.",
    fix="Answer broken JSON with -32700 and an invalid request with -32600, and carry on.",
)
async def malformed(visit: Visit) -> Evidence:
    talk = visit.talk
    for what, code in (("An invalid request", INVALID_REQUEST), ("Broken JSON", PARSE_ERROR)):
        request = await talk.harmless()
        request.body = _BROKEN_JSON if code == PARSE_ERROR else {**body_of(request), "method": 7}
        try:
            response = await talk.overhear(request)
        except ServerExited as death:
            # The official Go SDK does this. On stdio only the host writes, and it writes JSON.
            yield Usual(f"{what} ended the server.")
            yield Usual(str(death))
            continue
        if response is None:
            yield Usual(f"{what} got no answer.")
        elif response.rpc_error is None:
            yield (Usual if _is_refusal(response) else str)(f"{what} got {told(response)}.")
        elif code_of(response) != code:
            yield Usual(f"{what} got error {code_of(response)}, not {code}.")


def _briefly(response: Response) -> str:
    code = code_of(response)
    return (
        f"error {code}" if code is not None and response.status in (None, 200) else told(response)
    )


def _is_refusal(response: Response) -> bool:
    return response.rpc_error is not None or (response.status or 0) >= 400
