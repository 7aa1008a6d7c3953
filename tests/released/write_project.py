"""How the project's files were made: `python -m tests.released.write_project`, with 0.1.0."""

import shutil
import tempfile
from pathlib import Path

from tests.models.standins import MODELS, Says, StandIn, calls
from tests.released.runs import PROJECT, RUNS, copy_of_project

DOOR = calls("open_ticket", title="Door", urgency="low", idempotency_key="door")
ROOF = calls("open_ticket", title="Roof", idempotency_key="roof")
#: By a word of the question, the stand-in's turns.
TURNS = {
    "lamp": [calls("open_ticket", title="Lamp", urgency="high", idempotency_key="lamp")],
    "theatre": [Says("A slip of paper.")],
    "log say": [calls("add_note", text="Wrong tool.", idempotency_key="note")],
    "ticket none": [None, Says("There is no such ticket.")],
    "door": [DOOR, DOOR, Says("It is open.")],
    "roof": [ROOF, ROOF, Says("It is open.")],
    "five": [calls("add_note", text="Five.", idempotency_key="five"), Says("You declined.")],
}


def answer(request):
    messages = request["messages"]
    last = max(at for at, each in enumerate(messages) if each["role"] == "user")
    [turns] = [turns for word, turns in TURNS.items() if word in messages[last]["content"]]
    return turns[sum(each["role"] == "tool" for each in messages[last:])]


def main():
    with tempfile.TemporaryDirectory() as name, copy_of_project(folder := Path(name)) as run:
        with StandIn(answer) as provider:
            for command in ("select", "e2e"):
                run(f"{command} --model {MODELS['openai-chat']}", **provider.env)
        run("check --snapshot snapshot.json desk:build")
        for file in ("snapshot.json", "toolrig.selection.json", "toolrig.end-to-end.json"):
            shutil.copy(folder / file, PROJECT)
        (PROJECT / "reports").mkdir()
        for title, command in RUNS.items():
            print(title, run(command)["summary"])
            shutil.copy(folder / "report.json", PROJECT / "reports" / f"{title}.json")


if __name__ == "__main__":
    main()
