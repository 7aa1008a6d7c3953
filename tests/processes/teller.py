"""A server with no MCP library, on stdio or on PORT. QUIRK gives it a memory or a fault."""

import json
import os
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

QUIRK = os.environ.get("QUIRK")
READS = {"payments": "/payments", "account": "/account"}
WRITES = {"pay": "/payments", "file_receipt": "/receipts"}
memory = {}


def bank(method, path, body=None, key=None):
    timeout = None if QUIRK == "hangs" else float(os.environ.get("SECONDS", "1"))
    connection = HTTPConnection(os.environ["BANK_URL"].removeprefix("http://"), timeout=timeout)
    try:
        connection.request(method, path, body, {"Idempotency-Key": key} if key else {})
        answer = connection.getresponse()
        if answer.status >= 300:
            raise OSError(f"The bank answered {answer.status}.")
        return json.load(answer)
    finally:
        connection.close()


def read(path):
    if QUIRK == "signs_in_once" and "token" not in memory:
        try:
            memory["token"] = bank("GET", "/deposits")
        except OSError:
            return []
    if QUIRK == "caches" and path in memory:
        return memory[path]
    try:
        memory[path] = bank("GET", path)
    except OSError:
        if QUIRK in ("caches", "serves_stale"):
            return memory.get(path, [])
        raise
    return memory[path]


def write(path, amount, key):
    def send(path, key):
        return bank("POST", path, json.dumps({"amount": amount}), key)

    if memory.get("is_wary"):
        bank("GET", "/account")
        return send(path, key)
    try:
        return send(path, key)
    except TimeoutError:
        if QUIRK == "leaves_a_note":
            send("/deposits", key)
        raise
    except ConnectionResetError:
        if QUIRK == "trips":
            return send(path, f"{key}-again")
        raise


def call(name, arguments):
    try:
        value = read(READS[name]) if name in READS else write(WRITES[name], **arguments)
    except Exception as error:
        if QUIRK == "trips" and "503" in str(error):
            memory["is_wary"] = True
        return {"isError": True, "content": [{"type": "text", "text": type(error).__name__}]}
    if QUIRK == "dies":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(7)
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def answer(request, role):
    only_reads = role == "clerk" or os.environ.get("READ_ONLY") or "--read-only" in sys.argv
    names = [*READS, *(() if only_reads else WRITES)]
    method, params = request.get("method"), request.get("params", {})
    reply = {"error": {"code": -32601, "message": "Not found"}}
    if method == "initialize":
        info = {"name": "teller", "version": "1"}
        opening = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        reply = {"result": {**opening, "serverInfo": info}}
    elif method == "ping":
        reply = {"result": {}}
    elif method == "tools/list":
        reply = {"result": {"tools": list(map(listed, names))}}
    elif method == "tools/call" and params["name"] in names:
        reply = {"result": call(params["name"], params.get("arguments", {}))}
    return json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply})


def listed(name):
    properties = (
        {"amount": {"type": "integer"}, "key": {"type": "string"}} if name in WRITES else {}
    )
    return {
        "name": name,
        "description": name,
        "inputSchema": {"type": "object", "properties": properties, "required": [*properties]},
        "annotations": {"readOnlyHint": name in READS},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = answer(request, self.headers["x-role"]).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def say(request):
    os.write(1, f"{answer(request, None)}\n".encode())


if __name__ == "__main__":
    if folder := os.environ.get("PIDS"):
        Path(folder, str(os.getpid())).touch()
    if "--http" in sys.argv:
        ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            threading.Thread(target=say, args=[request], daemon=True).start()
