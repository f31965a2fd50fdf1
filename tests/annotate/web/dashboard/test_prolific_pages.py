"""Tests that the dashboard and the worker pages state the actual status of Prolific submissions
and batches.
"""

import pytest

from annotate.models.studies import Role
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches.progress import compute_progress
from annotate.services.payments import review
from annotate.services.payments.budget import compute_spending
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.forms import HtmlForm
from tests.support.markets import (
    complete_prolific_study,
    launch_manual_batch,
    launch_market_batch,
    poll_batch,
    run_due_polls,
    start_prolific_study,
)
from tests.support.studies import run_jobs

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("without_analysis")]


@pytest.fixture
def batch(prolific):
    return launch_market_batch("prolific", redundancy=3)


@pytest.fixture
def owner_client(batch):
    return sign_in_user("owner", batch.study, Role.OWNER)


def test_bulk_approval_skips_submissions_listed_after_the_page_was_loaded(
    prolific, batch, owner_client
):
    review_url = build_url("review", batch.study)
    complete_prolific_study(prolific, batch, "p1")
    poll_batch(batch)
    review_html = owner_client.get(review_url).text
    assert "Approve all 1 finished" in review_html
    complete_prolific_study(prolific, batch, "p2")
    poll_batch(batch)

    form_html = review_html[review_html.index("<main") : review_html.index("Approve all")]
    owner_client.post(review_url, HtmlForm(form_html).hidden | {"action": "approve-finished"})
    run_jobs()

    assert [charge.worker for charge in prolific.charges] == ["p1"]


def test_a_stopped_batch_offers_no_action_that_would_reopen_it(prolific, batch, owner_client):
    study = batch.study
    assert "if you reopen it" not in owner_client.get(build_url("study", study)).text
    submission_id, _ = start_prolific_study(prolific, batch, "p1")
    prolific.complete_submission(submission_id, "NOCODE")
    poll_batch(batch)
    assert "Add capacity" in owner_client.get(build_url("invites", study)).text

    close_batch(batch, "tester")
    run_jobs()

    overview_html = owner_client.get(build_url("study", study)).text
    assert 'id="resume-1"' not in overview_html
    assert 'id="extend-1"' not in overview_html
    assert "Add capacity" not in owner_client.get(build_url("invites", study)).text
    extension_html = owner_client.get(build_url("extend_batch", study, 1)).text
    assert "cannot be restarted" in extension_html
    assert "This reopens the batch" not in extension_html


def test_work_done_after_declining_awaits_individual_review(prolific, batch):
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    consent_fields = tab.form.build_post_data()
    assert "there is no payment" in tab.submit_form({"decline": "yes"}).text
    prolific.complete_submission(submission_id, tab.code)
    poll_batch(batch)

    tab.submit_form(consent_fields).complete_hits()
    poll_batch(batch)

    [submission] = review.list_submissions(batch.study, review.AWAITS_REVIEW)
    assert review.approve_finished_submissions(batch.study, "tester") == 0
    assert review.approve_submissions(batch.study, [submission.pk], "tester") == 1


def test_a_returned_submission_is_reported_as_ended(prolific, batch):
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    tab.complete_hits(hits=1)
    assert compute_progress(batch.study).unconfirmed_count == 1
    prolific.set_status(submission_id)
    poll_batch(batch)

    tab.submit_form(tab.form.build_post_data())

    assert "Your submission has ended on Prolific" in tab.text
    assert compute_progress(batch.study).unconfirmed_count == 0


@pytest.mark.parametrize("interface", ["dashboard", "api"])
def test_a_closed_manual_batch_keeps_its_reserve_until_its_stop_is_confirmed(prolific, interface):
    batch, _ = launch_manual_batch(prolific, redundancy=2)
    study = batch.study
    client, reserved_cents = (
        sign_in_user("ed", study, Role.EDITOR),
        compute_spending(study).reserved,
    )
    api_client = ApiClient("ada", study, Role.EDITOR)
    assert "close it first" in api_client.get_error("batches/1/confirm-stop/")

    close_batch(batch, "tester")
    run_jobs()

    assert compute_spending(study).reserved == reserved_cents > 0
    assert 'value="confirm-stop"' in client.get(build_url("study", study)).text
    if interface == "api":
        api_client.send("batches/1/confirm-stop/", 200)
    else:
        client.post(build_url("change_batch", study, 1), {"action": "confirm-stop"})
    run_due_polls()
    assert compute_spending(study).reserved == 0
    assert 'value="confirm-stop"' not in client.get(build_url("study", study)).text
    assert "cannot be restarted" in api_client.get_error("batches/1/resume/")
