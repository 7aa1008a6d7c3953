"""An MCP server on stdio that misbehaves on request. Its argument says how it meets a probe."""

import json
import os
import signal
import subprocess
import sys

ERA = sys.argv[1]
seen = []


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(id, value):
    say(id=id, result={"content": [], "structuredContent": value})


def call(id, name, arguments, meta):
    if name == "die":
        print("\x1b[2Jno database for", os.environ.get("TOOLRIG_TOKEN"), file=sys.stderr)
        sys.exit(3)
    elif name == "spawn":
        child = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
        answer(id, child.pid)
    elif name == "detach":
        # One is orphaned at once, as a daemon is. The other inherits no variable.
        pause = [sys.executable, "-S", "-c", "import signal; signal.pause()"]
        daemon = subprocess.check_output(
            ["sh", "-c", '"$@" >/dev/null & echo $!', "sh", *pause], start_new_session=True
        )
        answer(id, [int(daemon), subprocess.Popen(pause, env={}, start_new_session=True).pid])
    elif name == "latin":
        result = {"content": [{"type": "text", "text": "café"}]}
        line = json.dumps({"jsonrpc": "2.0", "id": id, "result": result}, ensure_ascii=False)
        os.write(1, line.encode("latin-1") + b"\n")
    elif name == "noise":
        print('ready\n{"level": "info"}\n' + "x" * 50_000)
        answer(id, "through")
    elif name == "flood":
        for _ in range(5000):
            say(method="notifications/message", params={"data": "x" * 100})
            print("y" * 100, file=sys.stderr)
        answer(id, "through")
    elif name == "progress":
        report = {"progressToken": meta["progressToken"], "progress": 1, "total": 2}
        say(method="notifications/progress", params={**report, "progressToken": "another"})
        say(method="notifications/progress", params=report)
        answer(id, "done")
    elif name == "ask":
        say(id="p", method="ping")
        say(id="q", method="elicitation/create", params={"message": "Sure?"})
        answer(id, [json.loads(input()).get("result", {"action": None}) for _ in range(2)])
    elif name == "refuse_unread":
        say(id=None, error={"code": -32600, "message": "Too large"})
    elif name == "deaf":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        answer(id, None)
        signal.pause()
    elif name == "close_stdout":
        os.close(1)
    elif name != "hang":
        values = {"env": os.environ.get(arguments.get("name", "")), "seen": seen, "echo": arguments}
        answer(id, values[name])


for line in sys.stdin:
    try:
        message = json.loads(line)
    except ValueError:
        say(id=None, error={"code": -32700, "message": "Parse error"})
        continue
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    seen.append(method)
    if method == "server/discover":
        if ERA == "modern":
            say(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {}})
        elif ERA == "crashes":
            sys.exit(1)
        elif ERA != "silent":
            say(id=id, error={"code": -32601, "message": "Method not found"})
    elif method == "initialize" and ERA == "modern":
        say(id=id, error={"code": -32601, "message": "Only 2026-07-28"})
    elif method == "initialize":
        revision = ERA if ERA[0].isdigit() else params["protocolVersion"]
        say(id=id, result={"protocolVersion": revision, "serverInfo": {"name": "scripted"}})
    elif method == "tools/list":
        say(id=id, result={"tools": []})
    elif method == "tools/call":
        call(id, params["name"], params["arguments"], params.get("_meta"))
