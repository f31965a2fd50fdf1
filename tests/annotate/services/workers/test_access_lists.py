"""Allow and block lists, and the worker statuses derived from them."""

import pytest

from annotate.models.assignments import Assignment
from annotate.models.batches import Hit
from annotate.models.quality import Assessment, ListEntry
from annotate.models.studies import Role
from annotate.services.assignments import claims
from annotate.services.payments.budget import compute_spending
from annotate.services.workers import access_lists, enrollment, screening
from protocols.errors import InputError
from tests.support.dashboard import sign_in_user
from tests.support.quality import create_background_question, create_named_session, get_worker
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    start_worker_session,
    submit_random_answers,
)

pytestmark = pytest.mark.django_db
PROLIFIC_ID, OTHER_PROLIFIC_ID = "5f" + "a" * 22, "60" + "b" * 22


def get_status(session):
    return get_worker(session).status


@pytest.fixture
def study():
    study = make_study(count=30)
    make_batch(study, reward=50)
    return study


@pytest.mark.parametrize(
    ("market", "ids_text", "expected_ids"),
    [
        (
            "prolific",
            f'\ufeff"{PROLIFIC_ID.upper()}",\r\n\r\n {OTHER_PROLIFIC_ID}@email.prolific.com;',
            [PROLIFIC_ID, OTHER_PROLIFIC_ID],
        ),
        ("mturk", "a1bc2\tA3DE4\n", ["A1BC2", "A3DE4"]),
        ("link", " Reader,  first \n\nمی\u200cخوان\n", ["Reader, first", "می\u200cخوان"]),
    ],
)
def test_parse_ids_accepts_common_separators_and_normalizes(market, ids_text, expected_ids):
    assert access_lists.parse_ids(ids_text, market) == expected_ids


@pytest.mark.parametrize(
    ("market", "ids_text", "expected_message"),
    [
        ("prolific", f"{PROLIFIC_ID}\nA1BC2", "line 2: 'a1bc2' is not a Prolific id"),
        ("mturk", "WorkerId\nA1BC2", "line 1: 'WORKERID' is not an MTurk worker id"),
        ("link", "a\0b", "is not a name"),
        ("link", " \n", "at least one ID or name"),
    ],
)
def test_parse_ids_rejects_an_invalid_id_with_its_line(market, ids_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        access_lists.parse_ids(ids_text, market)


def test_an_allow_list_restricts_only_its_marketplace(study):
    assert access_lists.add_ids_from_text(study, "allow", "link", "Éva\néva", "tester") == 1

    assert get_status(create_named_session(study, "ÉVA")) == "active"
    assert get_status(create_named_session(study, "other")) == "screened_out"
    assert get_status(start_worker_session(study)) == "screened_out"
    assert get_status(create_named_session(study, PROLIFIC_ID, "prolific")) == "active"


def test_an_allow_list_applies_to_active_workers_until_it_is_cleared(study):
    allowed_session, unlisted_session = (
        create_named_session(study, "kept"),
        create_named_session(study, "dropped"),
    )

    access_lists.add_ids_from_text(study, "allow", "link", "kept", "tester")
    assert claims.claim_assignment(allowed_session)
    assert claims.claim_assignment(unlisted_session) is None

    with pytest.raises(InputError, match="would allow everyone"):
        access_lists.remove_entries(study, "allow", "link", "kept", "tester")
    access_lists.remove_entries(study, "allow", "link", None, "tester")
    assert claims.claim_assignment(unlisted_session)


def test_the_block_list_overrides_the_allow_list(study):
    for list_kind in ("allow", "block"):
        access_lists.add_ids_from_text(study, list_kind, "prolific", PROLIFIC_ID, "tester")

    session = create_named_session(study, PROLIFIC_ID, "prolific")
    assert get_status(session) == "blocked"

    access_lists.remove_entries(study, "block", "prolific", PROLIFIC_ID, "tester")
    assert get_status(session) == "active"


def test_blocking_releases_the_claim_and_keeps_the_pay(study):
    session = create_named_session(study, "hasty")
    complete_hits(session, 1)
    claim_id, owed_cents = claims.claim_assignment(session), compute_spending(study).owed

    access_lists.block_worker(get_worker(session), "tester")

    assert Hit.objects.get(assignments=claim_id).free_slots == 3
    assert claims.claim_assignment(session) is None
    assert compute_spending(study).owed == owed_cents == 50
    submit_random_answers(session, claim_id)
    assert Assignment.objects.get(pk=claim_id).status == "surplus"
    assert compute_spending(study).owed == 100


def test_unblocking_skips_neither_consent_nor_screening(study):
    active_session = create_named_session(study, "active")
    create_background_question(study)
    sessions = [
        active_session,
        create_named_session(study, "new", consent=False),
        start_worker_session(study),
    ]

    for session in sessions:
        access_lists.block_worker(get_worker(session), "tester")
    enrollment.record_consent(get_worker(sessions[1]), "I agree.")
    assert {get_status(session) for session in sessions} == {"blocked"}
    assert access_lists.list_external_ids(study.pk, "block", "link") == ["active", "new"]
    for session in sessions:
        access_lists.unblock_worker(get_worker(session), "tester")

    assert [get_status(session) for session in sessions] == ["active", "new", "screening"]
    assert not ListEntry.objects.exists()


def test_clearing_a_list_keeps_the_block_of_a_worker_without_an_id(study):
    session = start_worker_session(study)
    access_lists.block_worker(get_worker(session), "tester")

    access_lists.add_ids_from_text(study, "block", "link", "other", "tester")
    access_lists.remove_entries(study, "block", "link", None, "tester")

    assert get_status(session) == "blocked"


def test_the_audit_log_contains_no_external_id(study):
    access_lists.add_ids_from_text(study, "allow", "prolific", PROLIFIC_ID, "tester")
    worker = get_worker(create_named_session(study, PROLIFIC_ID, "prolific"))
    access_lists.block_worker(worker, "tester")
    access_lists.unblock_worker(worker, "tester")

    audit_log = "\n".join(study.events.values_list("action", flat=True))
    assert "unblocked w0001" in audit_log
    assert PROLIFIC_ID not in audit_log


def test_only_an_owner_can_copy_workers_from_a_study(study):
    statistics_by_worker_name = {
        "third": (0.2, 0),
        "best": (0.6, 0),
        "flagged": (0.9, 1),
        "second": (0.4, 0),
    }
    for worker_name, (agreement, flag_count) in (
        statistics_by_worker_name | {"blocked": (0.8, 0)}
    ).items():
        worker = get_worker(create_named_session(study, worker_name))
        assessment_counts = {
            "hits": 1,
            "gold_answers": 0,
            "shared_item_count": 30,
            "flag_count": flag_count,
        }
        Assessment.objects.create(
            worker=worker, agreement=agreement, computed_at=study.created_at, **assessment_counts
        )
    study.workers.update(submitted_count=1)
    access_lists.block_worker(worker, "tester")
    owner, editor = (
        sign_in_user("o", study, Role.OWNER).user,
        sign_in_user("e", study, Role.EDITOR).user,
    )
    main_study = make_study(name="Main")

    with pytest.raises(InputError, match="that you own"):
        access_lists.add_workers_from_study(main_study, "allow", editor, study, "best")
    access_lists.add_workers_from_study(main_study, "allow", owner, study, "best", max_count=2)
    access_lists.add_workers_from_study(main_study, "block", owner, study, "blocked")

    assert access_lists.list_external_ids(main_study.pk, "allow", "link") == ["best", "second"]
    assert access_lists.list_external_ids(main_study.pk, "block", "link") == ["blocked"]


def test_erasing_the_only_allowed_worker_keeps_the_study_restricted(study):
    access_lists.add_ids_from_text(study, "allow", "link", "only", "tester")

    screening.delete_quality_records(get_worker(create_named_session(study, "only")))

    assert "only" not in str(list(ListEntry.objects.values()))
    assert get_status(start_worker_session(study)) == "screened_out"
