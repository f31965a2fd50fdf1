"""Tests of a Prolific study's project, limits and status, which can also be changed on Prolific's
site.
"""

from datetime import timedelta

import pytest
from django.utils import timezone

from annotate.marketplaces import get_account
from annotate.models.jobs import Job
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle
from annotate.services.payments import ledger, polling, review
from protocols.errors import InputError
from tests.fakes.prolific_site import Workspace
from tests.support.markets import (
    REJECTION_REASON,
    BrowserTab,
    complete_prolific_study,
    launch_market_batch,
    poll_batch,
    start_prolific_study,
)
from tests.support.studies import make_study, run_jobs

pytestmark = pytest.mark.django_db


def get_only_study(prolific):
    [study] = prolific.studies.values()
    return study


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_pause_on_prolific_outlasts_a_return_and_ends_on_either_side(prolific, is_restored):
    batch, study = launch_market_batch("prolific", redundancy=2), get_only_study(prolific)
    submission_id, _ = start_prolific_study(prolific, batch, "p1")
    prolific.apply_study_action(study["id"], "PAUSE")
    prolific.set_status(submission_id)
    if is_restored:
        ledger.mark_unfinished_unknown()
    poll_batch(batch)
    assert (study["status"], batch.state) == ("PAUSED", "paused")

    prolific.apply_study_action(study["id"], "START")
    poll_batch(batch)
    assert (study["status"], batch.state) == ("ACTIVE", "open")

    prolific.apply_study_action(study["id"], "PAUSE")
    poll_batch(batch)
    lifecycle.resume_batch(batch, "tester")
    poll_batch(batch)
    assert (study["status"], batch.state) == ("ACTIVE", "open")


def test_a_stop_on_prolific_closes_the_batch_and_is_final(prolific):
    batch = launch_market_batch("prolific")
    prolific.apply_study_action(get_only_study(prolific)["id"], "STOP")
    poll_batch(batch)

    assert batch.state == "closed"
    with pytest.raises(InputError, match="cannot be restarted"):
        lifecycle.resume_batch(batch, "tester")


def test_a_batch_that_was_closed_before_its_publication_can_be_resumed(prolific):
    batch = launch_market_batch("prolific", publish=False)
    prolific.funds = 0
    run_jobs()
    close_batch(batch, "tester")
    run_jobs()
    prolific.funds = 1_000

    lifecycle.resume_batch(batch, "tester")
    run_jobs()

    assert get_only_study(prolific)["status"] == "ACTIVE"


def test_a_full_study_restarts_after_a_return(prolific):
    batch = launch_market_batch("prolific")
    submission_id, _ = start_prolific_study(prolific, batch, "p1")
    prolific.complete_submission(submission_id, "NOCODE")
    poll_batch(batch)
    prolific.set_status(submission_id)
    prolific.inject_faults("transition_study", "error")
    poll_batch(batch)

    assert (get_only_study(prolific)["status"], batch.state) == ("ACTIVE", "open")


def test_a_full_batch_can_reopen_after_a_rejection(prolific):
    batch = launch_market_batch("prolific")
    complete_prolific_study(prolific, batch, "p1")
    poll_batch(batch)
    submission_ids = [review.list_submissions(batch.study).get().pk]
    review.reject_submissions(batch.study, submission_ids, REJECTION_REASON, "tester")
    run_jobs()
    poll_batch(batch)
    assert (get_only_study(prolific)["status"], batch.state) == ("PAUSED", "closed")

    lifecycle.resume_batch(batch, "tester")
    run_jobs()
    assert get_only_study(prolific)["status"] == "ACTIVE"


@pytest.mark.parametrize("project", ["Semantics", "grant / semantics", "j7"])
def test_the_chosen_project_pays(prolific, project):
    prolific.workspaces["w2"] = Workspace("Grant", {"j7": "Semantics"}, balance=200)
    study = make_study(count=4)
    with pytest.raises(InputError, match=r"'My workspace/My project' .*'Grant/Semantics'"):
        launch_market_batch("prolific", study)
    with pytest.raises(InputError, match=r"holds \$2.00"):
        launch_market_batch("prolific", study, project=project)

    batch = launch_market_batch("prolific", study, sample=2, project=project)

    assert get_only_study(prolific)["project"] == "j7"
    with pytest.raises(InputError, match=r"holds \$2.00"):
        lifecycle.extend_batch(batch, 2, "tester")


def test_every_page_of_projects_is_read(prolific):
    prolific.workspaces["w1"].projects |= {f"k{index}": f"P{index}" for index in range(100)}

    assert get_account("prolific").select_project("P99").project.id == "k99"


def test_an_ambiguous_project_title_is_rejected(prolific):
    prolific.workspaces["w2"] = Workspace("Grant", {"j7": "My project"})
    with pytest.raises(InputError, match="several projects"):
        launch_market_batch("prolific", project="My project")


@pytest.mark.parametrize("has_token", [True, False])
def test_the_minimum_wage_applies_to_the_whole_minutes_that_are_sent(
    prolific, monkeypatch, has_token
):
    if not has_token:
        monkeypatch.delenv("PROLIFIC_API_TOKEN")
    study = make_study(count=2)
    # 22 cents are $8.43 an hour at 94 seconds, and $6.60 at the 2 minutes that Prolific is told.
    with pytest.raises(InputError, match=r"\$6.60 an hour.*\$0.14 per HIT"):
        launch_market_batch("prolific", study, reward=11, seconds_per_hit=47)

    batch = launch_market_batch("prolific", study, reward=14, seconds_per_hit=47)
    assert not batch.postings.get().last_error


def test_the_time_allowed_stays_under_24_hours(prolific):
    launch_market_batch("prolific", claim_minutes=20 * 60)
    assert get_only_study(prolific)["maximum_allowed_time"] == 24 * 60 - 1

    with pytest.raises(InputError, match="24 hours"):
        launch_market_batch("prolific", claim_minutes=600, seconds_per_hit=7 * 3600, reward=9_000)


def test_no_request_is_sent_before_retry_after(prolific, monkeypatch):
    # The delay is kept by endpoint and token, and a later test's server may reuse the port.
    prolific.token = "throttled-token"
    monkeypatch.setenv("PROLIFIC_API_TOKEN", prolific.token)
    batch = launch_market_batch("prolific")
    submission_id = prolific.start_submission(get_only_study(prolific)["id"], "p1")
    prolific.retry_after_seconds = 600
    prolific.inject_faults("get_study", "throttle")
    prolific.inject_faults("list_submissions", "throttle")
    polling.poll_study(batch.study)
    run_jobs(max_runs=2)

    assert not prolific.violations
    sync_job = Job.objects.get(state="waiting", kind="sync_market")
    assert sync_job.due_at > timezone.now() + timedelta(seconds=590)
    assert BrowserTab(prolific.build_study_url(submission_id)).complete_hits().code


def test_a_draft_is_found_beyond_the_first_page_of_studies(prolific):
    launch_market_batch("prolific")
    first_study = get_only_study(prolific)
    for _ in range(20):
        prolific.add_study(first_study)
    prolific.inject_faults("create_study", "drop after")

    launch_market_batch("prolific")

    assert len(prolific.studies) == 22
