"""The MTurk requester API through boto3, with its limits, fees and request formats."""

import logging
import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from html import escape
from typing import Any
from urllib.parse import quote

lazy import boto3
lazy from botocore import config, exceptions

from annotate.marketplaces import values
from annotate.marketplaces.base import MarketplaceClient, redact_secrets, retry_with_backoff
from annotate.marketplaces.values import MarketplaceError, SubmissionStatus
from protocols.errors import InputError

# At DEBUG, botocore logs request headers, which hold the key id and the session token.
logging.getLogger("botocore").setLevel(logging.INFO)

LIVE_ENDPOINT = "https://mturk-requester.us-east-1.amazonaws.com"
SANDBOX_ENDPOINT = "https://mturk-requester-sandbox.us-east-1.amazonaws.com"
SECONDS_PER_DAY = 24 * 3600
LIFETIME_SECONDS = 30 * SECONDS_PER_DAY
AUTO_APPROVAL_SECONDS = 7 * SECONDS_PER_DAY
# From this many assignments, a HIT costs another 20%.
LARGE_HIT_CAPACITY = 10
QUALIFICATION_IDS = {
    "country": "00000000000000000071",
    "approval_rate": "000000000000000000L0",
    "approved": "00000000000000000040",
}
MASTERS_IDS = {
    LIVE_ENDPOINT: "2F1QJWKUDD8XADTFD2Q0G6UTO95ALH",
    SANDBOX_ENDPOINT: "2ARFPLSP75KLA8M8DH1HTEQVJT3SY6",
}
# A FrameHeight of 0 lets the frame fill the worker's window.
_QUESTION_TEMPLATE = (
    '<ExternalQuestion xmlns="http://mechanicalturk.amazonaws.com/AWSMechanicalTurkDataSchemas/'
    '2006-07-14/ExternalQuestion.xsd"><ExternalURL>{}</ExternalURL>'
    "<FrameHeight>0</FrameHeight></ExternalQuestion>"
)
_PAST_EXPIRATION = datetime(2015, 1, 1, tzinfo=UTC)
# ListBonusPayments omits the request token, so the bonus's reason ends with it.
_BONUS_KEY_PATTERN = re.compile(r"\(ref\. (\S+)\)$")


class MTurkClient(MarketplaceClient):
    """A client for `endpoint` that uses boto3's credential chain. `timeout` is in seconds."""

    def __init__(self, endpoint: str, timeout: float) -> None:
        self.endpoint = endpoint
        self._hit_type_ids: dict[values.ListingSpec, str] = {}
        # By default botocore retries a failed SendBonus, which hides that it may have been paid.
        boto_config = config.Config(
            retries={"total_max_attempts": 1}, connect_timeout=timeout, read_timeout=timeout
        )
        try:
            self._session = boto3.Session(region_name="us-east-1")
            self._client = self._session.client("mturk", endpoint_url=endpoint, config=boto_config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise MarketplaceError(f"MTurk is not configured: {error}") from None

    def fetch_balance(self, workspace_id: str = "") -> values.Balance:
        dollar_amount = self._call_with_retries("get_account_balance")["AvailableBalance"]
        return values.Balance(_parse_cents(dollar_amount), "USD")

    def validate_listing(self, spec: values.ListingSpec) -> None:
        _build_hit_type(spec, self.endpoint)

    def fetch_fee(self, spec: values.ListingSpec, capacity: int) -> int:
        masters_names = ("masters", *MASTERS_IDS.values())
        needs_masters = any(requirement.name in masters_names for requirement in spec.requirements)
        fee_per_mille = 200 + 200 * (capacity >= LARGE_HIT_CAPACITY) + 50 * needs_masters
        return max(1, values.compute_per_mille(spec.reward, fee_per_mille))

    def create_posting(self, spec: values.ListingSpec, listing: values.Listing) -> str:
        if spec not in self._hit_type_ids:
            # CreateHITType is idempotent: equal arguments return the same id.
            hit_type_fields = _build_hit_type(spec, self.endpoint)
            response = self._call_with_retries("create_hit_type", **hit_type_fields)
            self._hit_type_ids[spec] = response["HITTypeId"]
        try:
            response = self._call_api(
                "create_hit_with_hit_type",
                HITTypeId=self._hit_type_ids[spec],
                MaxAssignments=listing.capacity,
                LifetimeInSeconds=LIFETIME_SECONDS,
                Question=_QUESTION_TEMPLATE.format(escape(quote(listing.url, safe="%/:?=&[]@"))),
                RequesterAnnotation=listing.key,
                UniqueRequestToken=listing.key,
            )
        except MarketplaceError as error:
            if not error.code.lower().endswith("hitalreadyexists"):
                raise
            if id_match := re.search(r'"([A-Z0-9]+)"', str(error)):
                return id_match[1]
            raise MarketplaceError(str(error), retryable=True, unknown=True) from None
        return str(response["HIT"]["HITId"])

    def find_postings(self, listing_keys: Collection[str]) -> dict[str, str]:
        return {
            hit["RequesterAnnotation"]: hit["HITId"]
            for hit in self._iter_results("list_hits", "HITs")
            if hit.get("RequesterAnnotation") in listing_keys
        }

    def set_visibility(
        self, spec: values.ListingSpec, posting_id: str, visibility: values.Visibility
    ) -> None:
        future_expiration = datetime.now(UTC) + timedelta(seconds=LIFETIME_SECONDS)
        expiration = future_expiration if visibility == values.Visibility.OPEN else _PAST_EXPIRATION
        self._call_api("update_expiration_for_hit", HITId=posting_id, ExpireAt=expiration)

    def set_capacity(self, posting_id: str, capacity: int) -> None:
        hit = self._call_with_retries("get_hit", HITId=posting_id)["HIT"]
        if hit["MaxAssignments"] < capacity:
            self._call_api(
                "create_additional_assignments_for_hit",
                HITId=posting_id,
                NumberOfAdditionalAssignments=capacity - hit["MaxAssignments"],
                UniqueRequestToken=f"{posting_id}-{capacity}",
            )

    def list_submissions(self, posting_id: str) -> list[values.ListedSubmission]:
        api_rows = self._iter_results("list_assignments_for_hit", "Assignments", HITId=posting_id)
        return list(map(_parse_assignment, api_rows))

    def fetch_submission(self, submission_id: str) -> values.ListedSubmission | None:
        try:
            response = self._call_with_retries("get_assignment", AssignmentId=submission_id)
        except MarketplaceError as error:
            if error.code.endswith(("DoesNotExist", "InvalidAssignmentState")):
                return None
            raise
        return _parse_assignment(response["Assignment"])

    def approve_submission(self, submission_id: str) -> None:
        status = SubmissionStatus.APPROVED
        self._send_review(status, "approve_assignment", submission_id, OverrideRejection=True)

    def reject_submission(self, submission_id: str, reason: str) -> None:
        status = SubmissionStatus.REJECTED
        self._send_review(status, "reject_assignment", submission_id, RequesterFeedback=reason)

    def list_bonuses(self, submission_id: str) -> list[values.PaidBonus]:
        bonus_rows = self._iter_results(
            "list_bonus_payments", "BonusPayments", AssignmentId=submission_id
        )
        return list(map(_parse_bonus_payment, bonus_rows))

    def prepare_bonus(self, bonus: values.Bonus) -> values.BonusOrder:
        return values.BonusOrder(bonus, compute_bonus_fee(bonus.cents))

    def send_bonus(self, order: values.BonusOrder) -> None:
        bonus = order.bonus
        try:
            self._call_api(
                "send_bonus",
                WorkerId=bonus.worker_id,
                AssignmentId=bonus.submission_id,
                BonusAmount=values.format_amount(bonus.cents),
                Reason=f"{bonus.reason} (ref. {bonus.key})",
                UniqueRequestToken=bonus.key,
            )
        except MarketplaceError as error:
            # An idempotency error means that this key has been paid.
            if error.retryable or "idempotency" not in str(error).lower():
                raise

    def _send_review(
        self,
        end_status: SubmissionStatus,
        operation: str,
        submission_id: str,
        **parameters: Any,
    ) -> None:
        """Call `operation` on `submission_id` with the request `parameters`.

        A state error is ignored if the submission already has `end_status`.
        """
        try:
            self._call_api(operation, AssignmentId=submission_id, **parameters)
        except MarketplaceError as error:
            if not error.code.endswith("InvalidAssignmentState"):
                raise
            submission = self.fetch_submission(submission_id)
            if submission is None or submission.status != end_status:
                raise

    def _iter_results(self, operation: str, list_key: str, **parameters: Any) -> Iterator[Any]:
        """Yield the `list_key` entries of each page of `operation`, called with `parameters`."""
        while True:
            page = self._call_with_retries(operation, MaxResults=100, **parameters)
            yield from page.get(list_key, [])
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def _call_with_retries(self, operation: str, **parameters: Any) -> Any:
        return retry_with_backoff(partial(self._call_api, operation, **parameters))

    def _call_api(self, operation: str, **parameters: Any) -> Any:
        """Call `operation` once with `parameters`. Raises MarketplaceError for a botocore error."""
        try:
            return getattr(self._client, operation)(**parameters)
        except exceptions.ClientError as error:
            raise self._parse_error(error.response) from None
        except exceptions.NoCredentialsError:
            message = "MTurk needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment"
            raise MarketplaceError(message) from None
        except exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError:
            message = f"cannot reach MTurk at {self.endpoint}"
            raise MarketplaceError(message, retryable=True) from None
        except exceptions.ParamValidationError as error:
            raise MarketplaceError(f"invalid MTurk request: {error}") from None
        except exceptions.BotoCoreError as error:
            message = f"no response from MTurk ({type(error).__name__})"
            raise MarketplaceError(message, retryable=True, unknown=True) from None

    def _parse_error(self, response: dict[str, Any]) -> MarketplaceError:
        http_status, error = response["ResponseMetadata"]["HTTPStatusCode"], response["Error"]
        error_code = response.get("TurkErrorCode") or error.get("Code") or ""
        secrets = self._session.get_credentials().get_frozen_credentials()[:3]
        raw_message = error.get("Message") or f"{error_code} (HTTP {http_status})"
        message = f"MTurk: {redact_secrets(raw_message, secrets)}"
        is_server_error = http_status >= 500 or error.get("Code") == "ServiceFault"
        is_retryable = is_server_error or http_status == 429 or "Throttl" in error_code
        return MarketplaceError(
            message, retryable=is_retryable, unknown=is_server_error, code=error_code
        )


def compute_bonus_fee(bonus_cents: int) -> int:
    """Return MTurk's fee on a bonus of `bonus_cents`: 20%, and at least one cent."""
    return max(1, values.compute_per_mille(bonus_cents, 200))


def validate_text(field_name: str, text: str, max_length: int) -> str:
    """Return `text`, the value of `field_name`, after validating it against MTurk's limits.

    Raises InputError if `text` is blank, exceeds `max_length` characters or has an unsupported
    character. MTurk's own error names neither the field nor the character.
    """
    if not text.strip():
        raise InputError(f"MTurk needs a {field_name}")
    if len(text) > max_length:
        raise InputError(
            f"the {field_name} has {len(text)} characters; MTurk accepts at most {max_length}"
        )
    if match := re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\U00010000-\U0010ffff]", text):
        raise InputError(
            f"the {field_name} contains {match[0]!r} (U+{ord(match[0]):04X}), which MTurk rejects"
        )
    return text


def _build_hit_type(spec: values.ListingSpec, endpoint: str) -> dict[str, Any]:
    """Return the arguments of CreateHITType for `spec` on `endpoint`.

    Raises InputError if `spec` exceeds MTurk's limits.
    """
    qualifications = [
        {"QualificationTypeId": type_id, **comparison}
        for requirement in spec.requirements
        for type_id in [_get_qualification_id(requirement.name, endpoint)]
        for comparison in _build_comparisons(requirement)
    ]
    if len(qualifications) > 10:
        raise InputError("MTurk accepts at most 10 requirements")
    if not 30 <= spec.allowed_seconds <= 365 * SECONDS_PER_DAY:
        raise InputError("on MTurk the time allowed must be between 30 seconds and 365 days")
    return {
        "Title": validate_text("title", spec.title, 128),
        "Description": validate_text("description", spec.description, 2000),
        "Keywords": "language, sentences, meaning, annotation",
        "Reward": values.format_amount(spec.reward),
        "AssignmentDurationInSeconds": spec.allowed_seconds,
        "AutoApprovalDelayInSeconds": AUTO_APPROVAL_SECONDS,
        "QualificationRequirements": qualifications,
    }


def _get_qualification_id(alias_or_id: str, endpoint: str) -> str:
    masters_id = MASTERS_IDS.get(endpoint, MASTERS_IDS[SANDBOX_ENDPOINT])
    ids_by_name = QUALIFICATION_IDS | {"masters": masters_id}
    if alias_or_id not in ids_by_name and not re.fullmatch(r"[A-Z0-9]{20,64}", alias_or_id):
        raise InputError(
            f"MTurk has no requirement {alias_or_id!r}: use {', '.join(ids_by_name)} "
            "or the id of a qualification type"
        )
    return ids_by_name.get(alias_or_id, alias_or_id)


def _build_comparisons(requirement: values.Requirement) -> list[dict[str, Any]]:
    attribute, operands = requirement.name, requirement.values
    if attribute == "country":
        if not operands or not all(re.fullmatch("[A-Za-z]{2}", country) for country in operands):
            raise InputError("on MTurk a country is its two-letter code, as in country=US,CA")
        locales = [{"Country": country.upper()} for country in operands]
        return [{"Comparator": "In", "LocaleValues": locales}]
    if requirement.is_range:
        bounds = {"GreaterThanOrEqualTo": requirement.lower, "LessThanOrEqualTo": requirement.upper}
        return [
            {"Comparator": comparator, "IntegerValues": [bound]}
            for comparator, bound in bounds.items()
            if bound is not None
        ]
    if attribute in QUALIFICATION_IDS or not all(map(str.isdecimal, operands)):
        raise InputError(f"the requirement {attribute} takes a range, as in {attribute}=95..")
    if operands:
        return [{"Comparator": "In", "IntegerValues": list(map(int, operands))}]
    return [{"Comparator": "Exists"}]


def _parse_cents(dollar_amount: str) -> int:
    return int(Decimal(dollar_amount) * 100)


def _parse_assignment(row: dict[str, Any]) -> values.ListedSubmission:
    status = SubmissionStatus(row["AssignmentStatus"].lower())
    return values.ListedSubmission(row["AssignmentId"], row["HITId"], row["WorkerId"], status)


def _parse_bonus_payment(row: dict[str, Any]) -> values.PaidBonus:
    key_match = _BONUS_KEY_PATTERN.search(row.get("Reason", ""))
    return values.PaidBonus(_parse_cents(row["BonusAmount"]), key_match[1] if key_match else "")
