"""What the journal remembers of a write, and the rules on how it ends. No I/O."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from typing import Generic, Literal, NamedTuple, TypeVar

#: `free` means that the write did not happen, so its key may be used again.
State = Literal["running", "unknown", "done", "free"]
#: Whether the caller is still waiting for the outcome, has gone without it, or needs no telling.
Delivery = Literal["awaited", "lost", "sent"]

SCOPE_DIGITS = 15  # as many hex digits as fit a signed 64-bit lock number


class JournalError(Exception):
    """The journal cannot be opened, read or written. The message holds no password."""


class CommitInDoubt(JournalError):
    """The connection broke when the transaction may already have been committed."""


def digest(*parts: object) -> str:
    """A short name for JSON values, the same in every process."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def salted(salt: bytes, text: str) -> str:
    """A digest that no table made beforehand, or for another journal, can reverse."""
    return hashlib.blake2b(text.encode(), key=salt, digest_size=16).hexdigest()


def scope_of(name: str) -> int:
    """The lock for a record, or for a slot. All of one caller's slots have the same."""
    return int(name[:SCOPE_DIGITS], 16)


class StoredOutcome(NamedTuple):
    """A final outcome: the JSON of a result or an error. Empty for a result that is not kept."""

    json: bytes
    failed: bool = False
    #: Names the result's schema at the time.
    shape: str | None = None

    @property
    def happened(self) -> bool:
        """True too of a write that was done, and whose result could not be sent."""
        error = json.loads(self.json) if self.failed else None
        return error is None or (error["error"], error.get("happened")) == ("internal", True)


#: The `call` of a settled entry.
FORGOTTEN = "{}"


class Entry(NamedTuple):
    """One row of the journal. Times are seconds since the epoch, on the database's clock."""

    slot: str  #: names the app, action, caller, tenants and key
    fingerprint: str  #: names the app, action, caller and decoded input; salted
    as_sent: str | None  #: the same for the input as it was sent, if that differs
    app: str
    action: str
    caller: str | None
    tenants: str  #: a JSON list
    key: str
    #: On the default journal, the file that defines the app. Else empty. None from format 1.
    project: str | None
    #: Names a signed-out caller's address; salted. Else empty. None from format 1.
    origin: str | None
    #: Names the caller, while this is the last write that its model made; salted.
    latest: str | None
    id: str  #: what handlers see as `ctx.idempotency_key`
    call: str  #: JSON: the caller, the input and the resolved ids
    attempt: str  #: names the latest run of the handler, so that an earlier one cannot report
    state: State
    delivery: Delivery
    claimed_at: float
    heard_at: float  #: when the attempt last showed that it was alive
    alive_until: float  #: when the attempt ended, or when its lease lapses
    told_at: float | None = None  #: when its outcome was first sent
    expires_at: float | None = None
    outcome: bytes | None = None
    failed: bool = False
    shape: str | None = None

    @property
    def answer(self) -> StoredOutcome | None:
        if self.outcome is None:
            return None
        return StoredOutcome(self.outcome, bool(self.failed), self.shape)

    def state_at(self, now: float, alive: Container[str] = ()) -> State:
        """The state, as a process that dies cannot say so. `alive` attempts need no lease."""
        lapsed = now > self.alive_until and self.attempt not in alive
        return "unknown" if self.state == "running" and lapsed else self.state

    def is_foreign(self, project: str) -> bool:
        """Whether another app of the same name made it, or this one before it was moved."""
        return bool(project and self.project) and self.project != project


class Hold(NamedTuple):
    """The last write to have had a record to itself."""

    record: str
    holder: str  #: empty once it has let go
    write: str  #: its slot, or a name for a write that has none
    alive_until: float  #: when it let go, or when its lease lapses
    lands_until: float  #: till when its request may still land
    expires_at: float


T = TypeVar("T")


class Page:
    """Rows loaded under a lock. What is `put` here is stored when the transaction commits."""

    def __init__(
        self, now: float, entries: Iterable[Entry], turns: Iterable[Hold] = (), salt: bytes = b""
    ) -> None:
        self.now, self.salt = now, salt
        self.changed: dict[str, Entry] = {}
        self.turns = {turn.record: turn for turn in turns}
        self.changed_turns: dict[str, Hold] = {}
        #: The callers whose earlier writes have been told on this page that they are not the last.
        self.superseded: set[str] = set()
        self._by_slot: dict[str, Entry] = {}
        self._by_digest: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for entry in entries:
            if entry.expires_at is None or entry.expires_at > now:
                self._index(entry)

    def get(self, slot: str) -> Entry | None:
        return self._by_slot.get(slot)

    def under(self, *digests: str) -> list[Entry]:
        """Those that have, or had, one of these as `fingerprint`, `as_sent` or `latest`."""
        slots = {slot: None for each in digests for slot in self._by_digest.get(each, ())}
        return [self._by_slot[slot] for slot in slots]

    def put(self, entry: Entry) -> Entry:
        self._index(entry)
        self.changed[entry.slot] = entry
        return entry

    def put_turn(self, turn: Hold) -> None:
        self.turns[turn.record] = self.changed_turns[turn.record] = turn

    def _index(self, entry: Entry) -> None:
        self._by_slot[entry.slot] = entry
        for each in (entry.fingerprint, entry.as_sent, entry.latest):
            if each:
                self._by_digest[each][entry.slot] = None


class Operation(NamedTuple, Generic[T]):
    """A rule, and what must be on the page for it. It may be applied twice if a commit fails."""

    rule: Callable[[Page], T]
    slots: Collection[str] = ()
    #: The untold entries with these inputs, and the last ones of these callers. Not yet salted.
    inputs: Collection[str] = ()
    callers: Collection[str] = ()
    records: Collection[str] = ()


def about(slot: str, rule: Callable[..., T], *arguments: object) -> Operation[T]:
    """One of the rules below, for the entry in a slot."""
    return Operation(lambda page: rule(page, slot, *arguments), (slot,))


def renew(page: Page, slot: str, attempt: str, lease: float) -> None:
    entry = _unsettled(page, slot, attempt)
    if entry and entry.state == "running":
        page.put(entry._replace(heard_at=page.now, alive_until=page.now + lease))


def finish(page: Page, slot: str, attempt: str, answer: StoredOutcome, keep: float) -> Entry | None:
    """Record the outcome, unless one is recorded already. Gives the entry as it now stands."""
    if entry := _unsettled(page, slot, attempt):
        page.put(
            entry._replace(
                state="done",
                # An attempt that was given up for dead can report, until the key is claimed again.
                delivery="lost" if entry.state == "free" else entry.delivery,
                call=FORGOTTEN,
                heard_at=page.now,
                alive_until=page.now,
                expires_at=page.now + keep,
                outcome=answer.json,
                failed=answer.failed,
                shape=answer.shape,
            )
        )
    return page.get(slot)


def doubt(page: Page, slot: str, attempt: str, call: str) -> None:
    """The attempt is over, and may or may not have taken effect."""
    if entry := _unsettled(page, slot, attempt):
        ended = _untold(entry)._replace(heard_at=page.now, alive_until=page.now)
        page.put(ended._replace(state="unknown", call=call, expires_at=None))


def release(page: Page, slot: str, attempt: str, keep: float) -> None:
    """The attempt is over, and changed nothing."""
    if entry := _unsettled(page, slot, attempt):
        freed = entry._replace(state="free", delivery="sent", call=FORGOTTEN, latest=None)
        page.put(freed._replace(expires_at=page.now + keep))


def conclude(page: Page, seen: Entry, answer: StoredOutcome | None, keep: float) -> Entry | None:
    """Settle an entry on another's word: its outcome, or None if it did not happen."""
    entry = _unsettled(page, seen.slot, seen.attempt)
    if entry and answer:
        page.put(_untold(entry))
        finish(page, seen.slot, seen.attempt, answer, keep)
    elif entry and entry.heard_at == seen.heard_at:  # else it has shown life since it was seen
        release(page, seen.slot, seen.attempt, keep)
    return page.get(seen.slot)


def deliver(page: Page, slot: str, attempt: str, delivery: Delivery) -> None:
    """Note that the caller was sent the outcome, or went without it."""
    entry = page.get(slot)
    if not entry or entry.attempt != attempt:
        return
    if delivery == "lost" and entry.delivery == "awaited":
        page.put(entry._replace(delivery="lost"))
    elif delivery == "sent" and entry.state == "done" and entry.told_at is None:
        page.put(entry._replace(delivery="sent", told_at=page.now))


def lift(page: Page, slot: str, attempt: str) -> None:
    """Let the same write run under another key."""
    entry = page.get(slot)
    if entry and entry.attempt == attempt:
        page.put(entry._replace(delivery="sent", latest=None))


def _unsettled(page: Page, slot: str, attempt: str) -> Entry | None:
    entry = page.get(slot)
    return entry if entry and entry.attempt == attempt and entry.state != "done" else None


def _untold(entry: Entry) -> Entry:
    lifted = entry.delivery == "sent" and entry.state != "free"
    return entry if lifted else entry._replace(delivery="lost")
