"""A new database for a case, against running its migrations: 40 of Alembic's, a table each."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import Row
from tests.services import running_postgres
from toolrig.testing import Sandbox, Upstream
from toolrig.testing.sandbox.databases import drop_all

REVISIONS, BUILDS, COPIES = 40, 3, 15
ENV = """
import os, sqlalchemy
from alembic import context
url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
with sqlalchemy.create_engine(url).begin() as connection:
    context.configure(connection=connection)
    context.run_migrations()
"""
REVISION = """
from alembic import op
revision, down_revision = "r{number}", {earlier!r}
def upgrade():
    op.execute("create table t{number} (id serial primary key, name text unique, at timestamptz)")
"""


def write_project(folder: Path) -> None:
    (folder / "versions").mkdir()
    (folder / "alembic.ini").write_text("[alembic]\nscript_location = .\n")
    (folder / "env.py").write_text(ENV)
    for number in range(REVISIONS):
        text = REVISION.format(number=number, earlier=f"r{number - 1}" if number else None)
        (folder / f"versions/r{number}.py").write_text(text)


def measure() -> Iterator[Row]:
    builds, copies = [], []
    migrate = [sys.executable, "-m", "alembic", "upgrade", "head"]
    with running_postgres() as server, tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder))
        upstreams = {"db": Upstream(postgres=server.url, migrate=migrate, cwd=folder)}
        for _ in range(BUILDS):
            started = time.perf_counter()
            with Sandbox(upstreams, in_process=False) as sandbox:
                first = time.perf_counter() - started
                for _ in range(COPIES // BUILDS):
                    started = time.perf_counter()
                    sandbox.reset()
                    copies.append(time.perf_counter() - started)
            builds.append(first - statistics.median(copies))  # The first case had a copy too.
            drop_all()
    ours, theirs = (statistics.median(each) * 1000 for each in (copies, builds))
    work = f"A case's database, with {REVISIONS} tables, made and dropped"
    yield Row(work, "ms", ours, {"running its migrations": theirs}, target="a small part")
