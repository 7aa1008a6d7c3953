"""Tools that speak straight to PostgreSQL. Nothing here knows that it is being tested."""

import os
from typing import Annotated

import psycopg
from pydantic import Field

from toolrig import App, Context, DidNotHappen, anyone

app = App("notebook", deadline=float(os.environ.get("NOTEBOOK_DEADLINE", 10)))
#: PostgreSQL's text cannot hold a NUL.
Text = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]


async def query(sql: str, *values: str) -> list[tuple]:
    connection = await psycopg.AsyncConnection.connect(os.environ["DATABASE_URL"])
    try:
        rows = await (await connection.execute(sql, values)).fetchall()
        await connection.commit()
        return rows
    finally:
        await connection.close()


@app.read(allow=anyone)
async def find_notes(word: Text) -> list[str]:
    """Find the newest notes that hold a word, 20 at most."""
    sql = "select text from notes where strpos(text, %s) > 0 order by id desc limit 20"
    return [text for (text,) in await query(sql, word)]


async def find_added(text: Text, ctx: Context) -> int:
    if rows := await query("select id from notes where reference = %s", ctx.idempotency_key):
        return rows[0][0]
    raise DidNotHappen


@app.write(allow=anyone, reconcile=find_added)
async def add_note(text: Text, ctx: Context) -> int:
    """Add a note, and give its number."""
    sql = """insert into notes (text, reference) values (%s, %s)
        on conflict (reference) do nothing returning id"""
    rows = await query(sql, text, ctx.idempotency_key)
    return rows[0][0] if rows else await find_added(text, ctx)
