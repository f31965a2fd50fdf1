import logging
from dataclasses import replace

import pytest

from annotate.marketplaces import get_account
from annotate.marketplaces.mturk.client import MTurkClient
from annotate.marketplaces.values import (
    Bonus,
    Listing,
    ListingSpec,
    MarketplaceError,
    PaidBonus,
    SubmissionStatus,
    Visibility,
    parse_requirement,
)
from protocols.errors import InputError

LISTING_SPEC = ListingSpec("Read sentences", "Ten short questions.", 30, 120, 3600)
LISTING = Listing("key-1", "https://lab.example/m/1", 3)


@pytest.fixture
def client(mturk):
    return get_account("mturk").get_client()


@pytest.fixture
def bonus(client, mturk):
    hit_id = client.create_posting(LISTING_SPEC, LISTING)
    return Bonus(
        "ref-1",
        hit_id,
        mturk.submit_assignment(mturk.accept_hit(hit_id, "A1")),
        "A1",
        50,
        "Thank you",
    )


def test_create_posting_is_idempotent_after_a_lost_response(client, mturk):
    mturk.inject_faults("CreateHITWithHITType", "drop after")
    with pytest.raises(MarketplaceError):
        client.create_posting(LISTING_SPEC, LISTING)

    assert [client.create_posting(LISTING_SPEC, LISTING)] == list(mturk.hits)


def test_a_hit_is_found_by_its_key_beyond_the_first_page(client):
    hit_ids = [
        client.create_posting(LISTING_SPEC, replace(LISTING, key=f"key-{index}"))
        for index in range(101)
    ]

    assert client.find_postings({"key-100", "absent"}) == {"key-100": hit_ids[100]}


def test_all_101_assignments_are_read(client, mturk):
    hit_id = client.create_posting(LISTING_SPEC, replace(LISTING, capacity=101))
    assignment_ids = [
        mturk.submit_assignment(mturk.accept_hit(hit_id, f"A{index}")) for index in range(101)
    ]
    mturk.inject_faults("ListAssignmentsForHIT", "throttle", "drop")

    assert [submission.id for submission in client.list_submissions(hit_id)] == assignment_ids


@pytest.mark.parametrize(
    ("fault", "is_outcome_unknown", "paid_bonus_count"),
    [
        ("throttle", False, 0),
        ("error", True, 0),
        ("drop", True, 0),
        ("error after", True, 1),
        ("drop after", True, 1),
    ],
)
def test_a_failed_bonus_makes_one_call_and_reports_an_unknown_outcome(
    client, mturk, bonus, fault, is_outcome_unknown, paid_bonus_count
):
    mturk.inject_faults("SendBonus", fault)

    with pytest.raises(MarketplaceError) as exception_info:
        client.send_bonus(client.prepare_bonus(bonus))

    assert (exception_info.value.retryable, exception_info.value.unknown) == (
        True,
        is_outcome_unknown,
    )
    assert mturk.calls["SendBonus"] == 1
    assert client.list_bonuses(bonus.submission_id) == [PaidBonus(50, "ref-1")] * paid_bonus_count


def test_a_repeated_bonus_counts_as_paid(client, mturk, bonus):
    for _ in range(2):
        client.send_bonus(client.prepare_bonus(bonus))

    assert mturk.total_cents == 60


def test_insufficient_funds_are_not_retryable(client, mturk, bonus):
    mturk.funds = 59

    with pytest.raises(MarketplaceError, match="insufficient funds") as exception_info:
        client.send_bonus(client.prepare_bonus(bonus))

    assert not exception_info.value.retryable
    assert not exception_info.value.unknown
    assert client.fetch_balance() == (59, "USD")


def test_a_rejection_can_be_reversed_but_not_an_approval(client, bonus):
    client.reject_submission(bonus.submission_id, "Empty")
    client.reject_submission(bonus.submission_id, "Empty")
    client.approve_submission(bonus.submission_id)

    with pytest.raises(MarketplaceError):
        client.reject_submission(bonus.submission_id, "Empty")
    assert client.fetch_submission(bonus.submission_id).status == SubmissionStatus.APPROVED


def test_an_unsubmitted_assignment_is_not_listed(client, mturk, bonus):
    assert client.fetch_submission(mturk.accept_hit(bonus.posting_id, "A2")) is None


def test_set_capacity_is_idempotent(client, mturk, bonus):
    client.set_capacity(bonus.posting_id, 5)
    client.set_capacity(bonus.posting_id, 5)

    assert mturk.hits[bonus.posting_id]["MaxAssignments"] == 5


def test_a_paused_hit_expires_and_can_be_reopened(client, mturk, bonus):
    client.set_visibility(LISTING_SPEC, bonus.posting_id, Visibility.PAUSED)
    assert not mturk.is_open(bonus.posting_id)

    client.set_visibility(LISTING_SPEC, bonus.posting_id, Visibility.OPEN)
    assert mturk.is_open(bonus.posting_id)


def test_requirements_become_qualifications(client, mturk):
    requirements = tuple(map(parse_requirement, ["country=us, CA", "approval_rate=95.."]))

    hit_id = client.create_posting(replace(LISTING_SPEC, requirements=requirements), LISTING)

    assert mturk.hits[hit_id]["QualificationRequirements"] == [
        {
            "QualificationTypeId": "00000000000000000071",
            "Comparator": "In",
            "LocaleValues": [{"Country": "US"}, {"Country": "CA"}],
        },
        {
            "QualificationTypeId": "000000000000000000L0",
            "Comparator": "GreaterThanOrEqualTo",
            "IntegerValues": [95],
        },
    ]


@pytest.mark.parametrize(
    ("spec_changes", "expected_message"),
    [
        ({"title": "Smile 😀"}, "title contains '😀'"),
        ({"description": "x" * 2001}, "description has 2001 characters"),
        ({"requirements": (parse_requirement("country=Canada"),)}, "two-letter code"),
        ({"requirements": (parse_requirement("approval_rate=95"),)}, "takes a range"),
        ({"requirements": (parse_requirement("age=18.."),)}, "no requirement 'age'"),
    ],
)
def test_validate_listing_names_the_invalid_field(client, spec_changes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        client.validate_listing(replace(LISTING_SPEC, **spec_changes))


def test_the_entry_url_is_encoded_for_the_question_xml(client, mturk):
    hit_id = client.create_posting(
        LISTING_SPEC, replace(LISTING, url="https://lab.example/😀?a=1&b=2")
    )

    assert mturk.build_task_url(hit_id).startswith("https://lab.example/%F0%9F%98%80?a=1&b=2&")


@pytest.mark.parametrize(
    ("reward", "capacity", "requirements", "expected_fee"),
    [(30, 9, [], 6), (30, 10, [], 12), (1, 3, [], 1), (13, 3, [], 3), (10, 3, ["masters"], 3)],
)
def test_fees_follow_amazons_price_list(client, reward, capacity, requirements, expected_fee):
    spec = replace(
        LISTING_SPEC, reward=reward, requirements=tuple(map(parse_requirement, requirements))
    )

    assert client.fetch_fee(spec, capacity) == expected_fee


def test_credentials_are_redacted_from_errors_and_logs(mturk, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key-id-private")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-private")

    with pytest.raises(MarketplaceError, match="hidden") as exception_info:
        MTurkClient(mturk.url, timeout=20).fetch_balance()

    assert "private" not in str(exception_info.value) + caplog.text
