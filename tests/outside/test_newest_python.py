"""From Python 3.14, a type may be named above its definition with no quotes."""

import os
import subprocess

from tests.outside.conftest import TOOLS

PROGRAM = '''
from dataclasses import dataclass
from pydantic import BaseModel, Field
from toolrig import ActionError, App, Client, DefinitionError, Read, anyone


class Refused(ActionError):
    part: Part


class Find(Read[int, Refused]):
    """Find parts."""

    part: Part
    others: list[Part] = Field(default_factory=list, max_length=1, alias="more")
    box: Box | None = None


class Box(BaseModel):
    part: Part


@dataclass
class Part:
    size: int


app = App("parts")


@app.handle(allow=anyone)
def find(call: Find) -> int:
    if not call.part.size:
        raise Refused(part=call.part)
    return call.part.size + len(call.others)


with Client(app) as client:
    one = {"size": 1}
    assert client.call(Find(part=Part(2), others=[Part(1)], box=Box(part=Part(1)))) == 3
    assert client.attempt(Find(part=Part(0))) == Refused(part=Part(0))
    assert client.call("find", {"part": one, "more": [one]}) == 2
    assert not client.attempt("find", {"part": one, "more": [one, one]}).ok

try:
    @app.read(allow=anyone)
    def lost(part: Nowhere) -> int:
        """Name a type that does not exist."""
except DefinitionError as error:
    print(error)
'''


def test_a_forward_reference_needs_no_quotes(outside, tmp_path):
    (tmp_path / "parts.py").write_text(PROGRAM)
    command = [outside(str(TOOLS / "python3.14/bin/python")), tmp_path / "parts.py"]
    env = {**os.environ, "PYTHONPATH": str(TOOLS.parent / "src")}
    ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert "name 'Nowhere' is not defined. Define or import it" in ran.stdout
