"""Regression tests for bugs reported in other tools. See test_bonuses.py for double payments."""

from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.utils import timezone

from annotate.models.assignments import Assignment, Response
from annotate.models.items import Item
from annotate.models.jobs import Job
from annotate.models.postings import Submission
from annotate.services.assignments import claims
from annotate.services.batches import past_results
from annotate.services.payments import bonuses, dispatch, ledger, review
from protocols.errors import InputError
from tests.support.markets import (
    BrowserTab,
    advance_time,
    complete_mturk_hit,
    complete_prolific_study,
    launch_market_batch,
    list_posting_ids,
    poll_batch,
    run_due_polls,
    start_prolific_study,
)
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = pytest.mark.django_db


def grant_bonus(study, worker_id, cents=50):
    worker = study.workers.get(external_id=worker_id)
    [payment] = bonuses.grant_bonus(study, [worker], cents, "Thanks", "tester", request_key="k")
    return payment


def test_reloading_the_last_page_stores_and_approves_once(mturk):
    batch = launch_market_batch("mturk", hits=1)
    [hit_id] = list_posting_ids(batch)
    assignment_id = mturk.accept_hit(hit_id, "A1")
    tab = BrowserTab(mturk.build_task_url(hit_id, assignment_id, "A1")).give_consent()
    form_path, form_data = tab.path, tab.form.build_post_data()
    last_page_html = tab.submit_form(form_data).text
    response_count = Response.objects.count()

    assert tab.open_url(tab.path).text == tab.open_url(form_path).text == last_page_html
    tab.path = form_path
    assert tab.submit_form(form_data).text == last_page_html
    assert Response.objects.count() == response_count > 0

    mturk.submit_assignment(assignment_id)
    poll_batch(batch)
    review.approve_finished_submissions(batch.study, "tester")
    mturk.approve_assignment({"AssignmentId": assignment_id})  # Auto-approval precedes our call.
    run_jobs()
    assert Submission.objects.values_list("status", "last_error").get() == ("approved", "")
    assert batch.study.payments.get().state == "confirmed"
    assert len(mturk.charges) == 1


def test_an_assignment_id_reassigned_to_a_second_worker_pays_that_worker(mturk):
    batch = launch_market_batch("mturk", hits=1)
    [hit_id] = list_posting_ids(batch)
    assignment_id = mturk.accept_hit(hit_id, "A1")
    BrowserTab(mturk.build_task_url(hit_id, assignment_id, "A1")).complete_hits()
    mturk.return_assignment(assignment_id)
    assert complete_mturk_hit(mturk, hit_id, "A2") == assignment_id
    poll_batch(batch)
    grant_bonus(batch.study, "A2")
    run_jobs()

    statuses_by_worker_id = dict(Assignment.objects.values_list("worker__external_id", "status"))
    assert statuses_by_worker_id == {"A1": "unconfirmed", "A2": "counted"}
    assert Response.objects.filter(assignment__worker__external_id="A1").exists()
    assert [(charge.worker, charge.cents) for charge in mturk.list_charges("bonus")] == [("A2", 50)]


def test_ids_persist_through_consent_a_form_error_and_a_reload_without_cookies(mturk):
    batch = launch_market_batch("mturk", hits=1)
    [hit_id] = list_posting_ids(batch)
    assignment_id = mturk.accept_hit(hit_id, "A1")
    tab = BrowserTab(mturk.build_task_url(hit_id, assignment_id, "A1")).give_consent()
    assert tab.submit_form({}).response.status_code == 400
    tab.open_url(mturk.build_task_url(hit_id, assignment_id, "A1")).complete_hits()

    assert tab.form.action == f"{mturk.site}/mturk/externalSubmit"
    assert tab.form.hidden["assignmentId"] == assignment_id
    assert not tab.response.cookies
    assert Response.objects.exists()


@pytest.mark.parametrize("submission_count", [20, 21, 250])
def test_every_page_of_prolifics_submissions_is_read(prolific, submission_count):
    batch = launch_market_batch("prolific", hits=1, redundancy=submission_count)
    for worker_index in range(submission_count - 1):
        prolific.complete_submission(
            prolific.start_submission(*list_posting_ids(batch), f"p{worker_index}"), "NOCODE"
        )
    last_submission_id = complete_prolific_study(prolific, batch, "last")
    poll_batch(batch)

    assert Submission.objects.filter(status="submitted").count() == submission_count
    assert Assignment.objects.get(session__external_id=last_submission_id).status == "counted"


def test_every_page_of_mturks_assignments_is_read(mturk):
    batch = launch_market_batch("mturk", hits=1, redundancy=101)
    [hit_id] = list_posting_ids(batch)
    for worker_index in range(100):
        mturk.submit_assignment(mturk.accept_hit(hit_id, f"A{worker_index}"))
    complete_mturk_hit(mturk, hit_id, "ALAST")
    poll_batch(batch)
    assert (Submission.objects.count(), batch.counted_submissions) == (101, 1)


@pytest.mark.parametrize("submission_status", ["RETURNED", "TIMED-OUT"])
def test_an_abandoned_submission_releases_its_slots(prolific, submission_status):
    batch = launch_market_batch("prolific", hits=2, redundancy=3)
    for participant_id in ("p1", "p2"):
        complete_prolific_study(prolific, batch, participant_id)
    abandoned_submission_id, tab = start_prolific_study(prolific, batch, "p3")
    tab.complete_hits(hits=1)
    prolific.set_status(abandoned_submission_id, submission_status)
    run_due_polls()
    complete_prolific_study(prolific, batch, "p4")
    poll_batch(batch)

    assert (batch.counted_submissions, batch.state) == (6, "closed")
    assert Assignment.objects.filter(worker__external_id="p4", status="counted").count() == 2
    assert not batch.study.payments.filter(worker__external_id="p3").exists()


def test_a_claim_by_invite_link_expires():
    study = make_study(count=10)
    make_batch(study, redundancy=1, reward=50)
    claims.claim_assignment(start_worker_session(study))
    new_session = start_worker_session(study)
    assert not complete_hits(new_session)
    Assignment.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    claims.expire_claims()
    assert complete_hits(new_session)


def test_a_timed_out_submission_stays_unpaid_until_its_late_reward_is_sent(prolific):
    batch = launch_market_batch("prolific")
    study = batch.study
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    tab.complete_hits(hits=1)
    prolific.set_status(submission_id, "TIMED-OUT")
    poll_batch(batch)
    tab.complete_hits()
    stored_submission = Submission.objects.get()
    review.approve_submissions(study, [stored_submission.pk], "tester")
    run_due_polls()

    stored_submission.refresh_from_db()
    assert (stored_submission.status, study.payments.get().state) == ("timed out", "failed")
    assert "TIMED-OUT" in stored_submission.last_error
    assert list(review.list_submissions(study).filter(review.IS_TIMED_OUT_AND_UNPAID)) == [
        stored_submission
    ]
    assert set(Assignment.objects.values_list("status", "holds_slot")) == {("unconfirmed", False)}

    bonuses.pay_timed_out_submissions(study, [stored_submission.pk], "tester")
    run_due_polls()
    assert [(charge.kind, charge.cents) for charge in prolific.charges] == [("bonus", 100)]
    assert not review.list_submissions(study).filter(review.IS_TIMED_OUT_AND_UNPAID)
    assert set(Assignment.objects.values_list("status", flat=True)) == {"counted"}
    with pytest.raises(InputError, match="timed out and are unpaid"):
        bonuses.pay_timed_out_submissions(study, [stored_submission.pk], "tester")


@pytest.mark.parametrize("elapsed_hours", [0, 25])
def test_a_bonus_is_paid_once_after_a_lost_response(mturk, elapsed_hours):
    batch = launch_market_batch("mturk", hits=1)
    complete_mturk_hit(mturk, *list_posting_ids(batch), "A1")
    poll_batch(batch)
    payment = grant_bonus(batch.study, "A1")
    mturk.inject_faults("SendBonus", "drop after")
    run_jobs(max_runs=1)
    assert batch.study.payments.get(pk=payment.pk).state == "unknown"

    mturk.advance_time(elapsed_hours)
    advance_time(hours=elapsed_hours)
    dispatch.send_bonus(payment.pk)
    run_jobs()
    assert [charge.cents for charge in mturk.list_charges("bonus")] == [50]
    assert mturk.calls["SendBonus"] == 1
    with pytest.raises(InputError, match="is confirmed"):
        ledger.retry_payments(batch.study, [payment.pk], "tester")


def test_a_bonus_waits_until_mturk_lists_the_assignment(mturk):
    batch = launch_market_batch("mturk", hits=1)
    [hit_id] = list_posting_ids(batch)
    assignment_id = mturk.accept_hit(hit_id, "A1")
    BrowserTab(mturk.build_task_url(hit_id, assignment_id, "A1")).complete_hits()
    payment = grant_bonus(batch.study, "A1")
    run_due_polls()
    assert batch.study.payments.get().state == "owed"
    assert not mturk.calls["SendBonus"]

    mturk.submit_assignment(assignment_id)
    run_due_polls()
    assert batch.study.payments.get(pk=payment.pk).state == "confirmed"
    assert [charge.cents for charge in mturk.list_charges("bonus")] == [50]


def test_emoji_are_rejected_in_a_listing_and_preserved_in_items_and_comments(mturk):
    study = make_study(count=1)
    Item.objects.update(text="The dog barked 😀.")
    with pytest.raises(InputError, match=r"the title contains '😀' \(U\+1F600\)"):
        launch_market_batch("mturk", study, title="Fun 😀")
    [hit_id] = list_posting_ids(launch_market_batch("mturk", study))
    tab = BrowserTab(
        mturk.build_task_url(hit_id, mturk.accept_hit(hit_id, "A1"), "A1")
    ).give_consent()
    assert "😀" in tab.text
    tab.complete_hits(comment="Nice 😀")

    assert mturk.hits[hit_id]["Question"].isascii()
    assert Assignment.objects.get().comment == "Nice 😀"


def test_results_without_input_columns_name_them_and_import_nothing():
    study = make_study(count=0)
    csv_bytes = (
        b"WorkerId,HITId,Answer.Choice1,Answer.Choice10,Answer.Choice2\nA1,H1,true,false,true\n"
    )
    mapping = 'item = "Input.id{n}"\n[properties]\nkind = "Answer.Choice{n}"'
    past_results.enqueue_results_import(
        study, [ContentFile(csv_bytes, name="batch.csv")], mapping, "tester"
    )
    run_jobs()

    job = Job.objects.get()
    assert job.state == "failed"
    assert "batch.csv, line 1" in job.message
    assert "Input.id1, Input.id2, Input.id10" in job.message
    assert [*study.batches.all(), *study.items.all(), *study.workers.all()] == []
