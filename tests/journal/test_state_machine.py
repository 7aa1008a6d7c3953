"""Whatever happens, in whatever order: no write doubles, and no success lacks its effect."""

import logging
from dataclasses import dataclass, field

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

from tests.journal.simulation import FAULTS, World, app_with
from toolrig.journal import entries as transitions
from toolrig.journal.claims import Applicant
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
calls = {"process": processes, "fault": st.sampled_from(FAULTS), "arrives": st.booleans()}


@dataclass
class Wish:
    """A payment that someone wants once. Its amount tells it from all others."""

    amount: int
    key: int = 0
    waiting: list = field(default_factory=list)  # (process, task)
    outcome: object = None


class Writes(RuleBasedStateMachine):
    app = app_with(settle_after=30)

    def __init__(self):
        super().__init__()
        self.world, self.wishes, self.wrong = World(self.app), [], []

    @initialize(**calls)
    def first_call(self, **how):
        self.call(**how)

    @precondition(lambda self: len(self.wishes) < 3)  # few, so that much happens to each
    @rule(**calls)
    def call(self, **how):
        self.wishes.insert(0, Wish(amount=len(self.wishes)))
        self.send(self.wishes[0], **how)

    @rule(wish=wishes, **calls)
    def repeat(self, wish, **how):
        self.send(self.wish(wish), **how)

    @rule(wish=wishes, **calls)
    def retry_with_a_new_key(self, wish, **how):
        """As a model does: once it has stopped waiting, and has no outcome."""
        self.hang_up(wish)
        self.wish(wish).key += self.wish(wish).outcome is None
        self.send(self.wish(wish), **how)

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
        amounts = [amount for _, amount in self.world.payments]
        assert len(amounts) == len(set(amounts)), "a write happened twice"

    @invariant()
    def every_answer_is_true(self):
        assert self.wrong == []

    def teardown(self):
        """Once the faults stop, a retry gets each wish its outcome."""
        try:
            self.world.faults.clear()
            self.let_handlers_go_on()
            self.world.advance(100)
            for wish in self.wishes:
                self.send(wish, 0, "none", arrives=True)
            self.no_write_doubles()
            self.every_answer_is_true()
            assert [wish for wish in self.wishes if wish.outcome is None] == []
        finally:
            self.world.close()

    def wish(self, index):
        return self.wishes[index % len(self.wishes)]

    def send(self, wish, process, fault, arrives):
        self.world.faults[wish.amount] = fault
        request = Request("pay", {"amount": wish.amount}, key=f"{wish.amount}/{wish.key}")
        call = self.converse(wish, self.world.builds[process], request, arrives)
        wish.waiting.append((process, self.world.loop.create_task(call)))
        self.world.run_until_idle()

    async def converse(self, wish, build, request, arrives):
        outcome = await build.call(request)
        if not arrives:
            return
        outcome.sent()
        error = outcome.error.to_json() if outcome.error else {}
        told = error.get("outcome", error) if error else {"result": int(outcome.json)}
        if told.get("error") in ("outcome_unknown", "unavailable", "duplicate_write"):
            return
        paid = [n for n, (_, amount) in enumerate(self.world.payments) if amount == wish.amount]
        true = [told["result"]] == paid if "result" in told else told["error"] == "not_found"
        if not true or wish.outcome not in (None, told):
            self.wrong.append((wish, told))
        wish.outcome = told


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "toolrig")


def test_no_write_doubles_and_every_success_has_its_effect():
    run_state_machine_as_test(Writes, settings=SETTINGS)


def assert_finds_a_double():
    unshrunk = settings(SETTINGS, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match="a write happened twice"):
        run_state_machine_as_test(Writes, settings=unshrunk)


def test_it_finds_the_bug_when_the_claim_is_removed(monkeypatch):
    def claim_only_in_memory(self, page, **how):
        """Outcomes are still recorded and replayed, but nothing is stored before the handler."""
        entry = claim(self, page, **how)
        if page.changed.get(self.intent.slot) is entry:
            unstored[entry.attempt] = page.changed.pop(entry.slot)
        return entry

    def store_and_finish(page, slot, attempt, *rest):
        if attempt in unstored:
            page.put(unstored.pop(attempt))
        return finish(page, slot, attempt, *rest)

    claim, finish, unstored = Applicant.claim, transitions.finish, {}
    monkeypatch.setattr(Applicant, "claim", claim_only_in_memory)
    monkeypatch.setattr(transitions, "finish", store_and_finish)
    assert_finds_a_double()


def test_it_finds_the_bug_when_the_settle_wait_is_removed(monkeypatch):
    monkeypatch.setattr(Writes, "app", app_with(settle_after=0))
    assert_finds_a_double()
