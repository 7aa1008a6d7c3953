"""Orders of events that are too rare to leave to the state machine's chance."""

import pytest

from tests.journal import test_state_machine
from toolrig import Caller
from toolrig.journal.claims import Applicant, Intent
from toolrig.journal.entries import (
    Page,
    StoredOutcome,
    conclude,
    deliver,
    doubt,
    finish,
    release,
    renew,
)

INTENT = Intent("bank", "pay", Caller("ann"), "k", fingerprint="5", as_sent="5")


@pytest.fixture
def machine():
    machine = test_state_machine.Writes()
    yield machine
    machine.teardown()


@pytest.mark.parametrize("process", [0, 1])
def test_a_hang_up_that_the_journal_missed_still_guards_against_a_new_key(machine, process):
    machine.call(process=0, fault="stalls before", arrives=True)
    machine.lose_the_journal_for_a_moment(process=0, state="down", wish=0)
    machine.retry_with_a_new_key(wish=0, process=process, fault="none", arrives=True)
    machine.move_the_clock(2)
    assert machine.world.payments == []


def test_a_renewal_carries_the_hang_up_that_the_journal_missed(machine):
    machine.call(process=0, fault="stalls before", arrives=True)
    machine.lose_the_journal_for_a_moment(process=0, state="down", wish=0)
    machine.world.store.apply(machine.world.builds[0].writes.ledger.leases.renewals())
    (entry,) = machine.world.store.search()[1]
    assert (entry.state, entry.delivery) == ("running", "lost")


def test_a_new_key_waits_for_an_outcome_that_is_not_recorded_yet(machine):
    machine.call(process=0, fault="stalls after", arrives=False)
    machine.finish_without_the_journal(process=0, state="down")
    machine.retry_with_a_new_key(wish=0, process=0, fault="none", arrives=True)
    assert len(machine.world.payments) == 1


def test_a_claim_that_was_committed_unawares_is_given_back(machine):
    machine.world.links[0].state = "answers lost"
    machine.call(process=0, fault="none", arrives=True)
    machine.move_the_clock(2)
    machine.repeat(wish=0, process=1, fault="none", arrives=True)
    assert machine.wish(0).outcome == {"result": 0}


def test_an_outcome_that_was_sent_before_it_was_recorded_counts_as_sent(machine):
    machine.call(process=0, fault="stalls after", arrives=True)
    machine.finish_without_the_journal(process=0, state="down once")
    machine.move_the_clock(2)
    (entry,) = machine.world.store.search()[1]
    assert (entry.state, entry.delivery) == ("done", "sent")


def claim(page, attempt):
    return Applicant(INTENT, alive=()).claim(page, attempt=attempt, call="{}", lease=10)


def test_a_claim_applied_twice_is_not_its_own_obstacle():
    page = Page(0, [])
    assert claim(page, "first") == claim(page, "first")


def test_an_earlier_attempt_cannot_speak_for_a_later_one():
    page = Page(0, [])
    first = claim(page, "first")
    conclude(page, first, None, keep=100)
    second = claim(page, "second")
    conclude(page, first, None, keep=100)
    release(page, INTENT.slot, "first", keep=100)
    doubt(page, INTENT.slot, "first", "{}")
    deliver(page, INTENT.slot, "first", "lost")
    assert finish(page, INTENT.slot, "first", StoredOutcome(b"1"), keep=100) == second


def test_an_attempt_that_shows_life_during_reconcile_keeps_its_key():
    page = Page(0, [])
    seen = claim(page, "first")
    page.now = 50
    renew(page, INTENT.slot, "first", lease=10)
    assert conclude(page, seen, None, keep=100).state == "running"
