"""What the official TypeScript clients refuse, toolrig fails. What both accept, it does not.

Each server is a sound one with one thing changed: every field of every answer in turn is left out,
or given each of a few odd values.

One kind fails although the clients pass it on unread: a schema that is not JSON Schema. MCP forbids
it, and Ajv is the judge of that here.
"""

import json
import shutil
import subprocess
from copy import deepcopy
from pathlib import Path

import pytest

from tests.inspection.conftest import faults, inspected
from tests.inspection.plain_server import CACHE, LEGACY, MODERN, Plain
from tests.outside.conftest import TOOLS
from toolrig.common.json import dotted, parts
from toolrig.testing import AsyncRig
from toolrig.testing.message_shapes import LISTINGS, refused_result

GONE = object()
ODD = [GONE, None, True, "5", 1.5, [], {}]
NAMED = {
    "name": "t",
    "title": "T",
    "description": "A thing.",
    "icons": [{"src": "data:,", "mimeType": "image/png", "sizes": ["any"], "theme": "dark"}],
    "_meta": {},
}
NOTES = {"audience": ["user"], "priority": 1, "lastModified": "2026-01-02T03:04:05Z"}
RESOURCE = {"name": "r", "uri": "file:///r", "mimeType": "text/plain", "size": 1}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
HINTS = {"title": "T", "readOnlyHint": True, "destructiveHint": False, "openWorldHint": False}
TOOL = NAMED | {"inputSchema": SCHEMA, "outputSchema": SCHEMA, "annotations": HINTS}
CAPABILITIES = {
    "tools": {"listChanged": False},
    "resources": {"subscribe": False},
    "prompts": {},
    "logging": {},
    "experimental": {"a": {}},
}
BLOCKS = [
    {"type": "text", "text": "Hello", "annotations": NOTES, "_meta": {}},
    {"type": "image", "data": "aGk=", "mimeType": "image/png"},
    {"type": "resource_link", **RESOURCE},
    {"type": "resource", "resource": {"uri": "file:///r", "text": "Hello"}},
    {"type": "resource", "resource": {"uri": "file:///r", "blob": "aGk="}},
]
RESULTS = {
    "tools/list": {"tools": [TOOL | {"execution": {"taskSupport": "forbidden"}}], "_meta": {}},
    "resources/list": {"resources": [RESOURCE | {"annotations": NOTES}]},
    "resources/templates/list": {"resourceTemplates": [{"name": "r", "uriTemplate": "a:{b}"}]},
    "prompts/list": {"prompts": [{"name": "p", "arguments": [{"name": "a", "required": True}]}]},
    "tools/call": {"content": BLOCKS, "structuredContent": {"a": "b"}, "isError": False},
}
FORMATS = {
    "date-time": [
        *("2026-01-02T03:04:05Z", "2026-01-02 03:04:05.678+0100", "2026-01-02t03:04:05+01"),
        *("2026-01-02T03:04:05", "2026-02-30T03:04:05Z", "2026-01-02T03:04Z", "2026-01-02", ""),
    ],
    "date": ["2026-01-02", "2026-1-2", "2026-02-30", "2026-01-02T03:04:05Z"],
    "time": ["03:04:05Z", "03:04:05+0100", "03:04:05", "25:04:05Z"],
    "duration": ["P1DT2H", "P1W", "PT1.5S", "P1Y2D", "PT1H5S", "1 day"],
    "email": ["a.b+c@d.example", "a@localhost", "a", '"a b"@d.example', "é@d.example"],
    "uri": ["https://a.example/b?c#d", "urn:a:b", "/b", "https://a.example/b c", "http://a/é", ""],
    "uri-reference": ["/b", "", "b c"],
    "url": ["https://a.example/b", "a.example", ""],
    "uuid": [f"{prefix}123e4567-e89b-12d3-a456-426614174000" for prefix in ("", "urn:uuid:", "x")],
    "hostname": ["a.example", "a.example.", "a_b", "-a"],
    "ipv4": ["127.0.0.1", "127.0.0.256", "127.0.0.01"],
    "ipv6": ["::1", "1::2::3"],
    "byte": ["aGk=", "aGk", "a b"],
    "iri": ["not one"],
    "unheard-of": ["anything"],
}
#: What is changed beyond the odd values: a method, a place in its answer, and values for it.
MORE = [
    *((method, ("result", "nextCursor"), [None, "2", 2]) for method in LISTINGS),
    *((method, ("extra",), [1]) for method in ("tools/list", "tools/call")),
    *((method, ("error",), [None]) for method in ("tools/list", "tools/call")),
    ("tools/call", ("result", "content", 0, "type"), ["json", "audio"]),
    ("tools/call", ("result", "content", 1, "data"), ["aGk", "aG\nk=", "a", "-_", "data:,aGk="]),
    (
        "tools/call",
        ("result", "content", 0, "annotations", "lastModified"),
        FORMATS["date-time"],
    ),
    (
        "tools/list",
        ("result", "tools", 0, "outputSchema", "properties", "a"),
        [
            *({"pattern": each} for each in (r"^\d+$", r"(?P<a>b)", r"a\Z", r"\p{L}", r"[\w\-]")),
            *(
                {"pattern": each}
                for each in (r"\d\-\d", r"a\_b", r"[\w-.]", r"a{", r"(?<=a)b", r"[\:]", r"\\_")
            ),
            *({"$ref": each} for each in ("#", "#/$defs/Gone", "https://a.invalid/s")),
        ],
    ),
]


def sound(revision):
    """Each answer of a sound server, by its method."""
    opening = {"capabilities": CAPABILITIES, "instructions": "Be kind."}
    results = RESULTS | {f"{method} end": {field: []} for method, (field, _) in LISTINGS.items()}
    if revision == MODERN:
        results["server/discover"] = opening | {"supportedVersions": [MODERN]}
        results = {
            method: result | {"resultType": "complete"} | ({} if method == "tools/call" else CACHE)
            for method, result in results.items()
        }
    else:
        identity = NAMED | {"version": "1", "websiteUrl": "https://a.invalid"}
        results["initialize"] = opening | {"protocolVersion": revision, "serverInfo": identity}
    answers = {method: {"jsonrpc": "2.0", "result": each} for method, each in results.items()}
    return json.loads(json.dumps(answers))


def changed(answers, path, value):
    holder = answers = deepcopy(answers)
    for step in path[:-1]:
        holder = holder[step]
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return answers


def odd_servers(revision):
    answers = sound(revision)
    # A refusal fits any output schema.
    refusing = changed(answers, ("tools/call", "result", "isError"), True)
    refusing = changed(refusing, ("tools/call", "result", "structuredContent"), GONE)
    every_field = [
        (method, path, ODD)
        for method, answer in answers.items()
        for path, _ in parts(answer)
        if len(path) > 1 and not method.endswith(" end")
    ]
    for method, path, values in [*every_field, *MORE]:
        for value in values:
            what = f"{dotted(path)} {'is gone' if value is GONE else f'= {value!r}'}"
            others = answers if method == "tools/call" else refusing
            yield method, what, changed(others, (method, *path), value)
    for name, texts in FORMATS.items():
        place = ("tools/list", "result", "tools", 0, "outputSchema", "properties", "a", "format")
        for text in texts:
            value = ("tools/call", "result", "structuredContent", "a")
            yield (
                "tools/call",
                f"{name} {text!r}",
                changed(changed(answers, place, name), value, text),
            )


class Scripted(Plain):
    def __init__(self, revision, answers):
        super().__init__(*["refuses_initialize" if revision == MODERN else "legacy"])
        self.answers = answers

    def answer(self, line, headers=None):
        status, reply = super().answer(line, headers)
        asked = json.loads(line) if reply and reply["id"] is not None else {}
        params = asked.get("params", {})
        method = f"{asked.get('method')}{' end' * ('cursor' in params)}"
        is_sound = status != 400 and params.get("name", "t") == "t"
        if method in self.answers and is_sound:
            return 200, {**self.answers[method], "id": reply["id"]}
        return status, reply


async def failures(revision, method, answers):
    server = Scripted(revision, answers)
    if method != "tools/call":
        results = await inspected(server, thorough=method.startswith(("resources", "prompts")))
        failed = [id for id, status in faults(results).items() if status == "failed"]
        # `toolrig check` exits 2 where it sees no tools.
        saw_tools = any(id.startswith("schema") for id in results)
        return [results[id].facts["rule"] for id in failed] or ([] if saw_tools else ["no tools"])
    async with AsyncRig(server) as rig:
        reply = await rig.client().attempt("t")
    verdict = refused_result(
        reply.response, answers["tools/list"]["result"]["tools"][0]["outputSchema"]
    )
    return [verdict.facts["rule"]] if verdict else []


@pytest.mark.parametrize("revision", [LEGACY[0], MODERN])
async def test_toolrig_fails_what_the_clients_refuse_and_no_more(outside, tmp_path, revision):
    servers = list(odd_servers(revision))
    scripts = [{"revision": revision, "method": each[0], "answers": each[2]} for each in servers]
    (tmp_path / "servers.json").write_text(json.dumps(scripts))
    # Node looks for packages beside the script.
    (tmp_path / "node_modules").symlink_to(TOOLS / "npm/node_modules")
    script = shutil.copy(Path(__file__).with_name("judge_odd_servers.mjs"), tmp_path)
    command = [outside("node"), script, tmp_path / "servers.json"]
    verdicts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    disagreements, refused = [], 0
    for (method, what, answers), theirs in zip(servers, verdicts, strict=True):
        ours, refusals = await failures(revision, method, answers), theirs["refusals"]
        refused += any(refusals)
        if bool(ours) != (any(refusals) or theirs["invalid"]):
            disagreements.append(f"{method}: {what}: {ours} against {theirs}")
    assert not disagreements, "\n".join(disagreements)
    assert 100 < refused < len(servers) - 100
