"""Creating, updating and polling postings."""

import logging
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from annotate.models.batches import Batch
from annotate.models.jobs import Job
from annotate.models.postings import Posting
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle
from annotate.services.payments import ledger, polling
from annotate.services.workers import access_lists
from tests.fakes.prolific import build_error_reply
from tests.fakes.server import AFTER_EFFECT, BEFORE_EFFECT
from tests.support.markets import (
    BrowserTab,
    complete_prolific_study,
    launch_market_batch,
    list_posting_ids,
    run_due_polls,
)
from tests.support.studies import make_study, run_jobs

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("fault", [*BEFORE_EFFECT, *AFTER_EFFECT])
def test_each_hit_exists_once_after_a_fault_and_a_day(mturk, fault):
    mturk.inject_faults("CreateHITWithHITType", fault)
    batch = launch_market_batch("mturk", hits=3, publish=False)
    run_jobs(max_runs=1)
    mturk.advance_time(25)  # MTurk's idempotency token has expired.
    run_jobs()
    assert sorted(list_posting_ids(batch)) == sorted(mturk.hits)
    assert len(mturk.hits) == 3


@pytest.mark.parametrize("operation", ["create_study", "transition_study"])
@pytest.mark.parametrize("fault", ["drop", "error after"])
def test_the_prolific_study_exists_once_after_a_fault(prolific, operation, fault):
    prolific.inject_faults(operation, fault)
    launch_market_batch("prolific")
    assert [study["status"] for study in prolific.studies.values()] == ["ACTIVE"]


def test_a_long_publication_is_split_into_passes(mturk, monkeypatch):
    monkeypatch.setattr(polling, "MAX_PASS_SECONDS", 0)
    launch_market_batch("mturk", hits=4)
    assert len(mturk.hits) == Job.objects.count() == 4


def test_closing_stops_a_publication_and_expires_the_published_hits(mturk):
    batch = launch_market_batch("mturk", hits=5, publish=False)
    mturk.inject_faults("CreateHITWithHITType", *["drop after"] * 2, *["throttle"] * 3)
    run_jobs(max_runs=1)
    close_batch(batch, "tester")
    run_jobs()
    assert [mturk.is_open(hit_id) for hit_id in mturk.hits] == [False, False]


def test_a_batch_is_paused_resumed_and_closed_on_both_marketplaces(mturk, prolific):
    batches = [launch_market_batch("mturk"), launch_market_batch("prolific")]
    [study] = prolific.studies.values()
    for change_state, is_open, expected_status in [
        (lifecycle.pause_batch, False, "PAUSED"),
        (lifecycle.resume_batch, True, "ACTIVE"),
        (close_batch, False, "AWAITING REVIEW"),
    ]:
        mturk.inject_faults("UpdateExpirationForHIT", "error")
        for batch in batches:
            change_state(batch, "tester")
        run_jobs()
        assert [mturk.is_open(hit_id) for hit_id in mturk.hits] == [is_open] * 2
        assert study["status"] == expected_status


def test_requirements_and_lists_become_filters(prolific):
    study, blocked_participant_id = make_study(count=2), "a" * 24
    access_lists.add_ids_from_text(study, "block", "prolific", blocked_participant_id, "tester")
    batch = launch_market_batch(
        "prolific", study, requirements=("language=English",), seconds_per_hit=120
    )
    listing = prolific.studies[list_posting_ids(batch)[0]]
    assert listing["filters"] == [
        {"filter_id": "first-language", "selected_values": ["18"]},
        {"filter_id": "custom_blocklist", "selected_values": [blocked_participant_id]},
    ]
    assert (listing["reward"], listing["estimated_completion_time"]) == (100, 4)


def test_a_non_retryable_error_is_stored_and_retried_after_a_delay(mturk):
    batch = launch_market_batch("mturk", hits=8, publish=False)
    mturk.funds = 0
    run_jobs()
    polling.poll_markets()
    assert not Job.objects.filter(state="waiting").exists()
    assert batch.postings.filter(last_error__contains="insufficient funds").exists()

    mturk.funds = 1_000
    run_due_polls()
    assert len(mturk.hits) == 8
    assert not batch.postings.exclude(last_error="").exists()


def test_only_active_hits_are_polled_soon_and_a_settled_batch_never(mturk):
    batch = launch_market_batch("mturk", hits=3)
    hit_id = list_posting_ids(batch)[0]
    assignment_id = mturk.accept_hit(hit_id, "A1")
    BrowserTab(mturk.build_task_url(hit_id, assignment_id, "A1")).complete_hits()
    due_postings = Posting.objects.filter(poll_at__lte=timezone.now() + polling.SHORT_INTERVAL)
    assert [posting.external_id for posting in due_postings] == [hit_id]

    mturk.submit_assignment(assignment_id)
    mturk.approve_assignment({"AssignmentId": assignment_id})
    close_batch(batch, "tester")
    Batch.objects.update(closed_at=timezone.now() - timedelta(hours=2))
    run_due_polls()
    assert not Posting.objects.exclude(poll_at=None).exists()
    assert batch.study.payments.get().state == "confirmed"


def test_hits_are_looked_up_before_publication_after_a_restore(mturk):
    batch = launch_market_batch("mturk")
    batch.postings.update(external_id="", attempted_at=None, visibility="", listed_capacity=0)
    mturk.advance_time(25)
    ledger.mark_unfinished_unknown()
    run_due_polls()
    assert sorted(list_posting_ids(batch)) == sorted(mturk.hits)
    assert len(mturk.hits) == 2


def test_credentials_appear_in_no_table_log_or_page(
    mturk, prolific, monkeypatch, caplog, capsys, admin_client
):
    secrets_by_variable = {
        "AWS_ACCESS_KEY_ID": "AKIDNOTFORSHOW",
        "AWS_SECRET_ACCESS_KEY": "aws-secret-not-for-show",
        "AWS_SESSION_TOKEN": "session-not-for-show",
        "PROLIFIC_API_TOKEN": "token-not-for-show",
    }
    for variable_name, secret_value in secrets_by_variable.items():
        monkeypatch.setenv(variable_name, secret_value)
    mturk.key_id, prolific.token = (
        secrets_by_variable["AWS_ACCESS_KEY_ID"],
        secrets_by_variable["PROLIFIC_API_TOKEN"],
    )
    caplog.set_level(logging.DEBUG)
    study = make_study(count=4)
    launch_market_batch("mturk", study, sample=2), launch_market_batch("prolific", study)
    # Both fakes echo the credentials that they reject.
    mturk.key_id = prolific.token = "withdrawn"
    run_due_polls()

    page_html = admin_client.get(f"/studies/{study.key}/recruiting/").text
    call_command("dumpdata", "annotate")
    combined_output = page_html + caplog.text + "".join(capsys.readouterr())
    assert page_html.count("[hidden]") >= 2
    assert "annotate.posting" in combined_output
    assert not [
        secret_value
        for secret_value in secrets_by_variable.values()
        if secret_value in combined_output
    ]


def test_finished_work_is_reconciled_although_stopping_fails(prolific, monkeypatch):
    batch = launch_market_batch("prolific", redundancy=2)
    complete_prolific_study(prolific, batch, "p1")
    monkeypatch.setattr(prolific, "transition_study", lambda *_: build_error_reply(400, "Not now."))
    close_batch(batch, "tester")
    run_jobs()
    assert batch.study.payments.get().state == "owed"
    assert "Not now" in batch.postings.get().last_error


@pytest.mark.parametrize("market", ["mturk", "prolific"])
def test_the_poll_interval_grows_with_idle_time(request, market):
    request.getfixturevalue(market)
    postings, now = launch_market_batch(market, hits=1).postings, timezone.now()
    assert postings.get().poll_at < now + timedelta(seconds=30)
    postings.update(attempted_at=now - timedelta(days=1))
    run_due_polls()
    assert postings.get().poll_at > now + timedelta(minutes=4)


@pytest.mark.parametrize(
    ("market", "operation"), [("mturk", "GetAccountBalance"), ("prolific", "calculate_cost")]
)
def test_a_launch_retries_after_throttling(request, market, operation):
    request.getfixturevalue(market).inject_faults(operation, "throttle", "error", "throttle")
    assert all(list_posting_ids(launch_market_batch(market)))
