"""Posting capacity must fill every slot of a batch, and missing capacity must be reported."""

import random

import pytest

from annotate.models.postings import Submission
from annotate.services.assignments import claims
from annotate.services.batches import lifecycle, quotes
from annotate.services.payments import bonuses, capacity
from tests.support.markets import (
    complete_prolific_study,
    launch_market_batch,
    poll_batch,
    start_prolific_study,
)

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("hit_count", [4, 7])
def test_concurrent_participants_fill_the_batch(prolific, hit_count):
    batch = launch_market_batch("prolific", hits=hit_count, redundancy=2, hits_per_submission=2)
    *concurrent_participant_ids, last_participant_id = (
        f"p{index}" for index in range(batch.postings.get().capacity)
    )
    active_tabs = dict(
        start_prolific_study(prolific, batch, participant_id)
        for participant_id in concurrent_participant_ids
    )
    rng = random.Random(0)
    for tab in active_tabs.values():
        tab.give_consent()
    while active_tabs:
        submission_id = rng.choice(list(active_tabs))
        if completion_code := active_tabs[submission_id].complete_hits(hits=1).code:
            del active_tabs[prolific.complete_submission(submission_id, completion_code)]
    complete_prolific_study(prolific, batch, last_participant_id)
    poll_batch(batch)
    assert (batch.counted_submissions, batch.state) == (2 * hit_count, "closed")


def test_a_participant_with_a_partial_allocation_gets_abandoned_hits(prolific):
    batch = launch_market_batch("prolific", hits=4, hits_per_submission=3)
    incomplete_submission_id, tab = start_prolific_study(prolific, batch, "p1")
    tab.complete_hits(hits=1)
    prolific.complete_submission(incomplete_submission_id, "NOCODE")
    poll_batch(batch)
    batch.assignments.filter(status="open").update(expires_at=batch.created_at)
    claims.expire_claims()
    complete_prolific_study(prolific, batch, "p2")
    poll_batch(batch)
    assert batch.counted_submissions == 4


@pytest.mark.parametrize("submission_status", ["RETURNED", "TIMED-OUT"])
def test_freed_capacity_is_reassigned_with_its_hits_before_the_next_poll(
    prolific, submission_status
):
    batch = launch_market_batch("prolific")
    abandoned_submission_id, tab = start_prolific_study(prolific, batch, "p1")
    tab.complete_hits(hits=1)
    prolific.set_status(abandoned_submission_id, submission_status)
    complete_prolific_study(prolific, batch, "p2")
    poll_batch(batch)
    assert batch.counted_submissions == 2


def test_a_timed_out_session_takes_no_slot_from_its_successor(prolific):
    batch = launch_market_batch("prolific")
    abandoned_submission_id, timed_out_tab = start_prolific_study(prolific, batch, "p1")
    timed_out_tab.give_consent()
    prolific.set_status(abandoned_submission_id, "TIMED-OUT")
    successor_submission_id, tab = start_prolific_study(prolific, batch, "p2")
    tab.give_consent()
    timed_out_tab.complete_hits(hits=1)
    prolific.complete_submission(successor_submission_id, tab.complete_hits().code)
    poll_batch(batch)
    assert batch.counted_submissions == 2


def test_a_started_session_can_finish_during_a_pause(prolific):
    batch = launch_market_batch("prolific", hits=3)
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    tab.complete_hits(hits=1)
    lifecycle.pause_batch(batch, "tester")
    prolific.complete_submission(submission_id, tab.complete_hits().code)
    poll_batch(batch)
    assert batch.counted_submissions == 3


@pytest.mark.parametrize(
    ("market", "expected_capacities"), [("mturk", [3, 3, 3, 1]), ("prolific", [3 * 2 + 1 * 1])]
)
def test_capacities_are_per_hit_or_per_batch(market, expected_capacities):
    assert (
        capacity.compute_capacities(market, [3, 3, 3, 1], hits_per_submission=2)
        == expected_capacities
    )


def test_the_refill_warning_counts_the_workers_that_one_hit_needs(prolific, admin_client):
    # The 3 unfilled slots would fit into 1 submission of 5 HITs, but they are all in one HIT.
    batch = launch_market_batch("prolific", hits=6, redundancy=3, hits_per_submission=5)
    posting, recruiting_url = batch.postings.get(), f"/studies/{batch.study.key}/recruiting/"
    for participant_id in ("p1", "p2", "p3"):
        complete_prolific_study(prolific, batch, participant_id)
    poll_batch(batch)
    assert capacity.compute_missing_capacity(batch) == {}
    assert "Add capacity" not in admin_client.get(recruiting_url).text

    for participant_id in ("p4", "p5"):
        submission_id = prolific.start_submission(posting.external_id, participant_id)
        prolific.complete_submission(submission_id, "NOCODE")
    poll_batch(batch)

    assert (posting.capacity, batch.counted_submissions, batch.slot_count) == (6, 15, 18)
    assert capacity.compute_missing_capacity(batch) == {posting.pk: 2}
    assert "Add capacity to batch 1" in admin_client.get(recruiting_url).text


@pytest.mark.parametrize(("redundancy", "delta", "expected_count"), [(2, 1, 0), (3, 2, 1)])
def test_an_extension_uses_the_capacity_that_a_late_reward_left_unused(
    prolific, redundancy, delta, expected_count
):
    batch = launch_market_batch("prolific", redundancy=redundancy)
    submission_id, tab = start_prolific_study(prolific, batch, "late")
    tab.complete_hits()
    prolific.set_status(submission_id, "TIMED-OUT")
    poll_batch(batch)
    bonuses.pay_timed_out_submissions(batch.study, [Submission.objects.get().pk], "tester")
    poll_batch(batch)

    quote = quotes.quote_extension(batch, delta)
    lifecycle.extend_batch(batch, delta, "tester", confirmed_total=quote.total)
    poll_batch(batch)

    assert quote.submission_count == expected_count
    assert batch.postings.get().capacity == redundancy + expected_count
    for index in range(redundancy + expected_count):
        complete_prolific_study(prolific, batch, f"p{index}")
    poll_batch(batch)
    assert (batch.counted_submissions, batch.state) == (2 * (redundancy + delta), "closed")
