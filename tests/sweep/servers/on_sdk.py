"""The official SDK over stdio, with urllib, which the sandbox can reach only on loopback."""

import json
import os
import sqlite3
import threading
from urllib.request import ProxyHandler, Request, build_opener

from mcp.server.mcpserver import MCPServer


def bank(path, body=None, key=None, timeout=0.5):
    headers = {"Idempotency-Key": key} if key else {}
    request = Request(os.environ["BANK_URL"] + path, body and json.dumps(body).encode(), headers)
    with build_opener(ProxyHandler({})).open(request, timeout=timeout) as response:
        return json.load(response)


def key_forgotten_in_a_crash(sound):
    """At most one attempt for each key. Only the sound twin keeps the claim on disk."""
    lock = threading.Lock()
    claims = sqlite3.connect(os.environ["CLAIMS"] if sound else ":memory:", check_same_thread=False)
    claims.execute("create table if not exists claims (key primary key)")

    def pay(amount: int, key: str) -> dict:
        with lock, claims:
            claims.execute("insert into claims values (?)", [key])
        return bank("/payments", {"amount": amount})

    return pay


def retry_under_a_new_key(sound):
    def pay(amount: int, key: str) -> dict:
        try:
            return bank("/payments", {"amount": amount}, key)
        except OSError:
            return bank("/payments", {"amount": amount}, key if sound else f"{key}-again")

    return pay


def no_time_out(sound):
    def payments() -> list[dict]:
        return bank("/payments", timeout=0.5 if sound else None)

    return payments


if __name__ == "__main__":
    server = MCPServer("twin")
    server.tool("subject")(globals()[os.environ["PAIR"]](os.environ["TWIN"] == "sound"))
    server.tool("bystander")(lambda: "Never to blame.")
    server.run()
