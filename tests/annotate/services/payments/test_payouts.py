"""Invite links, and paying their workers in payout batches."""

import pytest

from annotate.services.assignments import claims
from annotate.services.assignments.sessions import find_session_context
from annotate.services.assignments.submissions import close_batch
from annotate.services.core.urls import build_join_url, build_session_url
from annotate.services.payments import bonuses, budget, ledger, payouts
from annotate.services.workers import access_lists, enrollment
from protocols.errors import InputError
from tests.support.markets import BrowserTab, launch_market_batch
from tests.support.studies import (
    complete_hits,
    make_study,
    start_worker_session,
    submit_random_answers,
)

pytestmark = pytest.mark.django_db


def invite_worker(study, invitee_name):
    [personal_link] = enrollment.invite_workers(study, [invitee_name], "tester")
    return personal_link, BrowserTab(build_session_url(personal_link.token))


def get_owed_cents(study):
    return {debt.worker.external_id: debt.owed_cents for debt in payouts.list_debts(study)}


def test_a_paid_batch_serves_only_personal_links_by_default():
    study = launch_market_batch("link").study
    assert not enrollment.find_open_link(study)
    assert not complete_hits(start_worker_session(study))
    assert invite_worker(study, "student-1")[1].give_consent().form.radios
    for terms in ({"open_link": True}, {"reward": 0}):
        study = launch_market_batch("link", **terms).study
        assert enrollment.find_open_link(study)
        assert complete_hits(start_worker_session(study))


def test_invitation_names_are_normalized():
    study = make_study(count=0)
    initial_links = enrollment.invite_workers(
        study, ["Student 1", "", " STUDENT  1 ", "student-2"], "tester"
    )
    assert enrollment.invite_workers(study, ["student 1", "Student-2"], "tester") == initial_links
    assert "Student" not in "".join(study.events.values_list("action", flat=True))
    for invalid_names in ([" "], ["a\0"], ["x" * 201], map(str, range(1_001))):
        with pytest.raises(InputError):
            enrollment.invite_workers(study, invalid_names, "tester")


def test_an_invitation_joins_the_allow_list_if_there_is_one():
    study = launch_market_batch("link").study
    access_lists.add_ids_from_text(study, "allow", "link", "student-1", "tester")
    assert invite_worker(study, "student-2")[1].give_consent().form.radios


def test_a_revoked_link_frees_its_hit_and_keeps_its_earnings():
    batch = launch_market_batch("link")
    personal_link, tab = invite_worker(batch.study, "student-1")
    tab.complete_hits(hits=1)
    enrollment.revoke_invitation(personal_link, "tester")
    assert tab.open_url(tab.path).response.status_code == 404
    assert batch.hits.filter(free_slots=1).count() == 1

    new_link, tab = invite_worker(batch.study, "student-1")
    tab.complete_hits()
    assert (new_link.worker, get_owed_cents(batch.study)) == (
        personal_link.worker,
        {"student-1": 100},
    )


def test_a_revoked_open_link_admits_no_new_worker():
    study = launch_market_batch("link", reward=0).study
    join_url = build_join_url(enrollment.find_open_link(study).token)
    joined_tab = BrowserTab(join_url).give_consent()
    enrollment.revoke_open_link(study, "tester")
    assert BrowserTab(join_url).response.status_code == 404
    assert joined_tab.open_url(joined_tab.path).form.radios


def test_work_is_in_one_payout_batch_and_is_owed_until_that_is_paid():
    study = launch_market_batch("link", hits=3).study
    personal_link, tab = invite_worker(study, "student-1")
    tab.complete_hits(hits=2)
    bonuses.grant_bonus(
        study, [personal_link.worker], 25, "Thanks", "x", request_key="k", confirmed_total=25
    )
    payout_batch_number = payouts.create_payout_batch(study, "tester")
    with pytest.raises(InputError, match="in a payout batch already"):
        payouts.create_payout_batch(study, "tester")
    tab.complete_hits()
    assert get_owed_cents(study) == {"student-1": 175}
    assert list(payouts.list_payout_rows(study, payout_batch_number)) == [
        (1, "w0001", "student-1", "1.25", "USD", "owed", True)
    ]

    assert [
        payouts.mark_payout_batch_paid(study, payout_batch_number, "tester") for _ in range(2)
    ] == [2, 0]
    assert budget.compute_spending(study) == budget.Spending(125, 50, 0, None)
    payouts.mark_payout_batch_paid(study, payouts.create_payout_batch(study, "tester"), "tester")
    assert not get_owed_cents(study)
    assert payouts.list_payout_batches(study) == [(2, 1, 50, 0), (1, 1, 125, 0)]


def test_surplus_work_is_owed_and_a_cancelled_debt_is_not_billed_again():
    batch = launch_market_batch("link")
    personal_link, tab = invite_worker(batch.study, "student-1")
    tab.give_consent()
    session_context = find_session_context(personal_link.token)
    assignment_id = claims.claim_assignment(session_context)
    close_batch(batch, "tester")
    submit_random_answers(session_context, assignment_id)
    assert (batch.assignments.get().status, get_owed_cents(batch.study)) == (
        "surplus",
        {"student-1": 50},
    )

    payouts.create_payout_batch(batch.study, "tester")
    ledger.cancel_payments(batch.study, [batch.study.payments.get().pk], "tester")
    assert not get_owed_cents(batch.study)
    assert budget.compute_spending(batch.study).committed == 0
