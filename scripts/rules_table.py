"""Draw the table at the end of docs/rules.md from the rulebook."""

from pathlib import Path

from toolrig.testing.rulebook import FIXED, RULEBOOK

PAGE = Path(__file__).parents[1] / "docs/rules.md"
HEADING = "| Rule | What is wrong | Level |\n|---|---|---|\n"


def page():
    rows = (row for row in RULEBOOK.values() if row.name not in FIXED)
    table = "".join(f"| `{row.name}` | {row.meaning} | {row.level} |\n" for row in rows)
    return PAGE.read_text("utf-8").partition(HEADING)[0] + HEADING + table


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
