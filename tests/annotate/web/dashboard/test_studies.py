"""The study list and overview, and the actions on a batch."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from annotate.models.assignments import Assignment
from annotate.models.batches import BatchState
from annotate.models.studies import Role, Study
from annotate.services import items, studies
from annotate.services.assignments import claims
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle, quotes
from annotate.services.batches.progress import compute_progress
from protocols.items import Item
from protocols.loading import read_protocol_source
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    start_worker_session,
    submit_random_answers,
)

pytestmark = pytest.mark.django_db
VIEWER_URL_NAMES = (
    "study",
    "live",
    "comments",
    "log",
    "settings",
    "protocol",
    "preview",
    "preview_consent",
)
EDITOR_URL_NAMES = ("add_items", "consent", "launch", "terms")


@pytest.fixture
def owner_client():
    return sign_in_user("ada")


@pytest.fixture
def study(owner_client):
    return make_study(count=40, owner=owner_client.user)


def submit_comment(study, comment_text):
    session = start_worker_session(study)
    submit_random_answers(session, claims.claim_assignment(session), comment_text)


def test_progress_has_counts_median_time_wage_and_forecast(study):
    make_batch(study, redundancy=3, reward=50)
    assignment_ids = complete_hits(start_worker_session(study), 3)
    claims.claim_assignment(start_worker_session(study))
    start_time = timezone.now() - timedelta(minutes=30)
    for assignment_id, hit_seconds in zip(assignment_ids, (100, 200, 3000), strict=True):
        Assignment.objects.filter(pk=assignment_id).update(
            seconds=hit_seconds, claimed_at=start_time
        )

    progress = compute_progress(study)

    assert (
        progress.counted_submissions,
        progress.slot_count,
        progress.in_progress_count,
        progress.worker_count,
    ) == (3, 12, 1, 1)
    # 50 cents in 200 s is $9 an hour. Three HITs took 30 minutes, so nine more take 90.
    assert (progress.median_seconds, progress.hourly_wage) == (200, 900)
    assert (progress.expected_finish - timezone.now()).total_seconds() == pytest.approx(
        5400, rel=0.05
    )


def test_a_batch_that_closed_early_is_incomplete_and_has_no_forecast(study):
    batch = make_batch(study)
    complete_hits(start_worker_session(study), 3)
    close_batch(batch, "ada")
    progress = compute_progress(study)
    assert (progress.completed_fraction, progress.expected_finish, progress.hourly_wage) == (
        0.25,
        None,
        None,
    )


def test_pause_resume_and_close_update_the_state_and_the_audit_log(owner_client, study):
    make_batch(study)
    for action, expected_state in (("pause", "paused"), ("resume", "open"), ("close", "closed")):
        owner_client.post(build_url("change_batch", study, 1), {"action": action})
        assert study.batches.get().state == expected_state
    assert "<strong>ada</strong> paused batch 1" in owner_client.get(build_url("log", study)).text
    response = owner_client.post(
        build_url("change_batch", study, 1), {"action": "pause"}, follow=True
    )
    assert "Batch 1 is closed." in response.text


def test_reopening_a_batch_is_checked_against_the_budget(owner_client, study):
    close_batch(make_batch(study, reward=100), "ada")
    studies.update_study(study, "ada", budget=500)
    owner_client.post(build_url("change_batch", study, 1), {"action": "resume"})
    assert study.batches.get().state == BatchState.CLOSED


def test_an_extension_requires_confirmation_and_is_idempotent(owner_client, study):
    make_batch(study, reward=100)
    url, form_data = build_url("extend_batch", study, 1), {"extra": 2, "slot_count": 12}
    assert "$8.00" in owner_client.get(url, {"extra": 2}).text
    assert "confirm the total" in owner_client.post(url, form_data).text
    for _ in range(2):
        owner_client.post(url, form_data | {"confirmed_total": 800})
    assert study.batches.get().slot_count == 20


def test_a_concurrently_resubmitted_extension_is_applied_once(owner_client, study, monkeypatch):
    batch, authorize_spending = make_batch(study), quotes.authorize_spending

    def extend_concurrently(*args):
        monkeypatch.setattr(quotes, "authorize_spending", authorize_spending)
        lifecycle.extend_batch(batch, 1, "ada")

    monkeypatch.setattr(quotes, "authorize_spending", extend_concurrently)
    owner_client.post(build_url("extend_batch", study, 1), {"extra": 1, "slot_count": 12})
    assert study.batches.get().slot_count == 16


def test_polling_reloads_the_page_when_a_batch_closes_and_then_stops(owner_client, study):
    batch = make_batch(study)
    complete_hits(start_worker_session(study), 1)
    assert (
        "1 of 12 submissions" in owner_client.get(build_url("live", study), {"states": "open"}).text
    )
    close_batch(batch, "ada")
    assert owner_client.get(build_url("live", study), {"states": "open"})["HX-Refresh"] == "true"
    assert "hx-get" not in owner_client.get(build_url("study", study)).text


def test_a_viewer_has_read_only_access_without_the_worker_link(study):
    make_batch(study, sample=20)
    start_worker_session(study)
    viewer_client = sign_in_user("vi", study, Role.VIEWER)
    for url_name in VIEWER_URL_NAMES:
        response = viewer_client.get(build_url(url_name, study))
        assert response.status_code == 200
        assert study.open_links.get().token not in response.text
    forbidden_urls = [
        build_url(url_name, study)
        for url_name in ("settings", "protocol", "member", "clone", "archive")
    ]
    forbidden_urls += [
        build_url(url_name, study, 1) for url_name in ("change_batch", "extend_batch", "retry_job")
    ]
    forbidden_urls += [
        build_url(url_name, study) for url_name in (*EDITOR_URL_NAMES, "check_protocol")
    ]
    assert {viewer_client.post(url).status_code for url in forbidden_urls} == {403}


def test_a_non_member_gets_404(study):
    for client in (sign_in_user("bo"), sign_in_user("root", is_superuser=True)):
        assert {
            client.get(build_url(url_name, study)).status_code
            for url_name in VIEWER_URL_NAMES + EDITOR_URL_NAMES
        } == {404}
        assert study.name not in client.get(build_url("studies")).text


def test_a_simulated_study_is_labelled_on_every_page(owner_client, study):
    Study.objects.update(simulated=True)
    page_urls = [
        build_url(url_name, study)
        for url_name in VIEWER_URL_NAMES + EDITOR_URL_NAMES
        if url_name != "live"
    ]
    for url in (*page_urls, build_url("studies")):
        assert "simulated" in owner_client.get(url).text.lower(), url


def test_user_text_is_escaped(owner_client):
    markup = '"><u>x</u></textarea>'
    protocol_source = read_protocol_source("genericity-argument").replace(
        "What does", markup.replace('"', '\\"')
    )
    study = make_study(
        protocol_source, 10, owner_client.user, markup, contact=markup, consent=markup
    )
    make_batch(study)
    target_ranges = ((0, 5, "argument"),)
    item_fields = dict.fromkeys(("lemma", "tag", "split", "function"), markup)
    items.add_items(study, [Item(markup, markup, markup, target_ranges, **item_fields)])
    items.add_items(study, [Item("plain", "plain", "Plain text.", target_ranges)])
    submit_comment(study, markup)

    for url in (
        build_url("studies"),
        *(build_url(url_name, study) for url_name in VIEWER_URL_NAMES + EDITOR_URL_NAMES),
    ):
        response = owner_client.get(url, {"containing": markup})
        assert response.status_code == 200
        assert "<u>" not in response.text, url
    assert "&lt;u&gt;" in owner_client.get(build_url("comments", study)).text


def test_queries_do_not_grow_with_the_study(owner_client, study):
    def count_queries():
        query_counts = []
        for url in (
            build_url("studies"),
            *(build_url(url_name, study) for url_name in VIEWER_URL_NAMES + EDITOR_URL_NAMES),
        ):
            with CaptureQueriesContext(connection) as captured_queries:
                assert owner_client.get(url).status_code == 200
            query_counts.append(len(captured_queries))
        return query_counts

    def add_study_activity(member_index):
        make_batch(study, sample=10, reward=10)
        make_batch(make_study(owner=owner_client.user))
        submit_comment(study, "Hard.")
        sign_in_user(f"member{member_index}", study, Role.VIEWER)

    add_study_activity(0)
    initial_query_counts = count_queries()
    add_study_activity(1)
    add_study_activity(2)
    assert count_queries() == initial_query_counts
    assert max(initial_query_counts) <= 20
