"""Tests of HIT claims, slot accounting, and the rules that mark a submission as counted."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from annotate.models.assignments import Assignment, Response
from annotate.models.batches import Hit
from annotate.models.jobs import Job
from annotate.models.workers import Worker, WorkerSession
from annotate.services.assignments import claims, submissions
from annotate.services.assignments.claims import claim_assignment
from annotate.services.assignments.sessions import find_session_context
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle
from annotate.services.core.database import execute_sql
from annotate.services.workers import enrollment
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    make_top_up,
    start_worker_session,
    submit_random_answers,
)

pytestmark = pytest.mark.django_db
OPERATIONS = [*["claim"] * 3, *["submit"] * 3, "expire", "abandon", "unconfirm", "confirm"]


def expire_claim(assignment_id):
    Assignment.objects.filter(pk=assignment_id).update(expires_at=timezone.now())
    claims.expire_claims()


def get_status(assignment_id):
    return Assignment.objects.get(pk=assignment_id).status


def create_single_slot_batch():
    study = make_study(count=10)
    return study, make_batch(study, redundancy=1)


def test_a_batch_closes_when_every_item_has_its_redundancy():
    study = make_study(count=25)
    batch = make_batch(study, redundancy=3)

    hit_counts = [len(complete_hits(start_worker_session(study))) for _ in range(4)]

    batch.refresh_from_db()
    assert hit_counts == [3, 3, 3, 0]
    assert (batch.state, batch.counted_submissions) == ("closed", 9)
    assert set(Counter(Response.objects.values_list("item", "property")).values()) == {3}
    assert Job.objects.get(kind="analyze").arguments == {"batch": batch.pk}


def test_claiming_again_resumes_the_same_assignment():
    study = make_study()
    make_batch(study)
    session = start_worker_session(study)
    claim_id = claim_assignment(session)

    assert claim_assignment(session) == claim_id
    expire_claim(claim_id)
    assert claim_assignment(session) == claim_id
    assert Assignment.objects.get().holds_slot


def test_an_expired_slot_is_reassigned_and_the_late_submission_is_surplus():
    study = make_study(count=20)
    make_batch(study, redundancy=1)
    slow_session, other_session = start_worker_session(study), start_worker_session(study)
    late_assignment_id = claim_assignment(slow_session)
    expire_claim(late_assignment_id)
    other_assignment_id = claim_assignment(other_session)

    submit_random_answers(slow_session, late_assignment_id)
    submit_random_answers(other_session, other_assignment_id)

    assert Assignment.objects.values("hit").distinct().count() == 1
    assert (get_status(late_assignment_id), get_status(other_assignment_id)) == (
        "surplus",
        "counted",
    )
    assert Response.objects.filter(assignment=late_assignment_id).count() == 30


def test_a_claim_is_kept_until_it_expires():
    study, _ = create_single_slot_batch()
    claim_assignment(start_worker_session(study))

    claims.expire_claims()

    assert claim_assignment(start_worker_session(study)) is None


def test_a_late_submission_takes_a_free_slot():
    study, _ = create_single_slot_batch()
    session = start_worker_session(study)
    late_assignment_id = claim_assignment(session)
    expire_claim(late_assignment_id)

    submit_random_answers(session, late_assignment_id)

    assert get_status(late_assignment_id) == "counted"


def test_a_submission_after_closing_is_surplus():
    study, batch = create_single_slot_batch()
    session = start_worker_session(study)
    late_assignment_id = claim_assignment(session)
    close_batch(batch, "tester")

    submit_random_answers(session, late_assignment_id)

    assert get_status(late_assignment_id) == "surplus"


@pytest.mark.parametrize(
    ("worker_status", "expected_status"), [("active", "counted"), ("blocked", "surplus")]
)
def test_a_surplus_assignment_of_an_active_worker_takes_a_released_slot(
    worker_status, expected_status
):
    study, batch = create_single_slot_batch()
    session = start_worker_session(study)
    late_assignment_id = claim_assignment(session)
    close_batch(batch, "tester")
    submit_random_answers(session, late_assignment_id)
    Worker.objects.update(status=worker_status)
    submissions.count_surplus_assignments()
    assert get_status(late_assignment_id) == "surplus"

    lifecycle.resume_batch(batch, "tester")
    submissions.count_surplus_assignments()

    batch.refresh_from_db()
    assert get_status(late_assignment_id) == expected_status
    assert (batch.state == "closed") == (expected_status == "counted")


@pytest.mark.parametrize("reason", ["closed", "blocked"])
def test_confirmation_does_not_count_late_or_blocked_submissions(reason):
    study, batch = create_single_slot_batch()
    session = start_worker_session(study)
    WorkerSession.objects.update(confirmed=False)
    late_assignment_id = claim_assignment(session)
    expire_claim(late_assignment_id)
    if reason == "closed":
        close_batch(batch, "tester")
    else:
        Worker.objects.update(status="blocked")
    submit_random_answers(session, late_assignment_id)

    submissions.confirm_session(WorkerSession.objects.get())

    assert get_status(late_assignment_id) == "surplus"


def test_abandoning_releases_the_slot_immediately():
    study, _ = create_single_slot_batch()
    session = start_worker_session(study)
    claim_id = claim_assignment(session)

    claims.abandon_assignment(session, claim_id)

    assert claim_assignment(start_worker_session(study))


def test_a_paused_batch_accepts_submissions_but_no_new_claims():
    study = make_study()
    batch = make_batch(study)
    session = start_worker_session(study)
    claim_id = claim_assignment(session)
    lifecycle.pause_batch(batch, "tester")

    submit_random_answers(session, claim_id)

    assert (get_status(claim_id), claim_assignment(session), claims.has_paused_batch(session)) == (
        "counted",
        None,
        True,
    )
    lifecycle.resume_batch(batch, "tester")
    assert claim_assignment(session)


def test_an_extended_batch_serves_only_new_workers():
    study, batch = create_single_slot_batch()
    first_session = start_worker_session(study)
    complete_hits(first_session)

    lifecycle.extend_batch(batch, 2, "tester")

    assert [
        len(complete_hits(session))
        for session in (first_session, *(start_worker_session(study) for _ in range(3)))
    ] == [0, 1, 1, 0]


def test_hit_cap_limits_the_assignments_per_worker():
    study = make_study(count=50, hit_cap=2)
    make_batch(study)

    assert len(complete_hits(start_worker_session(study))) == 2


def test_open_link_workers_cannot_claim_from_an_invitation_only_batch():
    study = make_study()
    make_batch(study, reward=50, open_link=False)

    assert claim_assignment(start_worker_session(study)) is None


def test_a_top_up_never_serves_an_item_to_a_worker_twice():
    study = make_study(count=20)
    make_batch(study, redundancy=1)
    first_session, second_session = start_worker_session(study), start_worker_session(study)
    [first_assignment_id] = complete_hits(first_session, hits=1)
    complete_hits(second_session)
    served_items = study.items.filter(
        pk__in=Assignment.objects.get(pk=first_assignment_id).item_ids
    )

    make_top_up(study, [item.key for item in served_items])

    assert (len(complete_hits(first_session)), len(complete_hits(second_session))) == (0, 1)


def test_a_small_worker_pool_can_fill_a_top_up():
    study = make_study(count=120)
    make_batch(study, redundancy=2)
    sessions = [start_worker_session(study) for _ in range(6)]
    while sum(len(complete_hits(session, hits=1)) for session in sessions):
        pass

    item_keys = sorted(study.items.values_list("key", flat=True))
    top_up_batch = make_top_up(study, random.Random(0).sample(item_keys, 50))
    for session in sessions:
        complete_hits(session)

    top_up_batch.refresh_from_db()
    assert top_up_batch.counted_submissions == top_up_batch.slot_count == 10


def test_one_ip_address_cannot_hold_all_slots():
    study = make_study(count=100)
    make_batch(study, redundancy=1)
    shared_ip_claim_ids = [
        claim_assignment(start_worker_session(study, "shared-ip")) for _ in range(12)
    ]

    distinct_ip_claim_ids = [
        claim_assignment(start_worker_session(study, f"address {index}")) for index in range(8)
    ]

    assert sum(map(bool, shared_ip_claim_ids)) == 10
    assert all(distinct_ip_claim_ids)
    assert claim_assignment(start_worker_session(study, "shared-ip")) is None


def test_new_sessions_are_rate_limited_per_ip_address(monkeypatch):
    monkeypatch.setattr(enrollment, "MAX_NEW_SESSIONS", 40)
    study = make_study(count=10)
    make_batch(study, redundancy=40)

    assert all(claim_assignment(start_worker_session(study, "school")) for _ in range(40))
    with pytest.raises(enrollment.SessionRateLimitError):
        start_worker_session(study, "school")
    assert study.workers.count() == 40
    assert start_worker_session(study, "elsewhere")


def test_ip_hashes_expire():
    study = make_study()
    old_session, _ = start_worker_session(study, "old"), start_worker_session(study, "new")
    WorkerSession.objects.filter(pk=old_session.session_id).update(
        created_at=timezone.now() - timedelta(hours=25)
    )

    enrollment.clear_expired_ip_hashes()

    assert sorted(WorkerSession.objects.values_list("address_hash", flat=True)) == ["", "new"]


@pytest.mark.parametrize("seed", range(6))
def test_slot_counts_stay_consistent_under_random_operations(seed):
    rng = random.Random(seed)
    study = make_study(count=35)
    batch = make_batch(study, redundancy=2)
    sessions = [start_worker_session(study, f"address {index // 4}") for index in range(6)]
    session_claims = []

    def get_session_row(session):
        return WorkerSession.objects.get(pk=session.session_id)

    for _ in range(60):
        session = rng.choice(sessions)
        match rng.choice(OPERATIONS):
            case "claim" if assignment_id := claim_assignment(session):
                session_claims.append((session, assignment_id))
            case "submit" if session_claims:
                submit_random_answers(*rng.choice(session_claims))
            case "expire" if session_claims:
                expire_claim(rng.choice(session_claims)[1])
            case "abandon" if session_claims:
                claims.abandon_assignment(*rng.choice(session_claims))
            case "unconfirm":
                submissions.unconfirm_session(get_session_row(session))
            case "confirm":
                submissions.confirm_session(get_session_row(session))
        submissions.count_surplus_assignments()

        batch.refresh_from_db()
        counted_assignments = batch.assignments.filter(status="counted")
        assert (
            batch.counted_submissions
            == counted_assignments.count()
            == counted_assignments.filter(holds_slot=True).count()
        )
        for hit in Hit.objects.all():
            assert (
                hit.free_slots + hit.assignments.filter(holds_slot=True).count() == hit.slot_count
            )

    response_keys = Response.objects.values_list("assignment__worker", "item", "property")
    assert len(response_keys) == len(set(response_keys)) > 0
    assert sum(
        find_session_context(session.token).worker_submitted_count for session in sessions
    ) == (Assignment.objects.exclude(status="open").count())


def test_the_search_for_a_hit_uses_the_index_of_free_slots():
    make_batch(make_study())
    is_sqlite = connection.vendor == "sqlite"
    if not is_sqlite:
        execute_sql("SET LOCAL enable_seqscan = off")  # The table is too small to need an index.

    explain_command = "EXPLAIN QUERY PLAN" if is_sqlite else "EXPLAIN"
    query_plan = execute_sql(f"{explain_command} {claims._AVAILABLE_HITS_SQL}", 1, 0, 1, 1)

    assert "hits_with_free_slots" in str(query_plan)
