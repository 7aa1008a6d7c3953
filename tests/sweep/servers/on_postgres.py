"""A tool that tries again when its connection breaks, and its twin, which can tell a repeat."""

import os
import uuid

import psycopg
from fastmcp import FastMCP

INSERT = "insert into notes (text, reference) values ($1, $2) on conflict do nothing"


async def with_psycopg(*values):
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        connection.execute(INSERT.replace("$1", "%s").replace("$2", "%s"), values)


async def with_asyncpg(*values):
    import asyncpg

    connection = await asyncpg.connect(os.environ["DATABASE_URL"])
    try:
        async with connection.transaction():
            await connection.execute(INSERT, *values)
    finally:
        connection.terminate()


def build():
    server, insert = FastMCP("notes"), globals()["with_" + os.environ["DRIVER"]]

    async def twice_at_most(text, reference):
        try:
            await insert(text, reference())
        except Exception:
            await insert(text, reference())
        return "Added."

    @server.tool
    async def careless(text: str) -> str:
        return await twice_at_most(text, lambda: uuid.uuid4().hex)

    @server.tool
    async def careful(text: str) -> str:
        reference = uuid.uuid4().hex
        return await twice_at_most(text, lambda: reference)

    return server
