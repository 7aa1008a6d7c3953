from codecs import BOM_UTF8
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from toolrig import App, Limits, anyone
from toolrig.cli.call import command_line
from toolrig.surfaces.shell.backends import Listed
from toolrig.surfaces.shell.syntax import Syntax


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([], {"kind": "cat", "adopted": True, "tags": None, "most": 5}),
        (["--kind", "dog", "--no-adopted"], {"kind": "dog", "adopted": False}),
        (["--tags", "a,b", "--tags", "[1]"], {"tags": ["a,b", "[1]"]}),
        (["--tags", "007"], {"tags": ["007"]}),
        (["--ages", "3", "--ages=-4"], {"ages": [3, -4]}),
        (["--ages", "[3, 4]"], {"ages": [3, 4]}),
        (["--like", '{"name": "Zoë"}'], {"like": {"name": "Zoë", "age": 1}}),
        (["--born", "2020-02-29"], {"born": "2020-02-29"}),
        (["--most", "7"], {"most": 7}),
        (["--most", "all"], {"most": "all"}),
        (["--note", "null"], {"note": "null"}),
        (["--note=--help"], {"note": "--help"}),
        (["--note", ""], {"note": ""}),
        (["--sort-by", "age"], {"order": "age"}),
        (["--input", '{"tags": [], "most": 1}', "--most", "2"], {"tags": [], "most": 2}),
    ],
)
def test_flags_become_arguments(run, args, expected):
    assert expected.items() <= run("search", *args).value.items()


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (["--kind", "dgo"], "Did you mean 'dog'?"),
        (["--ages", "true"], "valid integer"),
        (["--ages", "NaN"], "valid integer"),
        (["--like", '{"name": "Rex", "agee": 2}'], "like.agee"),
        (["--kidn", "dog"], "Did you mean '--kind'?"),
        (["--kind"], "requires an argument"),
        (["--most", "1", "--most", "2"], "--most was given 2 times"),
        (["-i", "{}", "-i", "{}"], "--input was given 2 times"),
        (["--adopted", "--no-adopted"], "--adopted and --no-adopted"),
        (["--note", "--adopted"], "--note=--adopted"),
        (["--note", "--most=1"], "--note=--most=1"),
        (["--caf\udce9"], "--caf"),
        (["--note", "caf\udce9"], "not JSON"),
        (["dog"], "extra argument"),
        (["--input", "{"], "not valid JSON"),
        (["--input", "[]"], "JSON object"),
        (["--input", "@no-such-file.json"], "no-such-file.json"),
        (["--input", "[" * 5000], "nested deeper"),
    ],
)
def test_a_mistake_is_invalid_input(run, args, told):
    result = run("search", *args)
    assert (result.exit_code, result.error["error"]) == (2, "invalid_input")
    assert told in result.error["message"] and result.stderr.count("\n") == 1


def test_input_comes_from_stdin_or_a_file_as_people_save_it(run, tmp_path):
    saved = BOM_UTF8 + '{\r\n"note": "café"\r\n}\r\n'.encode()
    (tmp_path / "in.json").write_bytes(saved)
    assert run("search", "-i", "-", stdin=saved).value["note"] == "café"
    assert run("search", "-i", f"@{tmp_path}/in.json").value["note"] == "café"
    assert run("search", stdin=saved).value["note"] is None


def test_input_past_the_limit_is_refused(run):
    app = App("x", limits=Limits(message_bytes=100))
    app.read(allow=anyone)(collide)
    result = run("collide", "-i", "-", stdin=b" " * 10_000 + b"{}", group=command_line(app))
    assert "limit of 100 bytes" in result.error["message"]


def collide(
    help: str = "",
    key: str = "",
    input: str = "",
    h: int = 0,
    cache: bool = True,
    no_cache: str = "",
    a_b: int = 0,
    dashed: Annotated[int, Field(alias="a-b")] = 0,
    camelCase: int = 0,
) -> dict[str, object]:
    """Take names that are in the way."""
    return {
        name: value for name, value in locals().items() if value not in ("", 0) or value is False
    }


def test_a_parameter_wins_its_flag_and_ours_keep_their_short_ones(run):
    app = App("x")
    app.write(allow=anyone)(collide)
    group = command_line(app)
    flags = "--help 1 --key 2 --input 3 --h 4 --no-cache 5 --no-cache-2 --a_b 6 --a-b 7 -k mine"
    args = ["collide", *flags.split(), "-i", '{"camelCase": 8}']
    assert run(*args, group=group).value == {
        "help": "1",
        "key": "2",
        "input": "3",
        "h": 4,
        "cache": False,
        "no_cache": "5",
        "a_b": 6,
        "dashed": 7,
        "camelCase": 8,
    }
    assert "Nothing new was done" in run(*args, group=group).stderr
    assert "--camelCase INTEGER" in run("collide", "-h", group=group).stdout


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(st.dictionaries(st.text("aAé-_ /=;1", max_size=3) | st.just("help"), st.booleans()))
def test_every_name_has_a_flag_that_reaches_it(is_switch):
    members = {name: {"type": "boolean" if on else "string"} for name, on in is_switch.items()}
    syntax = Syntax(Listed("x", "X.", True, lambda: {"properties": members}), "x")
    args = [flag.negation or f"{flag.spellings[0]}={flag.parameter}" for flag in syntax.flags]
    assert syntax.parse(args).arguments == {
        name: False if on else name for name, on in is_switch.items()
    }
