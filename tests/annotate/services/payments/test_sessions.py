"""Marketplace entry URLs and completion pages, with valid and forged worker and session ids."""

import pytest

from annotate.models.assignments import Assignment
from annotate.models.postings import Submission
from annotate.models.workers import Worker, WorkerSession
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle
from annotate.services.payments import review
from annotate.services.payments.publication import build_entry_url
from annotate.services.workers import access_lists, enrollment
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
    upload_export,
)
from tests.support.studies import make_study

pytestmark = pytest.mark.django_db
OTHER_IP = "10.0.0.9"


def list_counted_work():
    assignments = Assignment.objects.filter(status="counted").order_by("pk")
    return list(assignments.values_list("worker__external_id", "session__external_id"))


def count_free_slots(batch):
    return sum(batch.hits.values_list("free_slots", flat=True))


def test_a_preview_shows_the_hit_in_a_frame_and_stores_nothing(mturk):
    tab = BrowserTab(mturk.build_task_url(list_posting_ids(launch_market_batch("mturk"))[0]))
    assert "at number" in tab.text
    assert "Accept the HIT" in tab.text
    assert not tab.form.found
    assert not Worker.objects.exists()
    assert "X-Frame-Options" not in tab.response
    assert "frame-ancestors https://*.mturk.com" in tab.response["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("original_text", "replacement"),
    [
        ("localhost%3A", "localhost.example.org%3A"),
        ("turkSubmitTo=", "turkSubmitTo=javascript:1//"),
        ("hitId=3", "hitId=4"),
        ("workerId=A1", "workerId="),
        ("workerId=A1", "workerId=A%001"),
    ],
)
def test_a_malformed_mturk_entry_url_is_rejected(mturk, original_text, replacement):
    url = mturk.build_task_url(list_posting_ids(launch_market_batch("mturk"))[0], "X1", "A1")
    assert BrowserTab(url.replace(original_text, replacement)).response.status_code == 400
    assert not Worker.objects.exists()


@pytest.mark.parametrize("url_suffix", ["", "0/", f"{'9' * 30}/"])
def test_an_mturk_entry_url_without_a_valid_hit_id_is_not_found(mturk, url_suffix):
    url = build_entry_url(launch_market_batch("mturk")) + url_suffix
    assert BrowserTab(url).response.status_code == 404


def test_forged_mturk_ids_are_unpaid_and_their_slots_expire(mturk):
    batch = launch_market_batch("mturk")
    first_hit_id, second_hit_id = list_posting_ids(batch)
    BrowserTab(mturk.build_task_url(first_hit_id, "MADEUP", "ANOBODY")).complete_hits()
    assert (
        BrowserTab(mturk.build_task_url(second_hit_id, "MADEUP", "ANOBODY")).response.status_code
        == 400
    )
    BrowserTab(mturk.build_task_url(second_hit_id, "MADEUP2", "ANOBODY")).complete_hits()
    real_assignment_id = complete_mturk_hit(mturk, first_hit_id, "A1")
    poll_batch(batch)
    assert (list_counted_work(), count_free_slots(batch)) == ([("A1", real_assignment_id)], 0)

    advance_time(hours=2)
    run_due_polls()
    assert count_free_slots(batch) == 1
    assert [payment.worker.external_id for payment in batch.study.payments.all()] == ["A1"]


@pytest.mark.parametrize("is_known_worker", [False, True])
@pytest.mark.parametrize("impostor_first", [False, True])
@pytest.mark.parametrize("ip_address", [OTHER_IP, "127.0.0.1"])
def test_a_forged_worker_id_cannot_access_or_alter_the_owners_work(
    mturk, is_known_worker, impostor_first, ip_address
):
    batch = launch_market_batch("mturk")
    first_hit_id, hit_id = list_posting_ids(batch)
    expected_earlier_work = (
        [("A1", complete_mturk_hit(mturk, first_hit_id, "A1"))] if is_known_worker else []
    )
    poll_batch(batch)
    assignment_id = mturk.accept_hit(hit_id, "A1")
    real_url, forged_url = (
        mturk.build_task_url(hit_id, claimed_id, "A1") for claimed_id in (assignment_id, "MADEUP")
    )
    if impostor_first:
        impostor_tab, worker_tab = (
            BrowserTab(forged_url, ip_address).complete_hits(),
            BrowserTab(real_url).give_consent(),
        )
    else:
        worker_tab = BrowserTab(real_url).give_consent()
        impostor_tab = BrowserTab(forged_url, ip_address).complete_hits()
    assert worker_tab.form.radios
    assert (
        WorkerSession.objects.get(external_id=assignment_id).token
        not in impostor_tab.path + impostor_tab.text
    )
    assert assignment_id not in impostor_tab.text

    worker_tab.complete_hits(comment="mine")
    mturk.submit_assignment(assignment_id)
    poll_batch(batch)
    assert list_counted_work() == [*expected_earlier_work, ("A1", assignment_id)]
    verified_worker = Worker.objects.get(external_id="A1")
    assert (
        verified_worker.submitted_count
        == verified_worker.assignments.count()
        == len(expected_earlier_work) + 1
    )
    assert verified_worker.assignments.get(session__external_id=assignment_id).comment == "mine"
    assert verified_worker.submissions.count() == len(expected_earlier_work) + 1


def test_an_impostor_cannot_get_a_worker_screened_out_or_exhaust_their_hit_cap(mturk):
    batch = launch_market_batch("mturk", make_study(count=3, hit_cap=1))
    first_hit_id, second_hit_id, third_hit_id = list_posting_ids(batch)
    BrowserTab(mturk.build_task_url(first_hit_id, "MADEUP", "A1"), OTHER_IP).complete_hits()
    Worker.objects.update(status="screened_out")
    real_assignment_id = complete_mturk_hit(mturk, second_hit_id, "A1")
    poll_batch(batch)
    assert list_counted_work() == [("A1", real_assignment_id)]
    assert Worker.objects.get(external_id="A1").status == "active"

    capped_tab = BrowserTab(
        mturk.build_task_url(third_hit_id, mturk.accept_hit(third_hit_id, "A1"), "A1"), "10.0.0.7"
    )
    assert "return this HIT" in capped_tab.text


def test_a_worker_consents_once_for_many_hits(mturk):
    first_hit_id, second_hit_id = list_posting_ids(launch_market_batch("mturk"))
    complete_mturk_hit(mturk, first_hit_id, "A1")
    assert BrowserTab(
        mturk.build_task_url(second_hit_id, mturk.accept_hit(second_hit_id, "A1"), "A1")
    ).form.radios
    assert Worker.objects.count() == 1


@pytest.mark.parametrize("reason", ["declined", "screened_out", "blocked", "paused", "closed"])
def test_an_mturk_worker_without_work_is_asked_to_return_the_hit(mturk, reason):
    batch = launch_market_batch("mturk")
    hit_id = list_posting_ids(batch)[0]
    tab = BrowserTab(mturk.build_task_url(hit_id, mturk.accept_hit(hit_id, "A1"), "A1"))
    if reason == "declined":
        tab.submit_form({"decline": "yes"})
    elif reason in ("paused", "closed"):
        (lifecycle.pause_batch if reason == "paused" else close_batch)(batch, "tester")
        tab.give_consent()
    else:
        Worker.objects.update(status=reason)
        tab.open_url(tab.path)
    assert "return this HIT" in tab.text
    assert not tab.form.found
    assert "/w/" not in tab.text


@pytest.mark.parametrize("worker_status", ["screened_out", "blocked"])
def test_finished_work_gets_its_completion_page_regardless_of_worker_status(
    mturk, prolific, worker_status
):
    hit_id = list_posting_ids(launch_market_batch("mturk"))[0]
    mturk_tab = BrowserTab(
        mturk.build_task_url(hit_id, mturk.accept_hit(hit_id, "A1"), "A1")
    ).give_consent()
    batch = launch_market_batch("prolific")
    prolific_tab = start_prolific_study(prolific, batch, "p1")[1].give_consent()
    Worker.objects.update(status=worker_status)
    assert "assignmentId" in mturk_tab.complete_hits().form.hidden
    assert prolific_tab.complete_hits().code == batch.recruitment.completed_code


def test_prolific_ids_are_verified_on_entry_and_invalid_ones_store_nothing(prolific):
    batch, other_batch = launch_market_batch("prolific"), launch_market_batch("prolific")
    submission_id, other_batch_submission_id = (
        prolific.start_submission(*list_posting_ids(market_batch), "p1")
        for market_batch in (batch, other_batch)
    )
    url = prolific.build_study_url(submission_id)
    for invalid_url in [
        url.replace(submission_id, "f" * 24),
        url.replace(submission_id, other_batch_submission_id),
        url.replace("=p1", "=p2"),
        url.replace(*list_posting_ids(batch), "6abc"),
        url.partition("?")[0],
    ]:
        assert BrowserTab(invalid_url).response.status_code == 400
    assert not Worker.objects.exists()
    assert BrowserTab(url).response.status_code == 200


def test_workers_are_admitted_during_a_prolific_outage_and_verified_later(prolific):
    batch = launch_market_batch("prolific", redundancy=2)
    prolific.inject_faults("get_submission", *["error"] * 6)
    real_submission_id = complete_prolific_study(prolific, batch, "p1")
    BrowserTab(
        prolific.build_study_url(real_submission_id).replace(real_submission_id, "f" * 24), OTHER_IP
    ).complete_hits()
    advance_time(minutes=2)
    run_due_polls()
    assert (list_counted_work(), count_free_slots(batch)) == ([("p1", real_submission_id)] * 2, 2)


def test_each_session_outcome_has_its_prolific_completion_code(prolific):
    batch = launch_market_batch("prolific", redundancy=4)
    recruitment = batch.recruitment
    access_lists.add_ids_from_text(batch.study, "block", "prolific", "b" * 24, "tester")
    declined_tab, blocked_tab, screened_out_tab, stopping_tab = (
        start_prolific_study(prolific, batch, participant_id)[1]
        for participant_id in ("p1", "b" * 24, "p3", "p4")
    )
    assert declined_tab.submit_form({"decline": "yes"}).code == recruitment.no_consent_code
    assert blocked_tab.give_consent().code == recruitment.screened_out_code
    Worker.objects.filter(external_id="p3").update(status="screened_out")
    assert screened_out_tab.open_url(screened_out_tab.path).code == recruitment.screened_out_code

    session_path = stopping_tab.path
    stopping_tab.complete_hits(hits=1)
    assert not stopping_tab.open_url(f"{session_path}stopped/").code
    assert not stopping_tab.submit_form({"then": "give-up"}).code
    assert stopping_tab.complete_hits().code == recruitment.completed_code


def test_new_sessions_are_rate_limited_by_ip_address(mturk, monkeypatch):
    monkeypatch.setattr(enrollment, "MAX_NEW_SESSIONS", 1)
    hit_id = list_posting_ids(launch_market_batch("mturk"))[0]
    status_codes = [
        BrowserTab(mturk.build_task_url(hit_id, f"X{index}", f"A{index}")).response.status_code
        for index in (1, 2)
    ]
    assert (status_codes, Worker.objects.count()) == ([200, 429], 1)


class TestProlificWithoutAToken:
    @pytest.fixture
    def batch(self):
        return launch_market_batch("prolific", redundancy=3)

    def enter_study(self, batch, participant_id, session_id, **tab_options):
        query = f"PROLIFIC_PID={participant_id}&STUDY_ID=x&SESSION_ID={session_id}"
        return BrowserTab(f"{build_entry_url(batch)}?{query}", **tab_options)

    def upload_export(self, batch, *csv_rows):
        header = "\ufeffSubmission id,Participant id,Status,Age"
        return upload_export(batch, "\r\n".join([header, *csv_rows]))

    def test_the_export_determines_counted_work_and_payments(self, batch):
        self.enter_study(batch, "p1", "madeup", address=OTHER_IP).complete_hits()
        assert (
            self.enter_study(batch, "p1", "s1").complete_hits().code
            == batch.recruitment.completed_code
        )
        self.enter_study(batch, "p2", "s2").complete_hits()
        assert not list_counted_work()

        self.upload_export(batch, "s1,p1,AWAITING REVIEW,30", "s2,p2,RETURNED,CONSENT_REVOKED")
        assert (list_counted_work(), count_free_slots(batch)) == ([("p1", "s1")] * 2, 4)
        assert batch.study.payments.get().state == "owed"
        with pytest.raises(InputError, match="review it on Prolific's site"):
            review.approve_submissions(batch.study, [Submission.objects.first().pk], "tester")

        self.upload_export(batch, "s1,p1,APPROVED,30")
        self.upload_export(batch, "s1,p1,AWAITING REVIEW,30")  # The older file again.
        assert batch.study.payments.values_list("state", "cents").get() == ("confirmed", 100)

    def test_an_export_of_another_study_changes_nothing(self, batch):
        self.enter_study(batch, "p1", "s1").complete_hits()
        job = self.upload_export(batch, "s9,p9,APPROVED,30")
        assert "another study" in job.message
        assert count_free_slots(batch) == 4
        assert not batch.study.payments.exists()

    def test_slots_are_released_without_an_export(self, batch):
        self.enter_study(batch, "p1", "s1").complete_hits()
        self.enter_study(batch, "p2", "s2").complete_hits(hits=1)
        for elapsed_hours, free_slot_count in [(1, 2), (2, 4), (7 * 24, 6)]:
            advance_time(hours=elapsed_hours)
            run_due_polls()
            assert count_free_slots(batch) == free_slot_count
        self.upload_export(batch, "s1,p1,APPROVED,30")
        assert len(list_counted_work()) == 2
