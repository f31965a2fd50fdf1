"""Screening and access lists for workers from a marketplace."""

import pytest

from annotate.models.assignments import Assignment
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches.lifecycle import pause_batch
from annotate.services.workers import access_lists, screening
from protocols.errors import InputError
from tests.support.markets import (
    BrowserTab,
    launch_market_batch,
    list_posting_ids,
    poll_batch,
    start_prolific_study,
)
from tests.support.quality import build_trial_form, create_control_items
from tests.support.studies import make_study

pytestmark = pytest.mark.django_db
NO_WORK_MESSAGE = "no more sentences"


@pytest.fixture
def study():
    study = make_study(count=3)
    create_control_items(study, "test", 1)
    return study


def test_an_mturk_worker_takes_the_test_once_inside_the_frame(mturk, study):
    first_hit_id, second_hit_id = list_posting_ids(launch_market_batch("mturk", study))
    assignment_id = mturk.accept_hit(first_hit_id, "A1")
    tab = BrowserTab(mturk.build_task_url(first_hit_id, assignment_id, "A1")).give_consent()
    assert "mturk.com" in tab.response["Content-Security-Policy"]
    assert {type(header_name) for header_name in tab.response.headers} == {str}

    tab.submit_form(build_trial_form(1, correct_count=3)).submit_form({}).complete_hits()

    assert tab.form.hidden["assignmentId"] == assignment_id
    assert (
        "step="
        not in BrowserTab(
            mturk.build_task_url(second_hit_id, mturk.accept_hit(second_hit_id, "A1"), "A1")
        ).path
    )


def test_failing_twice_on_prolific_returns_the_screened_out_code(prolific, study):
    batch = launch_market_batch("prolific", study)
    _, tab = start_prolific_study(prolific, batch, "p1")

    tab.give_consent().submit_form(build_trial_form(1, correct_count=0)).submit_form(
        {}
    ).submit_form(build_trial_form(1, correct_count=0))

    assert tab.code == batch.recruitment.screened_out_code
    assert not Assignment.objects.exists()


@pytest.mark.parametrize(
    ("stop_batch", "expected_message"), [(close_batch, NO_WORK_MESSAGE), (pause_batch, "paused")]
)
def test_an_mturk_newcomer_to_a_stopped_batch_is_told_before_screening(
    mturk, study, stop_batch, expected_message
):
    batch = launch_market_batch("mturk", study)
    task_urls = [
        mturk.build_task_url(hit_id, mturk.accept_hit(hit_id, worker_id), worker_id)
        for hit_id, worker_id in zip(list_posting_ids(batch), ("A1", "A2"), strict=True)
    ]
    assert BrowserTab(task_urls[0]).give_consent().form.radios
    stop_batch(batch, "tester")

    for tab in map(BrowserTab, task_urls):
        assert expected_message in tab.text
        assert "return" in tab.text
        assert not tab.form.found


@pytest.mark.parametrize("stop_batch", [close_batch, pause_batch])
def test_a_prolific_newcomer_to_a_stopped_batch_gets_work(prolific, study, stop_batch):
    batch = launch_market_batch("prolific", study)
    _, tab = start_prolific_study(prolific, batch, "p1")
    stop_batch(batch, "tester")

    tab.open_url(tab.path).give_consent().submit_form(build_trial_form(1, correct_count=3))

    assert tab.submit_form({}).complete_hits().code == batch.recruitment.completed_code
    assert Assignment.objects.exclude(status="open").exists()


def test_a_timed_out_prolific_newcomer_to_a_closed_batch_is_told_before_consent(prolific, study):
    batch = launch_market_batch("prolific", study)
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    prolific.set_status(submission_id, "TIMED-OUT")
    poll_batch(batch)
    close_batch(batch, "tester")

    assert NO_WORK_MESSAGE in tab.open_url(tab.path).text
    assert not tab.form.found
    assert not tab.code


def test_a_block_applies_to_the_same_id_from_another_ip_address(mturk):
    batch = launch_market_batch("mturk")
    first_hit_id, second_hit_id = list_posting_ids(batch)
    BrowserTab(
        mturk.build_task_url(first_hit_id, mturk.accept_hit(first_hit_id, "A1"), "A1")
    ).give_consent()
    access_lists.block_worker(batch.study.workers.get(), "tester")

    tab = BrowserTab(
        mturk.build_task_url(second_hit_id, mturk.accept_hit(second_hit_id, "A1"), "A1"), "10.0.0.7"
    ).give_consent()

    assert not tab.form.radios
    assert set(batch.study.workers.values_list("status", flat=True)) == {"blocked"}


def test_a_waiver_waits_for_prolific_to_report_the_screen_out(prolific, study):
    batch = launch_market_batch("prolific", study)
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    failing_form = build_trial_form(1, correct_count=0)
    tab.give_consent().submit_form(failing_form).submit_form({}).submit_form(failing_form)

    with pytest.raises(InputError, match="once Prolific reports their screen-out"):
        screening.waive_screening(study.workers.get(), "ada")

    assert study.workers.get().status == "screened_out"
    prolific.set_status(submission_id, "SCREENED OUT")
    poll_batch(batch)
    screening.waive_screening(study.workers.get(), "ada")
    assert study.workers.get().status == "active"
    assert not tab.open_url(tab.path).form.found


@pytest.mark.parametrize("has_passed_test", [False, True])
def test_a_session_with_the_screened_out_code_gets_no_work_after_an_unblock(
    prolific, study, has_passed_test
):
    batch = launch_market_batch("prolific", study)
    _, tab = start_prolific_study(prolific, batch, "p1")
    session_path = tab.path
    tab.give_consent()
    if has_passed_test:
        tab.submit_form(build_trial_form(1, correct_count=3)).submit_form({})
    access_lists.block_worker(study.workers.get(), "ada")
    assert tab.open_url(session_path).code == batch.recruitment.screened_out_code

    access_lists.unblock_worker(study.workers.get(), "ada")

    assert tab.open_url(session_path).code == batch.recruitment.screened_out_code
    assert "did not pass" not in tab.text
    assert not Assignment.objects.filter(holds_slot=True).exists()
