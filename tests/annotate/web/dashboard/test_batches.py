"""Tests of the batch status that pages display, and that an extension matches its confirmed
quote.
"""

import threading
import time

import pytest
from click.testing import CliRunner

from annotate import marketplaces
from annotate.cli import batches as batch_commands
from annotate.cli import cli
from annotate.marketplaces.values import ListedSubmission, SubmissionStatus
from annotate.models.studies import Role
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle
from annotate.services.payments.export_files import reconcile_export
from annotate.services.payments.publication import build_entry_url
from annotate.services.workers import enrollment
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.forms import HtmlForm
from tests.support.markets import BrowserTab, launch_market_batch
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("without_analysis")]


@pytest.fixture
def owner_client():
    return sign_in_user("ada")


@pytest.fixture
def study(owner_client):
    return make_study(count=40, owner=owner_client.user)


def assert_status(client, study, expected_status, expected_label):
    """Assert that batch 1 of `study` has `expected_status` and `expected_label` on the overview, in
    the study list and in the API, as requested by `client`.
    """
    for url in (build_url("study", study), build_url("studies")):
        assert f">{expected_label}</span>" in client.get(url).text, url
    assert ApiClient("ada", study).get("batches/1/")["status"] == expected_status


def test_a_batch_that_closed_early_has_one_total_on_every_page(owner_client, study):
    batch = make_batch(study, redundancy=4)
    complete_hits(start_worker_session(study), 3)
    close_batch(batch, "ada")

    overview_html = owner_client.get(build_url("study", study)).text

    assert "19%<small>3 of 16 submissions" in overview_html
    assert "3 of 16 submissions" in owner_client.get(build_url("studies")).text
    assert ApiClient("ada", study).get("progress/")["total_seats"] == 16


def test_a_batch_is_open_only_once_it_is_published(owner_client, study, prolific):
    launch_market_batch("prolific", study, publish=False, sample=2)
    assert_status(owner_client, study, "publishing", "Publishing")
    study.batches.get().postings.update(last_error="Prolific: insufficient funds")
    assert_status(owner_client, study, "unpublished", "Not published")
    run_jobs()
    assert_status(owner_client, study, "open", "Open")


def test_a_batch_is_closed_only_once_its_hits_are_stopped(owner_client, study, mturk, monkeypatch):
    monkeypatch.setattr(batch_commands, "open_site", lambda: None)
    launch_market_batch("mturk", study, sample=2)

    cli_result = CliRunner().invoke(cli, ["close", study.key])

    assert "still listed on MTurk" in cli_result.stderr
    assert_status(owner_client, study, "closing", "Closing")
    run_jobs()
    assert_status(owner_client, study, "closed", "Closed")


def test_without_a_token_no_page_offers_or_reports_an_api_call(owner_client, study):
    batch = launch_market_batch("prolific", study, sample=1, redundancy=2)
    assert_status(owner_client, study, "waiting", "No workers yet")
    BrowserTab(f"{build_entry_url(batch)}?PROLIFIC_PID=p1&SESSION_ID=s1").complete_hits()
    submitted_status = SubmissionStatus.SUBMITTED
    reconcile_export(batch, [ListedSubmission("s1", "", "p1", submitted_status)], "ada")
    assert_status(owner_client, study, "open", "Open")

    review_html = owner_client.get(build_url("review", study)).text
    poll_html = owner_client.post(build_url("check_markets", study), follow=True).text
    close_url = build_url("change_batch", study, 1)
    close_html = owner_client.post(close_url, {"action": "close"}, follow=True).text

    assert "w0001" in review_html
    assert 'value="approve"' not in review_html
    assert "Check the marketplace" not in review_html
    assert "is queued" not in poll_html
    assert "stop it on Prolific" in close_html


def test_a_marketplace_that_never_responds_fails_the_quote_at_the_timeout(
    owner_client, study, mturk, monkeypatch
):
    monkeypatch.setattr(marketplaces, "QUOTE_TIMEOUT_SECONDS", 1, raising=False)
    may_respond = threading.Event()
    mturk.after_effect = lambda operation: may_respond.wait(5)
    start_time = time.monotonic()

    response = owner_client.post(build_url("terms", study), {"market": "mturk", "reward": "1"})

    elapsed_seconds = time.monotonic() - start_time
    may_respond.set()
    assert "MTurk did not respond within 1 s" in response.text
    assert elapsed_seconds < 5


def test_an_editor_sees_the_names_that_they_entered_and_no_others(study):
    enrollment.invite_workers(study, ["student-1", "student-2"], "ada")
    editor_client = sign_in_user("ed", study, Role.EDITOR)

    editor_client.post(build_url("invite", study), {"names": "student-2\nstudent-3"})

    [invitation] = ApiClient("ed", study).send("invitations/", names=["student-3"])["invitations"]
    assert (invitation["worker"], invitation["name"]) == ("w0003", "student-3")
    for url_name in ("invites", "links_csv"):
        page_text = editor_client.get(build_url(url_name, study)).text
        assert [f"student-{index}" in page_text for index in (1, 2, 3)] == [False, True, True]


@pytest.mark.parametrize(("typed_count", "expected_slot_count"), [(0, 12), (5, 32)])
def test_an_extension_adds_the_number_that_was_typed(
    owner_client, study, typed_count, expected_slot_count
):
    make_batch(study)
    url = build_url("extend_batch", study, 1)

    def submit_form(response):
        form = HtmlForm(response.text[response.text.index("<main") :])
        return owner_client.post(url, {"extra": typed_count} | form.hidden)

    response = submit_form(owner_client.get(url))
    assert study.batches.get().slot_count == 12
    submit_form(response)
    assert study.batches.get().slot_count == expected_slot_count


def test_an_extension_keeps_the_time_estimate_and_the_pause(owner_client, study):
    batch = make_batch(study, seconds_per_hit=420)
    lifecycle.pause_batch(batch, "ada")

    page_html = owner_client.get(build_url("extend_batch", study, 1)).text
    lifecycle.extend_batch(batch, 1, "ada")

    assert "7 min<small>by your estimate" in page_html
    assert (batch.slot_count, study.batches.get().state) == (16, "paused")
