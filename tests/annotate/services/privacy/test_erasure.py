"""Erasing a worker, checked by searching every table of the database."""

import zlib

import pytest
from django.db import connection
from django.db.models import Count, F, Q
from django.test import Client

from annotate.marketplaces.values import SubmissionStatus
from annotate.models.assignments import Assignment, Response
from annotate.models.batches import Batch, Hit
from annotate.models.results import Chunk
from annotate.models.studies import Role
from annotate.models.workers import Worker
from annotate.services.assignments import claims
from annotate.services.payments import budget, ledger, payouts
from annotate.services.privacy.erasure import erase_worker, finish_erasures, is_awaiting_settlement
from annotate.services.workers import access_lists
from tests.support import markets
from tests.support.api import ApiClient
from tests.support.populated_study import (
    INVITEE_NAMES,
    IP_ADDRESS,
    PARTICIPANT_IDS,
    SESSION_IDS,
    create_populated_study,
    import_prolific_export,
    prepare_all_downloads,
)
from tests.support.results import disable_figures, read_export_rows
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = pytest.mark.django_db


@pytest.fixture
def populated_study(monkeypatch):
    disable_figures(monkeypatch)
    return create_populated_study("ada")


def find_tables_containing(*substrings):
    """Return the tables that contain any of `substrings`, ignoring case and compression."""
    matching_table_names = set()
    with connection.cursor() as cursor:
        for table_name in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table_name)}")
            cells = [cell for row in cursor.fetchall() for cell in row]
            if table_name == Chunk._meta.db_table:
                cells = [zlib.decompress(chunk.compressed) for chunk in Chunk.objects.all()]
            table_text = str(
                [bytes(cell) if isinstance(cell, memoryview) else cell for cell in cells]
            ).lower()
            if any(substring.lower() in table_text for substring in substrings):
                matching_table_names.add(table_name.removeprefix("annotate_"))
    return matching_table_names


def assert_counters_consistent():
    hits = Hit.objects.annotate(n=Count("assignments", filter=Q(assignments__holds_slot=True)))
    assert not hits.exclude(n=F("slot_count") - F("free_slots"))
    for batch in Batch.objects.all():
        assert batch.counted_submissions == batch.assignments.filter(status="counted").count()
        assert batch.slot_count == sum(batch.hits.values_list("slot_count", flat=True))
    submission_count = Count("assignments", filter=~Q(assignments__status="open"))
    assert not Worker.objects.annotate(n=submission_count).exclude(n=F("submitted_count"))


def mark_manual_payments_paid(study):
    owed_payments = study.payments.filter(manual=True, state="owed")
    ledger.mark_payments_paid(study, list(owed_payments.values_list("pk", flat=True)), "ada")


def test_erasure_deletes_all_data_of_an_invited_worker(populated_study):
    study, worker, invitee_name = (
        populated_study.study,
        populated_study.workers[2],
        INVITEE_NAMES[2],
    )
    access_lists.add_ids_from_text(study, "allow", "link", "\n".join(INVITEE_NAMES), "ada")
    prepare_all_downloads(study)
    mark_manual_payments_paid(study)
    substrings = (invitee_name, populated_study.session.token, "Careless")
    initial_table_names = find_tables_containing(*substrings)
    other_response_count = Response.objects.exclude(assignment__worker=worker).count()
    initial_spending = budget.compute_spending(study)

    assert ApiClient("ada", study).send("workers/w0003/erase/") == {"awaits_settlement": False}

    assert initial_table_names >= {
        "worker",
        "workersession",
        "assignment",
        "backgroundanswer",
        "listentry",
        "chunk",
    }
    assert not find_tables_containing(*substrings)
    assert find_tables_containing(worker.pseudonym) == {"auditevent"}
    assert Response.objects.count() == other_response_count
    assert Worker.objects.values_list("consent_text", "consented_at").get(pk=worker.pk) == (
        "",
        None,
    )
    relations = Worker._meta.related_objects
    remaining_relation_names = {
        relation.name
        for relation in relations
        if relation.related_model.objects.filter(**{relation.field.name: worker})
    }
    assert remaining_relation_names == {"sessions", "payments"}
    assert budget.compute_spending(study) == initial_spending
    assert Client().get(f"/w/{populated_study.session.token}/").status_code == 404
    assert_counters_consistent()
    run_jobs()
    assert {row["annotator"] for row in read_export_rows(study, "annotators")} == {
        other_worker.pseudonym for other_worker in populated_study.workers if other_worker != worker
    }
    assert study.analyses.count() == 1


def test_a_name_is_kept_only_until_its_payments_are_settled(populated_study):
    study, worker = populated_study.study, populated_study.workers[0]
    initial_spending = budget.compute_spending(study)

    erase_worker(worker, "ada")
    finish_erasures()

    assert is_awaiting_settlement(worker)
    assert find_tables_containing(INVITEE_NAMES[0]) == {"worker"}
    assert budget.compute_spending(study) == initial_spending
    _, pseudonym, invitee_name, amount_cents, *_ = next(payouts.list_payout_rows(study, 1))
    assert (pseudonym, invitee_name, str(amount_cents)) == ("w0001", INVITEE_NAMES[0], "3.00")
    mark_manual_payments_paid(study)
    finish_erasures()
    assert not find_tables_containing(INVITEE_NAMES[0])


def test_unbilled_rewards_are_still_owed_after_an_erasure():
    study = make_study(count=10)
    make_batch(study, 3, reward=100)
    for _ in range(2):
        complete_hits(start_worker_session(study))
    initial_spending = budget.compute_spending(study)

    erase_worker(study.workers.first(), "ada")

    assert [debt.owed_cents for debt in payouts.list_debts(study)] == [100, 100]
    assert budget.compute_spending(study) == initial_spending
    assert_counters_consistent()


def test_unpaid_slots_are_released_to_other_workers():
    study = make_study(count=30)
    batch = make_batch(study, 1)
    complete_hits(session := start_worker_session(study), 1)
    claims.claim_assignment(session)

    for _ in range(2):
        erase_worker(study.workers.get(), "ada")

    assert not Assignment.objects.exists()
    assert study.events.filter(action="erased w0001").count() == 1
    assert len(complete_hits(start_worker_session(study))) == batch.slot_count == 3
    assert_counters_consistent()


def test_a_later_prolific_export_does_not_restore_an_erased_worker(populated_study):
    study, worker = populated_study.study, populated_study.workers[3]
    substrings = (PARTICIPANT_IDS[0], SESSION_IDS[0])

    erase_worker(worker, "ada")
    assert not find_tables_containing("I am " + PARTICIPANT_IDS[0][::-1])
    assert is_awaiting_settlement(worker)
    import_prolific_export(populated_study, SubmissionStatus.APPROVED)
    finish_erasures()
    initial_spending = budget.compute_spending(study)
    import_prolific_export(populated_study, SubmissionStatus.APPROVED)

    assert not find_tables_containing(*substrings)
    assert list(worker.payments.values_list("state", "cents")) == [("confirmed", 100)]
    assert budget.compute_spending(study) == initial_spending
    assert_counters_consistent()


def test_an_mturk_worker_is_paid_then_erased_with_their_unconfirmed_duplicate(mturk):
    batch = markets.launch_market_batch("mturk", hits=2, redundancy=2)
    study, (first_hit_id, second_hit_id) = batch.study, markets.list_posting_ids(batch)
    assignment_id = markets.complete_mturk_hit(mturk, first_hit_id, "AWITHDRAWN")
    markets.BrowserTab(
        mturk.build_task_url(second_hit_id, "MADEUP", "AWITHDRAWN"), "198.51.100.4"
    ).complete_hits()
    assert study.workers.count() == 2
    mturk_api = ApiClient("ada", study, Role.OWNER)

    assert mturk_api.send("workers/w0001/erase/") == {"awaits_settlement": True}
    assert not Response.objects.exists()
    markets.poll_batch(batch)
    assert mturk_api.send("submissions/approve-finished/", 202) == {"changed": 1}
    markets.advance_time(days=1)
    markets.poll_batch(batch)
    finish_erasures()
    markets.poll_batch(batch)

    assert mturk.assignments[assignment_id]["AssignmentStatus"] == "Approved"
    assert not find_tables_containing("AWITHDRAWN", assignment_id, "MADEUP")
    assert markets.sum_confirmed_cents(study) == 60
    assert_counters_consistent()


def test_no_ip_address_is_stored(populated_study):
    client = Client(REMOTE_ADDR=IP_ADDRESS, headers={"X-Forwarded-For": "198.51.100.4"})
    client.post("/login/", {"username": "ada", "password": "wrong"})
    populated_study.study.batches.filter(market="link").update(open_link=True)
    markets.BrowserTab(f"/join/{populated_study.open_link.token}/", "2001:db8::77").give_consent()
    populated_study.owner.set_password("right")
    populated_study.owner.save()
    Client(REMOTE_ADDR="192.0.2.9").post("/login/", {"username": "ada", "password": "right"})

    assert find_tables_containing("/login/") == {"axes_accessattempt"}
    assert not find_tables_containing(
        IP_ADDRESS, "198.51.100.4", "2001:db8", "192.0.2.9", "127.0.0.1"
    )
    assert populated_study.study.workers.filter(sessions__address_hash__gt="").count() == 3
