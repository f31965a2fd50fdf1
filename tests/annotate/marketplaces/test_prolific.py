import logging
from dataclasses import replace

import pytest

from annotate.marketplaces import get_account
from annotate.marketplaces.prolific.client import ProlificClient
from annotate.marketplaces.values import (
    Bonus,
    CompletionCodes,
    ListedSubmission,
    Listing,
    ListingSpec,
    MarketplaceError,
    PaidBonus,
    SubmissionStatus,
    Visibility,
    parse_requirement,
)
from protocols.errors import InputError
from tests.fakes.prolific import FakeProlific, build_error_reply
from tests.fakes.server import ReplyError

LISTING_SPEC = ListingSpec(
    "Read sentences", "Short questions.", 150, 600, 60, codes=CompletionCodes("DONE", "NO", "OUT")
)
LISTING = Listing("key-1", "https://lab.example/p/1", 300)


@pytest.fixture
def client(prolific):
    return get_account("prolific").get_client()


@pytest.fixture
def posting_id(client):
    posting_id = client.create_posting(LISTING_SPEC, LISTING)
    client.set_visibility(LISTING_SPEC, posting_id, Visibility.OPEN)
    return posting_id


@pytest.fixture
def submission_id(prolific, posting_id):
    return prolific.complete_submission(prolific.start_submission(posting_id, "p1"), "DONE")


def test_a_draft_is_found_by_its_key_after_a_lost_response(client, prolific):
    prolific.inject_faults("create_study", "drop after")
    with pytest.raises(MarketplaceError) as exception_info:
        client.create_posting(LISTING_SPEC, LISTING)

    assert exception_info.value.unknown
    assert client.find_postings({"key-1"}) == {"key-1": next(iter(prolific.studies))}


def test_set_visibility_is_idempotent(client, prolific, posting_id):
    study_statuses = []
    for visibility in ["paused", "paused", "open", "open", "stopped", "stopped"]:
        client.set_visibility(LISTING_SPEC, posting_id, Visibility(visibility))
        study_statuses.append(prolific.studies[posting_id]["status"])

    assert study_statuses == ["PAUSED"] * 2 + ["ACTIVE"] * 2 + ["AWAITING REVIEW"] * 2


def test_nothing_is_published_in_another_currency(client, prolific):
    spec = replace(LISTING_SPEC, currency="GBP")
    posting_id = client.create_posting(spec, LISTING)

    with pytest.raises(MarketplaceError, match="pays in USD"):
        client.set_visibility(spec, posting_id, Visibility.OPEN)
    assert prolific.studies[posting_id]["status"] == "UNPUBLISHED"


@pytest.mark.parametrize("submission_count", [0, 20, 21, 100, 250])
def test_every_page_of_submissions_is_read(client, prolific, posting_id, submission_count):
    submission_ids = [
        prolific.start_submission(posting_id, f"p{index}") for index in range(submission_count)
    ]

    assert [submission.id for submission in client.list_submissions(posting_id)] == submission_ids


def test_the_list_and_detail_endpoints_return_the_same_submission(
    client, posting_id, submission_id
):
    expected_submission = ListedSubmission(
        submission_id, posting_id, "p1", SubmissionStatus.SUBMITTED
    )

    assert (
        client.list_submissions(posting_id)
        == [expected_submission]
        == [client.fetch_submission(submission_id)]
    )
    assert client.fetch_submission("made-up") is None


def test_a_rejection_can_be_reversed_and_the_reward_is_paid_once(client, prolific, submission_id):
    client.reject_submission(submission_id, "x" * 100)
    client.approve_submission(submission_id)
    client.approve_submission(submission_id)

    assert prolific.total_cents == 150 + client.fetch_fee(LISTING_SPEC, 300) == 200


def test_a_transition_that_prolific_ignores_is_an_error(client, submission_id):
    client.approve_submission(submission_id)

    with pytest.raises(MarketplaceError, match="left the submission as APPROVED"):
        client.reject_submission(submission_id, "x" * 100)


def test_a_bonus_of_30_cents_is_not_paid_as_30_dollars(client, prolific, posting_id, submission_id):
    bonus_order = client.prepare_bonus(Bonus("ref", posting_id, submission_id, "p1", 30, "Thanks"))
    assert (bonus_order.fee, prolific.total_cents) == (10, 0)

    client.send_bonus(bonus_order)
    assert client.list_bonuses(submission_id) == [PaidBonus(30, None)]


@pytest.mark.parametrize(
    ("fault", "is_outcome_unknown"),
    [("throttle", False), ("error after", True), ("drop after", True)],
)
def test_a_failed_bonus_is_never_sent_again(
    client, prolific, posting_id, submission_id, fault, is_outcome_unknown
):
    bonus_order = client.prepare_bonus(Bonus("ref", posting_id, submission_id, "p1", 30, "Thanks"))
    prolific.inject_faults("pay_bonuses", fault)

    with pytest.raises(MarketplaceError) as exception_info:
        client.send_bonus(bonus_order)

    assert (exception_info.value.unknown, prolific.calls["pay_bonuses"]) == (is_outcome_unknown, 1)


def test_requirements_become_filters_by_the_names_of_their_choices(client, prolific):
    requirements = tuple(map(parse_requirement, ["country=united states", "approval_rate=95.."]))

    posting_id = client.create_posting(replace(LISTING_SPEC, requirements=requirements), LISTING)

    assert prolific.studies[posting_id]["filters"] == [
        {"filter_id": "current-country-of-residence", "selected_values": ["1"]},
        {"filter_id": "approval_rate", "selected_range": {"lower": 95, "upper": 100}},
    ]


@pytest.mark.parametrize(
    ("requirement", "expected_message"),
    [("language=Englsh", "for example, English"), ("aproval_rate=9..", "example, approval_rate")],
)
def test_a_misspelled_requirement_is_rejected_with_a_suggestion(
    client, requirement, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        client.validate_listing(
            replace(LISTING_SPEC, requirements=(parse_requirement(requirement),))
        )


def test_the_token_is_redacted_from_errors_and_logs(prolific, caplog):
    caplog.set_level(logging.DEBUG)

    with pytest.raises(MarketplaceError, match="hidden") as exception_info:
        ProlificClient(prolific.url, "wrong-and-private", timeout=20).list_submissions("1")

    assert "private" not in str(exception_info.value) + caplog.text


def test_a_connection_error_is_retryable_and_has_a_known_outcome(prolific, data_directory):
    with FakeProlific(
        data_directory.parent / "reference" / "prolific-schemas.json"
    ) as stopped_server:
        client = ProlificClient(stopped_server.url, stopped_server.token, timeout=20)

    with pytest.raises(MarketplaceError) as exception_info:
        client.create_posting(LISTING_SPEC, LISTING)

    assert (exception_info.value.retryable, exception_info.value.unknown) == (True, False)


def test_the_fake_rejects_a_field_that_the_schema_lacks(client, prolific, posting_id):
    with pytest.raises(MarketplaceError, match="places"):
        client._request_json("PATCH", f"studies/{posting_id}/", json={"places": 400})

    assert prolific.violations.pop()


def test_pagination_stops_at_status_400_after_a_full_page(
    client, prolific, posting_id, monkeypatch
):
    submission_ids = [prolific.start_submission(posting_id, f"p{index}") for index in range(100)]
    list_submissions = prolific.list_submissions

    def list_first_page_only(resource_id, query):
        if query["page"] != "1":
            raise ReplyError(build_error_reply(400, "No such page."))
        return list_submissions(resource_id, query)

    monkeypatch.setattr(prolific, "list_submissions", list_first_page_only)

    assert [submission.id for submission in client.list_submissions(posting_id)] == submission_ids


def test_a_completed_study_is_restarted_after_a_capacity_increase(client, prolific, posting_id):
    prolific.studies[posting_id]["status"] = "COMPLETED"
    client.set_capacity(posting_id, 301)
    client.set_visibility(LISTING_SPEC, posting_id, Visibility.OPEN)

    assert prolific.studies[posting_id]["status"] == "ACTIVE"
