"""Whatever happens, in whatever order: no write doubles, no result crosses, and no success lacks
its effect."""

import logging
from dataclasses import dataclass, field
from typing import ClassVar

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.journal.simulation import FAULTS, World, release
from toolrig import Caller
from toolrig.journal import claims, turns
from toolrig.runtime.messages import Request

SETTINGS = settings(
    max_examples=250,
    stateful_step_count=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
processes, wishes = st.integers(0, 1), st.sampled_from([0, 0, 0, 1])
faults = st.sampled_from(["none", "none", *FAULTS])
#: "in a proxy" loses an answer that the server believes to have been sent.
calls = {
    "process": processes,
    "fault": faults,
    "arrives": st.sampled_from([True, False, "in a proxy"]),
}
kinds = {"by_model": st.booleans(), "invoice": st.sampled_from([None, 7])}
FEW = precondition(lambda self: len(self.wishes) < 4)  # so that much happens to each
NO_OUTCOME = ("outcome_unknown", "unavailable", "duplicate_write", "invalid_input")


@dataclass(eq=False)
class Wish:
    """A payment that someone wants once. Its tenant and amount tell it from all others."""

    amount: int
    tenant: str = "north"
    by_model: bool = False
    invoice: int | None = None
    key: int = 0
    waiting: list = field(default_factory=list)  # (process, task)
    outcome: object = None
    #: The times at which an answer was lost in a proxy.
    vanished: list = field(default_factory=list)
    #: Whether its one `duplicate_write` was lost there.
    warned_in_vain: bool = False


class Writes(RuleBasedStateMachine):
    settle_after = 30
    #: How every wish starts, so that a planted bug is found in fewer runs.
    start: ClassVar = {}

    def __init__(self):
        super().__init__()
        self.world, self.wishes, self.wrong = World(release(0, self.settle_after)), [], []
        self.sent = []

    @initialize(**calls, **kinds)
    def first_call(self, **how):
        self.call(**how)
        if "invoice" in self.start:  # it takes two to take turns
            self.call(**how)

    @FEW
    @rule(**calls, **kinds)
    def call(self, **how):
        how |= self.start
        by_model, invoice = how.pop("by_model", False), how.pop("invoice", None)
        self.wishes.insert(0, Wish(len(self.wishes), by_model=by_model, invoice=invoice))
        self.send(self.wishes[0], **how)

    @FEW
    @rule(**calls)
    def call_alike_in_another_tenant(self, **how):
        """As the same subject, with the same key and input."""
        like = self.wishes[0]
        tenant = f"south-{len(self.wishes)}"
        self.wishes.insert(0, Wish(like.amount, tenant, like.by_model, like.invoice, like.key))
        self.send(self.wishes[0], **how)

    @rule(wish=wishes, **calls)
    def repeat(self, wish, **how):
        self.send(self.wish(wish), **how)

    @rule(wish=wishes, **calls)
    def retry_with_a_new_key(self, wish, **how):
        """As a model does: once it has stopped waiting, and has no outcome."""
        self.hang_up(wish)
        self.wish(wish).key += self.may_take_a_new_key(self.wish(wish))
        self.send(self.wish(wish), **how)

    @rule(wish=wishes, **calls)
    def reuse_a_key_for_a_new_write(self, wish, **how):
        """As a model does, long after it had the outcome. Nothing runs, so nothing succeeds."""
        if self.wish(wish).by_model and self.wish(wish).outcome:
            self.world.advance(claims.RETRY_TIME + 1)
            self.send(self.wish(wish), **how, means_another=True)

    @rule(wish=wishes)
    def hang_up(self, wish):
        for _, task in self.wish(wish).waiting:
            task.cancel()
        self.world.run_until_idle()

    @rule(seconds=st.sampled_from([2, 11, 25, 45, 70]))
    def move_the_clock(self, seconds):
        self.world.advance(seconds)

    @rule()
    def let_handlers_go_on(self):
        self.world.unstall()
        self.world.run_until_idle()

    @rule(process=processes)
    def crash(self, process):
        for wish in self.wishes:
            for task in [task for at, task in wish.waiting if at == process]:
                task.cancel()
        self.world.crash(process)
        self.world.run_until_idle()

    @rule(process=processes, number=st.integers(0, 3))
    def deploy(self, process, number):
        self.world.app = release(number, self.settle_after)
        self.crash(process)

    @rule(process=processes, state=st.sampled_from(["down", "answers lost"]), wish=wishes)
    def lose_the_journal_for_a_moment(self, process, state, wish):
        self.world.links[process].state = state
        self.hang_up(wish)
        self.send(self.wish(wish), process, "none", arrives=True)
        self.hang_up(wish)
        self.world.links[process].state = "up"

    @rule(process=processes, state=st.sampled_from(["down", "answers lost"]))
    def finish_without_the_journal(self, process, state):
        self.world.links[process].state = state
        self.let_handlers_go_on()
        self.world.links[process].state = "up"

    @rule(process=processes)
    def reconcile(self, process):
        self.world.loop.run_until_complete(self.world.builds[process].reconcile())

    @invariant()
    def no_write_doubles(self):
        made = [(each.tenant, each.amount) for each in self.world.payments]
        assert len(made) == len(set(made)), "a write happened twice"
        paid = [(each.tenant, each.invoice) for each in self.world.payments if each.invoice]
        assert len(paid) == len(set(paid)), "an invoice was paid twice"

    @invariant()
    def every_answer_is_true(self):
        assert self.wrong == []

    def teardown(self):
        """Once the faults stop, a retry gets each wish its outcome."""
        try:
            self.world.faults.clear()
            self.let_handlers_go_on()
            self.world.advance(100)
            self.deploy(0, 0)
            for wish in self.wishes:
                self.send(wish, 0, "none", arrives=True)
            self.no_write_doubles()
            self.every_answer_is_true()
            assert [wish for wish in self.wishes if wish.outcome is None] == []
        finally:
            self.world.close()

    def wish(self, index):
        return self.wishes[index % len(self.wishes)]

    def may_take_a_new_key(self, wish):
        """After a loss in a proxy the promise is of a model's last write, for a while."""
        if wish.outcome is not None or not wish.vanished:
            return wish.outcome is None
        since = self.sent[self.sent.index(wish) :]
        is_last = all(each is wish or each.tenant != wish.tenant for each in since)
        in_time = self.world.seconds < wish.vanished[0] + claims.RETRY_TIME - 100
        return wish.by_model and not wish.warned_in_vain and is_last and in_time

    def send(self, wish, process, fault, arrives, means_another=False):
        self.sent.append(wish)
        self.world.faults[wish.tenant, wish.amount] = fault
        request = Request(
            "pay_invoice" if wish.invoice else "pay",
            {"amount": wish.amount, "invoice_id": wish.invoice, "speed": "slow"},
            credential=Caller("ann", claims={"org_id": wish.tenant}),
            key=f"{wish.amount}/{wish.key}",
            model_key=wish.by_model,
        )
        call = self.converse(wish, self.world.builds[process], request, arrives, means_another)
        wish.waiting.append((process, self.world.loop.create_task(call)))
        self.world.run_until_idle()

    async def converse(self, wish, build, request, arrives, means_another):
        outcome = await build.call(request)
        if not arrives:
            return
        outcome.sent()
        if arrives == "in a proxy":
            wish.vanished.append(self.world.seconds)
            wish.warned_in_vain |= bool(getattr(outcome.error, "outcome", None))
            return
        if means_another and not outcome.error:
            self.wrong.append(("a false success", wish))
        told = outcome.error.to_json() if outcome.error else {"result": int(outcome.json)}
        while "outcome" in told:
            told = told["outcome"]
        if told.get("error") in NO_OUTCOME:
            return
        if complaint := self.complaint(wish, told):
            self.wrong.append((complaint, wish, told))
        wish.outcome = told

    def complaint(self, wish, told):
        payments = self.world.payments
        own = [
            n for n, p in enumerate(payments) if (p.tenant, p.amount) == (wish.tenant, wish.amount)
        ]
        if "result" in told and payments[told["result"]].tenant != wish.tenant:
            return "a result crossed"
        if told.get("error", "not_found") not in ("not_found", "precondition_failed"):
            return "a retry was taken for another call"
        if own != ([told["result"]] if "result" in told else []):
            return "a false success" if "result" in told else "a false refusal"
        return None if wish.outcome in (None, told) else "the outcome changed"


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "toolrig")


def test_no_write_doubles_and_every_answer_is_true():
    run_state_machine_as_test(Writes, settings=SETTINGS)


def claim_in_memory(self, page, claim=claims.Applicant.claim, **how):
    entry = claim(self, page, **how)
    page.changed.pop(self.intent.slot, None)
    return entry


def names_without_tenants(app, action, identity, names=claims._names):
    return names(app, action, identity[:1])


def equal_once_decoded(self, entry):
    return entry.fingerprint == self.fingerprint


def let_go_at_once(self, page, in_doubt, let_go=turns.Taker.let_go):
    let_go(self, page, in_doubt=False)


BUGS = {
    "no claim is stored": (claims.Applicant, "claim", claim_in_memory, "twice"),
    "no time to settle": (Writes, "settle_after", 0, "twice"),
    "no tenants": (claims, "_names", names_without_tenants, "a result crossed|a false success"),
    "no input as sent": (claims._Reading, "has_input_of", equal_once_decoded, "twice|another call"),
    "no last write": (
        claims._Reading,
        "may_be_retried",
        lambda *_: False,
        "a write happened twice",
    ),
    "no old keys": (claims._Reading, "_has_moved_on_from", lambda *_: False, "a false success"),
    "no turns": (turns.Taker, "take", lambda *_: 1e9, "an invoice was paid twice"),
    "no turn in doubt": (turns.Taker, "let_go", let_go_at_once, "an invoice was paid twice"),
}
STARTS = {
    "no time to settle": {"fault": "lands late"},
    "no turns": {"invoice": 7, "fault": "stalls before"},
    "no last write": {"by_model": True, "arrives": "in a proxy"},
    "no old keys": {"by_model": True, "arrives": True},
    "no turn in doubt": {"invoice": 7, "fault": "lands late"},
}


@pytest.mark.parametrize("bug", BUGS)
def test_it_finds_a_planted_bug(monkeypatch, bug):
    *change, found = BUGS[bug]
    monkeypatch.setattr(*change)
    monkeypatch.setattr(Writes, "start", STARTS.get(bug, {}))
    unshrunk = settings(SETTINGS, phases=[Phase.generate], report_multiple_bugs=False)
    # Where a write should have been found, and was not, a gate or the handler may refuse first.
    with pytest.raises(AssertionError, match=f"{found}|a false refusal"):
        run_state_machine_as_test(Writes, settings=unshrunk)
