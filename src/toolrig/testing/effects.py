"""Effects, judged from state before and after: never from requests or replies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Final, Literal

from pydantic import BeforeValidator, JsonValue

from toolrig.common.json import as_text
from toolrig.common.text import unknown

CHANGED: Final = "changed"


def _amount(value: object) -> object:
    if value != CHANGED and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise ValueError(f'Give the number that the count moves by, or "{CHANGED}".')
    return value


#: How far an effect's count moves, or that its value must change.
Amount = Annotated[int | float | Literal["changed"], BeforeValidator(_amount)]


class Unmeasurable(Exception):
    """An effect that could not be read. The message says why."""


class NeedsServer(Unmeasurable):
    """An effect that is read from the server, which a Sandbox alone does not hold."""


@dataclass(frozen=True)
class EffectValues:
    values: Mapping[str, JsonValue]
    #: Who was asked, for effects that a tool gives, so that the same caller is asked again.
    askers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EffectDiff:
    before: Mapping[str, JsonValue]
    after: Mapping[str, JsonValue]

    def by(self, effect: str) -> float | None:
        """How far a count moved. None for a value that is no count."""
        before, after = count_of(self.before[effect]), count_of(self.after[effect])
        return None if before is None or after is None else after - before

    def changed(self, effect: str) -> bool:
        return self.before[effect] != self.after[effect]

    def differences(self, expected: Mapping[str, Amount], times: int = 1) -> list[str]:
        """How this differs from `expected` happening `times` times, with nothing else moving."""
        found = (self._difference(name, expected.get(name, 0), times) for name in self.before)
        return [each for each in found if each]

    def _difference(self, name: str, amount: Amount, times: int) -> str | None:
        moved = self.by(name)
        if amount != CHANGED and moved is not None:
            wanted = amount * times
            if math.isclose(moved, wanted, abs_tol=1e-9):
                return None
            happened = f"moved by {moved:+.12g}" if moved else "did not move"
            should = f"move by {wanted:+.12g}" if wanted else "not move"
            return f"{name} {happened} ({self._span(name)}), but should {should}"
        if amount != CHANGED and amount * times:
            return f"{name} should be a list or a number, to be counted: {self._values(name)}"
        must_change = amount == CHANGED and times > 0
        if must_change == self.changed(name):
            return None
        if must_change:
            return f"{name} should change, but is still {as_text(self.after[name])}"
        return f"{name} changed, but should not: {self._values(name)}"

    def _span(self, name: str) -> str:
        before, after = count_of(self.before[name]), count_of(self.after[name])
        return self._values(name) if None in (before, after) else f"{before:.12g} → {after:.12g}"

    def _values(self, name: str) -> str:
        return f"{as_text(self.before[name])} → {as_text(self.after[name])}"

    def __str__(self) -> str:
        def told(name: str) -> str:
            edited_inside = isinstance(self.after[name], list | dict) and not self.by(name)
            return f"{name} {'edited' if edited_inside else self._span(name)}"

        return ", ".join(map(told, filter(self.changed, self.before))) or "nothing moved"


def count_of(value: JsonValue) -> float | None:
    """A list counts as its length and a number as itself."""
    if isinstance(value, list):
        return len(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def picked(value: JsonValue, path: str | None) -> JsonValue:
    """The part of `value` at a dotted path, such as `data.items` or `rows.0.status`."""
    for step in path.split(".") if path else ():
        if isinstance(value, dict):
            if step not in value:
                raise Unmeasurable(unknown("field", step, value))
            value = value[step]
        elif isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, list):
            value = [picked(each, step) for each in value]
        elif value is not None:
            raise Unmeasurable(f"There is no field {step!r} in {as_text(value)}.")
    return value
