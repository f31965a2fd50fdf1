"""Tests of the messages on the worker's pages about stored submissions, test results and closed
studies.
"""

import random
from datetime import timedelta

import pytest
from django.db.models import F

from annotate.models.assignments import Assignment, Response
from annotate.models.workers import Worker
from annotate.services.assignments import claims
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches.lifecycle import pause_batch
from annotate.services.workers import access_lists, enrollment
from tests.support.markets import BrowserTab
from tests.support.quality import build_trial_form, create_control_items, create_named_session
from tests.support.studies import make_batch, make_study, start_worker_session

pytestmark = pytest.mark.django_db
SAVED_MESSAGE, NO_WORK_MESSAGE = "answers are saved", "no more sentences"


@pytest.fixture
def study():
    study = make_study(count=31)
    make_batch(study, redundancy=1, sample=30)
    return study


def open_session(study):
    return BrowserTab(f"/w/{start_worker_session(study).token}/")


def advance_claim_time(**duration):
    """Move the timestamps of all claims back by `timedelta(**duration)`, and expire claims."""
    offset = timedelta(**duration)
    Assignment.objects.update(
        claimed_at=F("claimed_at") - offset, expires_at=F("expires_at") - offset
    )
    claims.expire_claims()


@pytest.mark.parametrize("idle_hours", [0, 2])
def test_back_to_a_submitted_hit_links_to_the_unsubmitted_one(study, idle_hours):
    tab = open_session(study)
    submitted_path, unsubmitted_path = tab.path, tab.complete_hits(1).path
    advance_claim_time(hours=idle_hours)

    tab.open_url(submitted_path)

    assert SAVED_MESSAGE not in tab.text
    assert "Sets finished: <strong>1</strong>" in tab.text
    assert f'href="{unsubmitted_path}"' in tab.text
    assert SAVED_MESSAGE in tab.open_url(unsubmitted_path).complete_hits(1, then="stop").text
    assert Assignment.objects.filter(status="counted").count() == 2


def test_stopping_without_submitting_does_not_say_saved(study):
    tab = open_session(study).complete_hits(1)

    tab.submit_form({"then": "give-up"})

    assert SAVED_MESSAGE not in tab.text
    assert "has not been submitted" in tab.text


def test_a_blocked_worker_gets_no_link_to_unsubmitted_work(study):
    tab = open_session(study)
    hit_path = tab.path
    access_lists.block_worker(Worker.objects.get(), "tester")

    tab.submit_form({"then": "give-up"})

    assert "has not been submitted" in tab.text
    assert hit_path not in tab.text


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_paid_hit_past_its_deadline_is_linked_only_if_it_can_count(is_closed):
    batch = make_batch(make_study(), reward=50)
    tab = open_session(batch.study)
    hit_path = tab.path
    if is_closed:
        close_batch(batch, "tester")

    tab.submit_form({"then": "give-up"})

    assert (hit_path in tab.text) == (not is_closed)


@pytest.mark.parametrize("changed_field", ["1.kind.confidence", "comment"])
def test_a_changed_second_submission_is_reported_as_not_stored(study, changed_field):
    tab = open_session(study)
    hit_path = tab.path
    form_data = tab.form.build_post_data(random.Random(1)) | {"then": "stop", changed_field: "1"}
    tab.submit_form(form_data)
    stored_rows, tab.path = list(Response.objects.values()), hit_path

    tab.submit_form(form_data | {changed_field: "2"})

    assert tab.response.status_code == 409
    assert "changes were not stored" in tab.text
    assert list(Response.objects.values()) == stored_rows


def test_stopping_in_an_old_tab_keeps_the_current_claim(study):
    tab = open_session(study)
    old_tab = BrowserTab(tab.path)
    tab.complete_hits(1)

    old_tab.submit_form({"then": "give-up"})

    assert Assignment.objects.get(status="open").holds_slot


@pytest.mark.parametrize("resumes_by_hit_link", [False, True])
def test_work_time_includes_each_period_and_no_break(study, resumes_by_hit_link):
    tab = open_session(study)
    resume_path = tab.path if resumes_by_hit_link else tab.path.rsplit("/", 2)[0] + "/"
    for work_seconds in (100, 48):
        advance_claim_time(seconds=work_seconds)
        tab.submit_form({"then": "give-up"})
        advance_claim_time(hours=9)
        tab.open_url(resume_path)

    tab.complete_hits(1, then="stop")

    assert 148 < Assignment.objects.get().seconds < 178


def test_opening_an_expired_hit_claims_no_other_hit(study):
    tab = open_session(study)
    advance_claim_time(hours=2)
    open_session(study)

    assert tab.open_url(tab.path).form.radios
    assert list(Assignment.objects.order_by("pk").values_list("holds_slot", flat=True)) == [
        False,
        True,
    ]


def test_a_second_failed_test_shows_the_score_and_the_pay(study):
    create_control_items(study, "test", 1)
    tab = open_session(study).submit_form(build_trial_form(1, 0)).submit_form({})

    tab.submit_form(build_trial_form(1, correct_count=2))

    for expected_text in ("2 / 3", "70%", "no payment"):
        assert expected_text in tab.text


@pytest.mark.parametrize(
    ("stop_batch", "expected_message"), [(close_batch, NO_WORK_MESSAGE), (pause_batch, "paused")]
)
def test_a_study_without_an_open_batch_says_so_first(study, stop_batch, expected_message):
    create_control_items(study, "test", 1)
    tabs = [
        BrowserTab(f"/join/{enrollment.get_or_create_open_link(study).token}/"),
        BrowserTab(f"/w/{create_named_session(study, 'Invitee', consent=False).token}/"),
        open_session(study),
    ]
    stop_batch(study.batches.get(), "tester")

    for tab in tabs:
        assert expected_message in tab.open_url(tab.path).text
        assert not tab.form.found


def test_a_link_opened_before_the_first_launch_says_that_the_study_has_not_started():
    study = make_study(count=2)
    personal_path = f"/w/{create_named_session(study, 'Ada').token}/"
    open_path = f"/join/{enrollment.get_or_create_open_link(study).token}/"

    for path in (personal_path, open_path):
        page_text = BrowserTab(path).text
        assert "has not started" in page_text
        assert "Nothing more to do" not in page_text
    close_batch(make_batch(study), "tester")
    for path in (personal_path, open_path):
        assert NO_WORK_MESSAGE in BrowserTab(path).text
