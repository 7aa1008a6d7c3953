"""What the journal remembers of a write, and the rules on what may happen to it. No I/O."""

import hashlib
import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Self, TypeVar

#: `free` means that the write did not happen, so its key may be used again.
State = Literal["running", "unknown", "done", "free"]
#: Whether the caller is still waiting for the outcome, has gone without it, or needs no telling.
Delivery = Literal["awaited", "lost", "sent"]

_SCOPE_DIGITS = 15  # as many hex digits as fit a signed 64-bit lock number


class JournalError(Exception):
    """The journal cannot be opened, read or written. The message holds no password."""


class CommitInDoubt(JournalError):
    """The connection broke when the transaction may already have been committed."""


def digest(*parts: object) -> str:
    """A short name for JSON values, the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def scope_of(slot: str) -> int:
    """A number shared by all of one caller's writes to one action."""
    return int(slot[:_SCOPE_DIGITS], 16)


class Intent(NamedTuple):
    """A write that someone asks for."""

    slot: str  #: names the app, action, caller and key
    fingerprint: str  #: names the app, action, caller and input
    app: str
    action: str
    caller: str | None
    key: str

    @classmethod
    def of(cls, app: str, action: str, caller: str | None, key: str, input: object) -> Self:
        scope = digest(app, action, caller)
        slot = scope[:_SCOPE_DIGITS] + digest(scope, key)
        return cls(slot, digest(scope, input), app, action, caller, key)


class StoredOutcome(NamedTuple):
    """A final outcome: the JSON of a result, or of an error."""

    json: bytes
    failed: bool = False


class Entry(NamedTuple):
    """One row of the journal. Times are seconds since the epoch, on the database's clock."""

    slot: str
    fingerprint: str
    app: str
    action: str
    caller: str | None
    key: str
    id: str  #: what handlers see as `ctx.idempotency_key`
    call: str  #: JSON: the caller, the input and the resolved ids
    attempt: str  #: names the latest run of the handler, so that an earlier one cannot report
    state: State
    delivery: Delivery
    claimed_at: float
    heard_at: float  #: when the attempt last showed that it was alive
    alive_until: float  #: when the attempt ended, or when its lease lapses
    expires_at: float | None = None
    outcome: bytes | None = None
    failed: bool = False

    @property
    def answer(self) -> StoredOutcome | None:
        return None if self.outcome is None else StoredOutcome(self.outcome, self.failed)

    def state_at(self, now: float, alive: Container[str] = ()) -> State:
        """The state, as a process that dies cannot say so. `alive` attempts need no lease."""
        lapsed = now > self.alive_until and self.attempt not in alive
        return "unknown" if self.state == "running" and lapsed else self.state


T = TypeVar("T")


class Page:
    """Entries loaded under a lock. What is `put` here is stored when the transaction commits."""

    def __init__(self, now: float, entries: Iterable[Entry]) -> None:
        self.now = now
        self.changed: dict[str, Entry] = {}
        self._by_slot: dict[str, Entry] = {}
        self._by_fingerprint: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        for entry in entries:
            if entry.expires_at is None or entry.expires_at > now:
                self._index(entry)

    def get(self, slot: str) -> Entry | None:
        return self._by_slot.get(slot)

    def untold(self, fingerprint: str) -> list[Entry]:
        """The writes of this input whose outcome their caller has not been sent."""
        twins = self._by_fingerprint[fingerprint].values()
        return [entry for entry in twins if entry.delivery != "sent"]

    def put(self, entry: Entry) -> Entry:
        if former := self.get(entry.slot):
            del self._by_fingerprint[former.fingerprint][former.slot]
        self._index(entry)
        self.changed[entry.slot] = entry
        return entry

    def _index(self, entry: Entry) -> None:
        self._by_slot[entry.slot] = self._by_fingerprint[entry.fingerprint][entry.slot] = entry


class Operation(NamedTuple, Generic[T]):
    """A rule, and what must be on the page for it. It may be applied twice if a commit fails."""

    rule: Callable[[Page], T]
    slot: str
    fingerprint: str | None = None


def renew(page: Page, slot: str, attempt: str, lease: float) -> None:
    entry = _unsettled(page, slot, attempt)
    if entry and entry.state == "running":
        page.put(entry._replace(heard_at=page.now, alive_until=page.now + lease))


def finish(page: Page, slot: str, attempt: str, answer: StoredOutcome, keep: float) -> Entry | None:
    """Record the outcome, unless one is recorded already. Gives the entry as it now stands."""
    if entry := _unsettled(page, slot, attempt):
        page.put(
            _ended(entry, page)._replace(
                state="done", outcome=answer.json, failed=answer.failed, expires_at=page.now + keep
            )
        )
    return page.get(slot)


def doubt(page: Page, slot: str, attempt: str) -> None:
    """The attempt is over, and may or may not have taken effect."""
    if entry := _unsettled(page, slot, attempt):
        page.put(_ended(entry, page)._replace(state="unknown", delivery="lost", expires_at=None))


def release(page: Page, slot: str, attempt: str, keep: float) -> None:
    """The attempt is over, and changed nothing."""
    if entry := _unsettled(page, slot, attempt):
        page.put(entry._replace(state="free", delivery="sent", expires_at=page.now + keep))


def conclude(page: Page, seen: Entry, answer: StoredOutcome | None, keep: float) -> Entry | None:
    """Settle an entry on another's word: its outcome, or None if it did not happen."""
    entry = _unsettled(page, seen.slot, seen.attempt)
    if entry and answer:
        page.put(entry._replace(delivery="lost"))
        finish(page, seen.slot, seen.attempt, answer, keep)
    elif entry and entry.heard_at == seen.heard_at:  # else it has shown life since it was seen
        release(page, seen.slot, seen.attempt, keep)
    return page.get(seen.slot)


def deliver(page: Page, slot: str, attempt: str, delivery: Delivery) -> None:
    """Note that the caller was sent the outcome, or went without it."""
    entry = page.get(slot)
    if not entry or entry.attempt != attempt or entry.delivery in ("sent", delivery):
        return
    if delivery == "lost" or entry.state == "done":
        page.put(entry._replace(delivery=delivery))


def _unsettled(page: Page, slot: str, attempt: str) -> Entry | None:
    entry = page.get(slot)
    return entry if entry and entry.attempt == attempt and entry.state != "done" else None


def _ended(entry: Entry, page: Page) -> Entry:
    # An attempt that was given up for dead can still report, until the key is claimed again.
    delivery = "lost" if entry.state == "free" else entry.delivery
    return entry._replace(delivery=delivery, heard_at=page.now, alive_until=page.now)


#: Seconds that a process has, once an outcome is recorded, to report that it was sent.
SENDING_TIME = 1.0


class Obstacle(NamedTuple):
    """An earlier write that stands in the way.

    `conflict` and `repeat` have this key, with other input or the same. `duplicate` has this
    input under another key, and its caller lacks the outcome. `undecided` may yet prove to be
    a duplicate, or only a call that ran alongside.
    """

    kind: Literal["conflict", "repeat", "duplicate", "undecided"]
    entry: Entry
    state: State
    seen_at: float

    @property
    def pending(self) -> bool:
        """Whether there is no answer to give until the earlier write has gone further."""
        return self.kind == "undecided" or (self.kind, self.state) == ("repeat", "running")


@dataclass
class Applicant:
    """One call's request to write, from its arrival until it claims its key."""

    intent: Intent
    #: Attempts known to be alive whatever their lease says, as they run in this process.
    alive: Container[str]
    #: Attempts known here to have lost their caller, though the journal may not have heard.
    abandoned: Container[str] = ()
    arrived_at: float | None = None

    def look(self, page: Page) -> Obstacle | None:
        if self.arrived_at is None:
            self.arrived_at = page.now
        own = page.get(self.intent.slot)
        if own and own.state != "free":
            same = own.fingerprint == self.intent.fingerprint
            state = own.state_at(page.now, self.alive)
            return Obstacle("repeat" if same else "conflict", own, state, page.now)
        undecided = None
        for twin in page.untold(self.intent.fingerprint):
            state = twin.state_at(page.now, self.alive)
            overdue = state == "done" and page.now > twin.alive_until + SENDING_TIME
            lost = twin.delivery == "lost" or twin.attempt in self.abandoned
            if state == "unknown" or lost or overdue:
                return Obstacle("duplicate", twin, state, page.now)
            if not self._runs_alongside(twin, self.arrived_at):
                undecided = Obstacle("undecided", twin, state, page.now)
        return undecided

    def claim(self, page: Page, *, attempt: str, call: str, lease: float) -> Entry | Obstacle:
        former = page.get(self.intent.slot)
        if former and former.attempt == attempt:
            return former  # a commit that seemed to fail had gone through
        if obstacle := self.look(page):
            return obstacle
        resumed = former if former and former.fingerprint == self.intent.fingerprint else None
        id = resumed.id if resumed else str(uuid.uuid4())
        return page.put(self._entry(page, id, call=call, attempt=attempt, lease=lease))

    def refuse(self, page: Page, *, answer: StoredOutcome, keep: float) -> None:
        """Make `answer` the outcome of this key, unless it is in use. Nothing runs."""
        former = page.get(self.intent.slot)
        if former is None or former.state == "free":
            entry = self._entry(page, str(uuid.uuid4()), call="{}", attempt="", lease=0)
            page.put(entry._replace(delivery="sent"))
            finish(page, entry.slot, entry.attempt, answer, keep)

    def _entry(self, page: Page, id: str, *, call: str, attempt: str, lease: float) -> Entry:
        return Entry(
            *self.intent,
            id=id,
            call=call,
            attempt=attempt,
            state="running",
            delivery="awaited",
            claimed_at=page.now,
            heard_at=page.now,
            alive_until=page.now + lease,
        )

    def _runs_alongside(self, twin: Entry, arrived_at: float) -> bool:
        if twin.attempt in self.alive:
            return True
        if twin.state == "done":
            return twin.claimed_at > arrived_at
        # A lease outlives a crash, so another process must show life once this call has arrived.
        return twin.heard_at >= arrived_at
