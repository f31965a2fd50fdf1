"""Approving, rejecting and returning submissions."""

from datetime import timedelta

import pytest
from django.utils import timezone

from annotate.marketplaces import values
from annotate.models.batches import Batch
from annotate.models.postings import Submission
from annotate.services.assignments.submissions import close_batch
from annotate.services.payments import bonuses, budget, reconciliation, review
from protocols.errors import InputError
from tests.fakes.server import AFTER_EFFECT, BEFORE_EFFECT
from tests.support.markets import (
    REJECTION_REASON,
    complete_mturk_hit,
    complete_prolific_study,
    launch_market_batch,
    list_posting_ids,
    poll_batch,
    run_due_polls,
    start_prolific_study,
    sum_confirmed_cents,
)
from tests.support.studies import make_study, run_jobs

pytestmark = pytest.mark.django_db


@pytest.fixture(params=["mturk", "prolific"])
def scenario(request):
    """The tuple (fake marketplace, batch, its one finished submission)."""
    fake_marketplace = request.getfixturevalue(request.param)
    batch = launch_market_batch(request.param, hits=1, redundancy=2)
    if request.param == "mturk":
        complete_mturk_hit(fake_marketplace, *list_posting_ids(batch), "A1")
    else:
        complete_prolific_study(fake_marketplace, batch, "p1")
    poll_batch(batch)
    return fake_marketplace, batch, Submission.objects.get()


@pytest.mark.parametrize("fault", [*BEFORE_EFFECT, *AFTER_EFFECT])
def test_an_approval_is_paid_once_under_each_fault(scenario, fault):
    fake_marketplace, batch, stored_submission = scenario
    fake_marketplace.inject_faults(
        "ApproveAssignment" if batch.market == "mturk" else "transition_submission", fault
    )
    assert review.approve_submissions(batch.study, [stored_submission.pk], "tester") == 1
    assert review.approve_submissions(batch.study, [stored_submission.pk], "tester") == 0
    run_jobs(max_runs=1)
    assert batch.study.payments.get().state == ("owed" if fault == "throttle" else "unknown")
    run_jobs()
    assert len(fake_marketplace.charges) == 1
    assert sum_confirmed_cents(batch.study) == fake_marketplace.total_cents


def test_a_rejection_releases_the_slot_and_can_be_reversed(scenario):
    fake_marketplace, batch, stored_submission = scenario
    study = batch.study
    review.reject_submissions(study, [stored_submission.pk], REJECTION_REASON, "tester")
    poll_batch(batch)
    assert (Submission.objects.get().status, batch.counted_submissions) == ("rejected", 0)
    assert (study.payments.get().state, fake_marketplace.charges) == ("cancelled", [])

    review.approve_submissions(study, [stored_submission.pk], "tester")
    poll_batch(batch)
    assert (Submission.objects.get().status, batch.counted_submissions) == ("approved", 1)
    assert sum_confirmed_cents(study) == fake_marketplace.total_cents > 0
    with pytest.raises(InputError, match="is approved"):
        review.reject_submissions(study, [stored_submission.pk], REJECTION_REASON, "tester")
    logged_actions = list(study.events.filter(actor="tester").values_list("action", flat=True))
    assert logged_actions[:2] == [
        f"{verb} submission {stored_submission.pk} (w0001)" for verb in ("approved", "rejected")
    ]


def test_a_stale_poll_does_not_revert_a_decision(scenario):
    _, batch, stored_submission = scenario
    polled_at = timezone.now()
    review.reject_submissions(batch.study, [stored_submission.pk], REJECTION_REASON, "tester")
    run_jobs()
    stale_entry = values.ListedSubmission(
        stored_submission.external_id,
        "",
        stored_submission.worker.external_id,
        values.SubmissionStatus.SUBMITTED,
    )
    reconciliation.reconcile_posting(stored_submission.posting, [stale_entry], polled_at)
    assert Submission.objects.get().status == "rejected"


def test_a_submission_of_another_study_cannot_be_approved(scenario):
    with pytest.raises(InputError, match="this study's submissions"):
        review.approve_submissions(make_study(count=0), [scenario[2].pk], "tester")


def test_a_submission_without_work_is_neither_approved_in_bulk_nor_rejected(mturk):
    batch = launch_market_batch("mturk", auto_approve=True)
    first_hit_id, second_hit_id = list_posting_ids(batch)
    complete_mturk_hit(mturk, first_hit_id, "A1")
    mturk.submit_assignment(mturk.accept_hit(second_hit_id, "A2"))
    poll_batch(batch)
    assert review.approve_finished_submissions(batch.study, "tester") == 0
    run_due_polls()
    statuses_by_worker_id = dict(Submission.objects.values_list("worker__external_id", "status"))
    assert statuses_by_worker_id == {"A1": "approved", "A2": "submitted"}
    assert budget.compute_spending(batch.study) == budget.Spending(60, 60, 0, None)


def test_a_requested_return_frees_capacity(prolific):
    batch = launch_market_batch("prolific", hits=2, hits_per_submission=1)
    submission_id = complete_prolific_study(prolific, batch, "p1")
    prolific.complete_submission(
        prolific.start_submission(*list_posting_ids(batch), "p2"), "NOCODE"
    )
    poll_batch(batch)
    submission_pk = Submission.objects.get(external_id=submission_id).pk
    with pytest.raises(InputError, match="100 characters"):
        review.reject_submissions(batch.study, [submission_pk], "Too fast.", "tester")
    review.request_returns(batch.study, [submission_pk], "Too fast.", "tester")
    run_jobs()
    assert prolific.submissions[submission_id]["return_requested"]
    assert review.approve_finished_submissions(batch.study, "tester") == 0

    prolific.set_status(submission_id)
    poll_batch(batch)
    assert batch.counted_submissions == 0
    assert prolific.studies[list_posting_ids(batch)[0]]["status"] == "ACTIVE"


class TestFinishedAfterATimeout:
    @pytest.fixture
    def stored_submission(self, prolific):
        batch = launch_market_batch("prolific", hits=1)
        submission_id, tab = start_prolific_study(prolific, batch, "p1")
        tab.complete_hits()
        prolific.set_status(submission_id, "TIMED-OUT")
        close_batch(batch, "tester")
        Batch.objects.update(closed_at=timezone.now() - timedelta(days=1))
        poll_batch(batch)
        return Submission.objects.get()

    def test_an_approval_on_prolifics_site_is_polled_long_after_closing(
        self, prolific, stored_submission
    ):
        prolific.set_status(stored_submission.external_id, "APPROVED")
        run_due_polls()
        assert stored_submission.payments.get().state == "confirmed"

    @pytest.mark.parametrize("submission_status", ["APPROVED", "AWAITING REVIEW"])
    def test_a_late_reward_is_cancelled_if_prolific_pays_the_reward(
        self, prolific, stored_submission, submission_status
    ):
        prolific.set_status(stored_submission.external_id, submission_status)
        bonuses.pay_timed_out_submissions(
            stored_submission.worker.study, [stored_submission.pk], "tester"
        )
        run_jobs()
        assert not prolific.list_charges("bonus")
        assert stored_submission.payments.exclude(state="cancelled").get().kind == "reward"

    def test_a_submission_with_a_late_reward_cannot_be_approved(self, prolific, stored_submission):
        study = stored_submission.worker.study
        bonuses.pay_timed_out_submissions(study, [stored_submission.pk], "tester")
        run_jobs()
        prolific.set_status(stored_submission.external_id, "AWAITING REVIEW")
        poll_batch(stored_submission.posting.batch)
        assert review.approve_finished_submissions(study, "tester") == 0
        with pytest.raises(InputError, match="by a bonus"):
            review.approve_submissions(study, [stored_submission.pk], "tester")
