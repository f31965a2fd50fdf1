"""Tests that each participant with a paid Prolific slot is assigned HITs, and that payment is owed
only for submitted HITs.
"""

from datetime import timedelta

import pytest
from django.db.models import F

from annotate.models.postings import Submission
from annotate.models.workers import Worker
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle, quotes
from annotate.services.batches.requests import LaunchRequest, Terms
from annotate.services.payments import bonuses, budget, capacity, review
from tests.support.markets import (
    BrowserTab,
    advance_time,
    complete_mturk_hit,
    complete_prolific_study,
    launch_manual_batch,
    launch_market_batch,
    list_posting_ids,
    poll_batch,
    run_due_polls,
    start_prolific_study,
    sum_confirmed_cents,
    upload_export,
)
from tests.support.quality import create_control_items
from tests.support.studies import make_study, run_jobs

pytestmark = pytest.mark.django_db


def abandon_study(prolific, batch, participant_id):
    """Start the study of `batch` on the fake `prolific` as `participant_id`, submit one HIT, open
    the next HIT, and return the submission.
    """
    submission_id, tab = start_prolific_study(prolific, batch, participant_id)
    tab.complete_hits(hits=1)
    prolific.set_status(submission_id)


def decline_consent(prolific, batch, participant_id, completion_code=None):
    submission_id, tab = start_prolific_study(prolific, batch, participant_id)
    tab.submit_form({"decline": "yes"})
    return prolific.complete_submission(submission_id, completion_code or tab.code)


def screen_out_participant(prolific, batch, participant_id):
    submission_id, tab = start_prolific_study(prolific, batch, participant_id)
    batch.study.workers.filter(sessions__external_id=submission_id).update(status="screened_out")
    return prolific.complete_submission(submission_id, tab.open_url(tab.path).code)


@pytest.fixture
def screening_study():
    study = make_study(count=4)
    create_control_items(study, "test", 1)
    return study


def test_a_successor_does_the_abandoned_hits_before_any_export(prolific):
    batch, study_id = launch_manual_batch(prolific, hits=4, hits_per_submission=2)
    complete_prolific_study(prolific, batch, "p1")
    abandon_study(prolific, batch, "p2")
    complete_prolific_study(prolific, batch, "p3")

    upload_export(batch, prolific.build_export(study_id))

    assert (batch.counted_submissions, batch.state) == (4, "closed")


def test_a_released_slot_goes_to_the_successor_who_has_done_its_hit(prolific):
    batch, study_id = launch_manual_batch(prolific, hits=2, hits_per_submission=2)
    abandon_study(prolific, batch, "p1")
    start_prolific_study(prolific, batch, "p2")[1].complete_hits(hits=1)

    upload_export(batch, prolific.build_export(study_id))

    slot_holders = batch.assignments.filter(holds_slot=True)
    assert list(slot_holders.values_list("worker__external_id", flat=True)) == ["p2", "p2"]


@pytest.mark.parametrize("does_api_recover", [True, False])
def test_a_successor_waits_at_most_two_minutes_during_an_outage(prolific, does_api_recover):
    batch = launch_market_batch("prolific")
    abandon_study(prolific, batch, "p1")
    prolific.inject_random_faults(1)
    submission_id, tab = start_prolific_study(prolific, batch, "p2")
    tab.give_consent()
    assert (tab.code, tab.response["Refresh"]) == (None, "10")

    if does_api_recover:
        prolific.inject_random_faults(0)
    else:
        advance_time(seconds=100)
    prolific.complete_submission(submission_id, tab.open_url(tab.path).complete_hits().code)
    prolific.inject_random_faults(0)
    poll_batch(batch)

    assert batch.counted_submissions == 2


@pytest.mark.parametrize("change_state", [lifecycle.pause_batch, close_batch])
def test_a_participant_at_the_consent_page_gets_work_after_a_pause_or_closure(
    prolific, change_state
):
    batch = launch_market_batch("prolific")
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    change_state(batch, "tester")
    run_jobs()
    assert budget.compute_spending(batch.study).reserved == 133

    prolific.complete_submission(submission_id, tab.complete_hits().code)
    poll_batch(batch)

    assert [assignment.status for assignment in batch.assignments.all()] == ["counted"] * 2
    assert review.approve_finished_submissions(batch.study, "tester") == 1


def test_a_participant_who_may_do_no_hit_does_not_get_the_completion_code(prolific):
    study = make_study(count=2, hit_cap=1)
    first_batch, batch = (launch_market_batch("prolific", study, sample=1) for _ in range(2))
    complete_prolific_study(prolific, first_batch, "p1")

    _, tab = start_prolific_study(prolific, batch, "p1")

    assert tab.complete_hits().code == batch.recruitment.screened_out_code


@pytest.mark.parametrize("completion_code", [None, "NOCODE"])
def test_a_participant_who_declines_is_not_owed_and_needs_no_new_place(prolific, completion_code):
    batch = launch_market_batch("prolific")
    submission_id = decline_consent(prolific, batch, "p1", completion_code)
    poll_batch(batch)

    spending = budget.compute_spending(batch.study)
    assert (spending.owed, spending.reserved) == (0, 133)
    assert capacity.compute_missing_capacity(batch) == {}
    assert prolific.submissions[submission_id]["return_requested"]
    assert not review.count_submissions(batch.study, review.AWAITS_REVIEW)

    prolific.review_submission(submission_id, "APPROVE")  # As Prolific does after 21 days.
    poll_batch(batch)
    assert sum_confirmed_cents(batch.study) == prolific.total_cents == 133
    assert sum(capacity.compute_missing_capacity(batch).values()) == 1


def test_a_screen_out_is_quoted_reserved_and_entered_in_the_ledger(prolific, screening_study):
    terms = Terms(market="prolific", reward=50, hits_per_submission=2)
    request = LaunchRequest(redundancy=1, per_hit=1, terms=terms)
    # Two minutes at $8 an hour are 27 cents, and the fake's fee is a third.
    expected_total = 2 * 133 + 2 * (27 + 9)
    assert quotes.quote_launch(screening_study, request).quote.total == expected_total
    batch = launch_market_batch("prolific", screening_study, hits_per_submission=2)

    submission_id = screen_out_participant(prolific, batch, "p1")
    poll_batch(batch)

    assert prolific.submissions[submission_id]["status"] == "SCREENED OUT"
    spending = budget.compute_spending(screening_study)
    assert (spending.paid, spending.committed) == (prolific.total_cents, expected_total)
    assert capacity.compute_missing_capacity(batch) == {}


def test_a_workspace_without_screen_outs_reviews_them(prolific, screening_study):
    prolific.workspaces["w1"].has_screen_outs = False
    batch = launch_market_batch("prolific", screening_study, hits_per_submission=2)

    screen_out_participant(prolific, batch, "p1")
    poll_batch(batch)

    spending = budget.compute_spending(screening_study)
    assert (spending.paid, spending.owed, spending.reserved) == (0, 133, 133)


def test_a_screen_out_that_was_set_up_on_prolifics_site_is_entered_in_the_ledger(prolific):
    batch = launch_market_batch("prolific")
    [study] = prolific.studies.values()
    study["completion_codes"][-1]["actions"] = [
        {"action": "FIXED_SCREEN_OUT_PAYMENT", "fixed_screen_out_reward": 40, "slots": 5}
    ]

    screen_out_participant(prolific, batch, "p1")
    poll_batch(batch)

    assert sum_confirmed_cents(batch.study) == prolific.total_cents == 53


@pytest.mark.parametrize("final_status", ["REJECTED", "RETURNED"])
@pytest.mark.parametrize("is_older_export_first", [True, False])
def test_an_older_export_reverts_no_status(prolific, final_status, is_older_export_first):
    batch, study_id = launch_manual_batch(prolific, redundancy=2)
    submission_ids = [
        complete_prolific_study(prolific, batch, "p1"),
        prolific.complete_submission(prolific.start_submission(study_id, "p2"), "NOCODE"),
    ]
    older_export = prolific.build_export(study_id)
    for submission_id in submission_ids:
        prolific.set_status(submission_id, final_status)

    if is_older_export_first:
        upload_export(batch, older_export)
    upload_export(batch, prolific.build_export(study_id))
    upload_export(batch, older_export)

    assert (batch.counted_submissions, budget.compute_spending(batch.study).owed) == (0, 0)


def test_a_bonus_is_paid_with_its_reason_to_a_participant_who_then_returns(prolific):
    batch = launch_market_batch("prolific")
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    tab.complete_hits(hits=1)
    workers = list(Worker.objects.all())
    bonuses.grant_bonus(batch.study, workers, 30, "For your time", "tester", request_key="k")
    prolific.set_status(submission_id)
    prolific.inject_faults("send_message", "throttle")

    poll_batch(batch)
    poll_batch(batch)

    assert sum_confirmed_cents(batch.study) == prolific.total_cents == 40
    assert prolific.messages == [("p1", "You have been paid a bonus of $0.30: For your time")]


def test_a_bonus_fails_while_the_marketplace_lists_no_submission_of_its_worker(mturk):
    batch = launch_market_batch("mturk")
    first_hit_id, second_hit_id = list_posting_ids(batch)
    assignment_id = mturk.accept_hit(first_hit_id, "A1")
    BrowserTab(mturk.build_task_url(first_hit_id, assignment_id, "A1")).complete_hits()
    workers = list(Worker.objects.all())
    [bonus] = bonuses.grant_bonus(batch.study, workers, 30, "Thanks", "tester", request_key="k")

    advance_time(hours=2)
    run_due_polls()
    bonus.refresh_from_db()
    assert (bonus.state, "no submission" in bonus.last_error) == ("failed", True)

    complete_mturk_hit(mturk, second_hit_id, "A1")
    poll_batch(batch)
    assert [charge.cents for charge in mturk.list_charges("bonus")] == [30]


@pytest.mark.parametrize(("spare_cents", "expected_owed"), [(0, 133), (133, 266)])
def test_a_timed_out_participant_goes_on_only_if_the_budget_covers_it(
    prolific, spare_cents, expected_owed
):
    batch = launch_market_batch("prolific")
    budget.set_budget(batch.study, 133 + spare_cents, "tester")
    submission_id, late_tab = start_prolific_study(prolific, batch, "p1")
    late_tab.complete_hits(hits=1)
    prolific.set_status(submission_id, "TIMED-OUT")
    complete_prolific_study(prolific, batch, "p2")
    poll_batch(batch)
    assert budget.compute_spending(batch.study).left == 0

    late_tab.complete_hits()

    assert budget.compute_spending(batch.study).owed == expected_owed


def test_workers_who_would_get_no_hit_are_filtered_out_of_a_new_study(prolific):
    study = make_study(count=2)
    first_batch = launch_market_batch("prolific", study, redundancy=2, sample=1)
    for participant_id in ("p1", "p2"):
        complete_prolific_study(prolific, first_batch, participant_id)
    study.workers.filter(external_id="p2").update(excluded=True)

    [study_id] = list_posting_ids(launch_market_batch("prolific", study))

    expected_filter = {"filter_id": "custom_blocklist", "selected_values": ["p2"]}
    assert prolific.studies[study_id]["filters"] == [expected_filter]


def test_the_reserve_for_a_timed_out_participant_ends_with_their_session(prolific):
    batch = launch_market_batch("prolific")
    budget.set_budget(batch.study, 1_000, "tester")
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    prolific.set_status(submission_id, "TIMED-OUT")
    poll_batch(batch)
    assert budget.compute_spending(batch.study).reserved == 2 * 133

    Submission.objects.update(polled_at=F("polled_at") - timedelta(hours=1))
    poll_batch(batch)

    assert budget.compute_spending(batch.study).reserved == 133
    assert tab.open_url(tab.path).response.status_code == 404
