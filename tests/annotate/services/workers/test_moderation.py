"""Computing flags, and excluding workers from the analysis."""

import pytest

from annotate.models.assignments import Assignment
from annotate.models.quality import Assessment, Flag
from annotate.services.assignments import claims, submissions
from annotate.services.assignments.submissions import close_batch
from annotate.services.payments.budget import compute_spending
from annotate.services.privacy.erasure import erase_worker
from annotate.services.results import analyses, storage
from annotate.services.workers import control_items, moderation
from protocols.answers import read_answers
from protocols.errors import InputError
from tests.support.quality import build_trial_form, create_control_items, get_worker
from tests.support.results import disable_figures
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = pytest.mark.django_db


def submit_incorrect_answers(session):
    while assignment_id := claims.claim_assignment(session):
        item_count = len(submissions.find_claim(session, assignment_id).item_ids)
        answers = read_answers(session.protocol, build_trial_form(item_count, 0), item_count)
        submissions.submit_assignment(session, assignment_id, answers)


def compute_first_worker_flags(study):
    job = moderation.enqueue_flag_job(study.pk)
    run_jobs()
    job.refresh_from_db()
    assert job.state == "done", job.message
    return {flag.kind: flag for flag in Flag.objects.filter(worker__number=1)}


@pytest.fixture
def study():
    """A study with an open batch, in which worker 1 gave every item the same incorrect answers."""
    study = make_study(count=44)
    create_control_items(study, "gold", 4)
    make_batch(study, redundancy=4, reward=50)
    submit_incorrect_answers(start_worker_session(study))
    for _ in range(2):
        complete_hits(start_worker_session(study))
    Assignment.objects.update(seconds=220)
    return study


def test_flags_are_stored_with_evidence_and_do_not_change_the_status(study):
    Assignment.objects.filter(worker__number=1).update(seconds=11)

    flags_by_kind = compute_first_worker_flags(study)

    assert set(flags_by_kind) == {"speed", "unvarying", "gold"}
    assert flags_by_kind["gold"].evidence.startswith("Got 0 of 12 gold answers right")
    assert flags_by_kind["unvarying"].numbers["same"] == 40
    worker = moderation.list_workers(study, "gold", "gold")[0]
    assert (worker.number, worker.seconds, worker.gold, worker.flag_count) == (1, 1, 0, 3)
    assert (worker.status, worker.excluded) == ("active", False)


def test_the_flag_job_is_idempotent_and_its_status_counts_new_hits(study):
    summary = moderation.summarize_workers(study)
    assert (summary["computed_at"], summary["new_hit_count"]) == (None, 12)
    compute_first_worker_flags(study)
    initial_flags = list(Flag.objects.values_list("worker", "evidence"))
    compute_first_worker_flags(study)

    complete_hits(start_worker_session(study), 1)

    assert list(Flag.objects.values_list("worker", "evidence")) == initial_flags
    assert moderation.summarize_workers(study)["new_hit_count"] == 1


def test_correcting_or_retiring_gold_recomputes_the_flags(study):
    compute_first_worker_flags(study)
    corrected_item, *retired_items = control_items.list_control_items(study, "gold")

    control_items.save_control_item(corrected_item, "gold", {"kind": ["true"]}, "", "tester")
    for item in retired_items:
        control_items.remove_control_item(item, "tester")
    run_jobs()

    assert Assessment.objects.values_list("gold", "gold_answers").get(worker__number=1) == (1, 1)
    assert Flag.objects.get(worker__number=1).numbers["items"] == 40


def test_unconfirmed_assignments_and_erased_workers_are_not_assessed(study):
    Assignment.objects.filter(worker__number=1).update(status="unconfirmed")
    study.workers.filter(number=2).update(status="erased")

    assert not compute_first_worker_flags(study)
    assert not Assessment.objects.filter(worker__number=2).exists()


def test_a_study_without_submissions_has_no_flags():
    study = make_study()
    start_worker_session(study)

    assert not compute_first_worker_flags(study)


def test_exclusion_and_inclusion_recompute_the_results_and_keep_the_pay(study, monkeypatch):
    disable_figures(monkeypatch)

    def count_annotators():
        run_jobs()
        return storage.read_table_rows(analyses.get_latest_analysis(study), "agreement")[0][
            "annotators"
        ]

    close_batch(study.batches.get(), "tester")
    worker, owed_cents = study.workers.get(number=1), compute_spending(study).owed
    assert count_annotators() == 3
    assert worker.flags.exists()

    moderation.exclude_worker(worker, " One pattern\nthroughout ", "ada")
    moderation.exclude_worker(worker, "A second click", "ada")
    assert count_annotators() == 2
    assert compute_spending(study).owed == owed_cents == 600
    moderation.include_worker(worker, "ada")
    assert count_annotators() == 3

    assert list(study.events.filter(action__contains="w0001").values_list("actor", "action")) == [
        ("ada", "included w0001 in the analysis"),
        ("ada", "excluded w0001 from the analysis: One pattern throughout"),
    ]


def test_exclusion_requires_a_reason():
    worker = get_worker(start_worker_session(make_study()))

    with pytest.raises(InputError, match="give a reason"):
        moderation.exclude_worker(worker, " \0", "ada")


def test_erasure_redacts_exclusion_reasons_in_the_current_and_the_released_wording():
    worker = get_worker(start_worker_session(make_study()))
    worker.study.events.create(actor="ada", action="left w0001 out of the analysis: Old reason")
    moderation.exclude_worker(worker, "New reason", "ada")

    erase_worker(worker, "tester")

    assert set(worker.study.events.filter(actor="ada").values_list("action", flat=True)) == {
        "left w0001 out of the analysis",
        "excluded w0001 from the analysis",
    }
