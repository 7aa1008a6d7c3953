"""The rules by which writes take turns at a record. No I/O."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from toolrig.journal.entries import Hold, Operation, Page, T, salted

#: Seconds for which the journal knows when a record was last written to.
_REMEMBERED = 3600


class Wait(NamedTuple):
    """Another write has the record."""

    turn: Hold
    #: If that write has ended with no known outcome, the seconds in which it may yet land.
    may_land_for: float = 0


@dataclass
class Taker:
    """One call's turn at all of its records. It takes them at once, so no two can deadlock."""

    name: str
    records: list[str]
    #: Its slot, or a digest of the input of a write that has none.
    write: str
    journaled: bool
    lease: float
    settle_after: float
    #: The holders that run in this process, and so are alive whatever their lease says.
    alive: Container[str]
    #: The writes whose outcome has come to be known since they let go.
    settled: set[str] = field(default_factory=set)
    #: Till when an earlier attempt at this same write may land. That holds up only the others.
    _earlier_lands: float = 0

    def operation(self, rule: Callable[[Page], T]) -> Operation[T]:
        return Operation(rule, records=self.records)

    def take(self, page: Page) -> float | Wait:
        """Gives the seconds for which no other write has touched any of the records."""
        write, quiet = self._write(page), math.inf
        for turn in filter(None, map(page.turns.get, self.records)):
            held = turn.holder in self.alive or (turn.holder and page.now <= turn.alive_until)
            if held and turn.holder != self.name:
                return Wait(turn)
            if page.now < turn.lands_until and turn.write not in self.settled:
                if turn.write != write:
                    return Wait(turn, turn.lands_until - page.now)
                if turn.holder != self.name:
                    self._earlier_lands = max(self._earlier_lands, turn.lands_until)
            quiet = min(quiet, page.now - turn.lands_until)
        for record in self.records:
            self._put(page, record, self.name, page.now + self.lease, self.settle_after)
        return quiet

    def renew(self, page: Page) -> None:
        for record in self._held(page):
            self._put(page, record, self.name, page.now + self.lease, self.settle_after)

    def let_go(self, page: Page, *, in_doubt: bool) -> None:
        for record in self._held(page):
            self._put(page, record, "", page.now, self.settle_after if in_doubt else 0)

    def _held(self, page: Page) -> list[str]:
        turns = filter(None, map(page.turns.get, self.records))
        return [turn.record for turn in turns if turn.holder == self.name]

    def _write(self, page: Page) -> str:
        return self.write if self.journaled else salted(page.salt, self.write)

    def _put(self, page: Page, record: str, holder: str, until: float, landing: float) -> None:
        lands = max(until + landing, self._earlier_lands)
        page.put_turn(Hold(record, holder, self._write(page), until, lands, lands + _REMEMBERED))
