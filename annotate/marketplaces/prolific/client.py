"""The Prolific REST API through httpx, with its request formats."""

import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import quote

lazy import httpx

from annotate.marketplaces import values
from annotate.marketplaces.base import MarketplaceClient, redact_secrets, retry_with_backoff
from annotate.marketplaces.prolific import studies
from annotate.marketplaces.values import MarketplaceError, SubmissionStatus, Visibility
from protocols.errors import InputError

PAGE_SIZE = 100
MAX_RETRY_AFTER_SECONDS = 3600
STATUSES = {
    **dict.fromkeys(("RESERVED", "ACTIVE", "UNKNOWN"), SubmissionStatus.WORKING),
    "AWAITING REVIEW": SubmissionStatus.SUBMITTED,
    "APPROVED": SubmissionStatus.APPROVED,
    "PARTIALLY APPROVED": SubmissionStatus.APPROVED,
    "REJECTED": SubmissionStatus.REJECTED,
    "RETURNED": SubmissionStatus.RETURNED,
    "TIMED OUT": SubmissionStatus.TIMED_OUT,
    "SCREENED OUT": SubmissionStatus.SCREENED_OUT,
}
STUDY_VISIBILITIES = {
    **dict.fromkeys(("PUBLISHING", "ACTIVE"), Visibility.OPEN),
    "PAUSED": Visibility.PAUSED,
    **dict.fromkeys(("AWAITING REVIEW", "COMPLETED"), Visibility.STOPPED),
}
# The transition action by target visibility and current study status. Other pairs need none.
STUDY_TRANSITIONS = {
    Visibility.OPEN: {
        "UNPUBLISHED": "PUBLISH",
        **dict.fromkeys(("PAUSED", "AWAITING REVIEW", "COMPLETED"), "START"),
    },
    Visibility.PAUSED: {"ACTIVE": "PAUSE"},
    Visibility.STOPPED: {"ACTIVE": "STOP", "PAUSED": "STOP"},
}
_NOT_FOUND_CODES = ("400", "404")
# The `time.monotonic()` before which no client may send a request, by endpoint and token.
_retry_times: dict[tuple[str, str], float] = {}


class ProlificClient(MarketplaceClient):
    """A client for `endpoint` that authenticates with `token`. `timeout` is in seconds."""

    def __init__(self, endpoint: str, token: str, timeout: float) -> None:
        if not (token and token.isascii() and token.isprintable()):
            raise MarketplaceError("Prolific needs a valid PROLIFIC_API_TOKEN in the environment")
        self.endpoint, self._token = endpoint, token
        headers = {"Authorization": f"Token {token}"}
        self._http = httpx.Client(base_url=f"{endpoint}/api/v1/", headers=headers, timeout=timeout)

    def list_projects(self) -> list[values.Project]:
        return [
            values.Project(
                project["id"], workspace["id"], f"{workspace['title']}/{project['title']}"
            )
            for workspace in self._list_by_offset("workspaces/")
            for project in self._list_by_offset(f"workspaces/{workspace['id']}/projects/")
        ]

    def fetch_balance(self, workspace_id: str = "") -> values.Balance | None:
        if not workspace_id:
            return None
        balance = self._get_json(f"workspaces/{workspace_id}/balance/")
        return values.Balance(balance["available_balance"], balance["currency_code"])

    def validate_listing(self, spec: values.ListingSpec) -> None:
        if not spec.title.strip() or not spec.description.strip():
            raise InputError("Prolific needs a title and a description")
        self._build_filters(spec)

    def fetch_fee(self, spec: values.ListingSpec, capacity: int) -> int:
        body = {"reward": spec.reward, "total_available_places": capacity}
        cost = retry_with_backoff(partial(self._post_json, "study-cost-calculator/", **body))
        return math.ceil(round(float(cost["total_cost"]) / capacity, 6)) - spec.reward

    def create_posting(self, spec: values.ListingSpec, listing: values.Listing) -> str:
        body = studies.build_study_fields(spec, listing) | {"filters": self._build_filters(spec)}
        try:
            return str(self._post_json("studies/", **body)["id"])
        except MarketplaceError as error:
            if not (spec.screen_out and error.code in ("400", "403")):
                raise
        # Only some workspaces have screen-out payments, and no endpoint reports which.
        return self.create_posting(replace(spec, screen_out=None), listing)

    def find_postings(self, listing_keys: Collection[str]) -> dict[str, str]:
        ids_by_key: dict[str, str] = {}
        query: dict[str, str] = {}
        while True:
            page = self._get_json("studies/", **query)
            ids_by_key |= {
                study["internal_name"]: study["id"]
                for study in page["results"]
                if study.get("internal_name") in listing_keys
            }
            # Only the link's query is used, so that the token goes to no other host.
            next_url = (page.get("_links", {}).get("next") or {}).get("href") or ""
            previous_query, query = query, dict(httpx.URL(next_url).params)
            if query in ({}, previous_query) or not page["results"]:
                return ids_by_key

    def fetch_posting(self, posting_id: str) -> values.PostingState:
        study = self._get_json(f"studies/{posting_id}/")
        visibility = STUDY_VISIBILITIES.get(study["status"], Visibility.DRAFT)
        return values.PostingState(visibility, studies.parse_screen_out_terms(study))

    def set_visibility(
        self, spec: values.ListingSpec, posting_id: str, visibility: Visibility
    ) -> None:
        study_status = self._get_json(f"studies/{posting_id}/")["status"]
        if study_status == "PUBLISHING" and visibility != Visibility.OPEN:
            raise MarketplaceError("Prolific is still publishing the study", retryable=True)
        action = STUDY_TRANSITIONS[visibility].get(study_status)
        if action == "PUBLISH" and spec.currency:
            self._require_currency(posting_id, spec.currency)
        if action:
            self._post_json(f"studies/{posting_id}/transition/", action=action)

    def set_capacity(self, posting_id: str, capacity: int) -> None:
        path = f"studies/{posting_id}/"
        if self._get_json(path)["total_available_places"] < capacity:
            self._request_json("PATCH", path, json={"total_available_places": capacity})

    def list_submissions(self, posting_id: str) -> list[values.ListedSubmission]:
        submissions: dict[str, values.ListedSubmission] = {}
        query = {"study": posting_id, "page_size": PAGE_SIZE, "ordering": "started_at"}
        page_number = 0
        # Stop after a partial page, or a page with no new id.
        while len(submissions) >= page_number * PAGE_SIZE:
            page_number += 1
            try:
                page_rows = self._get_json("submissions/", page=page_number, **query)["results"]
            except MarketplaceError as error:
                if page_number == 1 or error.code not in _NOT_FOUND_CODES:
                    raise
                break
            for row in page_rows:
                submissions[row["id"]] = _parse_submission(row, posting_id, row["participant_id"])
        return list(submissions.values())

    def fetch_submission(self, submission_id: str) -> values.ListedSubmission | None:
        try:
            row = self._get_json(_build_submission_path(submission_id))
        except MarketplaceError as error:
            if error.code in _NOT_FOUND_CODES:
                return None
            raise
        return _parse_submission(row, row["study_id"], row["participant"])

    def approve_submission(self, submission_id: str) -> None:
        path = _build_submission_path(submission_id)
        if _parse_status(self._get_json(path)) == SubmissionStatus.REJECTED:
            self._post_json(f"{path}transition/", action="UNREJECT")
        self._send_review(SubmissionStatus.APPROVED, path, action="APPROVE")

    def reject_submission(self, submission_id: str, reason: str) -> None:
        body = {"action": "REJECT", "message": reason, "rejection_category": "OTHER"}
        self._send_review(SubmissionStatus.REJECTED, _build_submission_path(submission_id), **body)

    def request_return(self, submission_id: str, reason: str) -> None:
        path = _build_submission_path(submission_id)
        if not self._get_json(path).get("return_requested"):
            self._post_json(f"{path}request-return/", request_return_reasons=[reason])

    def list_bonuses(self, submission_id: str) -> list[values.PaidBonus]:
        amounts = self._get_json(_build_submission_path(submission_id)).get("bonus_payments") or []
        return [values.PaidBonus(round(cents), None) for cents in amounts]

    def prepare_bonus(self, bonus: values.Bonus) -> values.BonusOrder:
        # The request is in major currency units, and the response in cents.
        amount = values.format_amount(bonus.cents)
        body = {"study_id": bonus.posting_id, "csv_bonuses": f"{bonus.submission_id},{amount}"}
        order = self._post_json("submissions/bonus-payments/", **body)
        total_cents = round(order["total_amount"])
        if not bonus.cents <= total_cents <= 2 * bonus.cents + 1:
            raise MarketplaceError(
                f"Prolific would charge {values.format_amount(total_cents)} for a bonus of {amount}"
            )
        return values.BonusOrder(bonus, total_cents - bonus.cents, order["id"])

    def send_bonus(self, order: values.BonusOrder) -> None:
        self._send_request("POST", f"bulk-bonus-payments/{order.order_id}/pay/")

    def send_message(self, posting_id: str, worker_id: str, text: str) -> None:
        body = {"recipient_id": worker_id, "body": text, "study_id": posting_id}
        self._send_request("POST", "messages/", json=body)

    def _list_by_offset(self, path: str) -> list[dict[str, Any]]:
        """Return the results on all pages of `path`, which takes `limit` and `offset`."""
        rows_by_id: dict[str, dict[str, Any]] = {}
        # Stop after a partial page, or a page with no new id.
        for offset in count(0, PAGE_SIZE):
            page_rows = self._get_json(path, limit=PAGE_SIZE, offset=offset)["results"]
            rows_by_id |= {row["id"]: row for row in page_rows}
            if len(rows_by_id) < offset + PAGE_SIZE:
                break
        return list(rows_by_id.values())

    def _send_review(self, expected_status: SubmissionStatus, path: str, **body: str) -> None:
        """Post the transition `body` to the submission at `path`, and verify `expected_status`.

        Prolific may ignore a transition without returning an error.
        """
        if _parse_status(self._post_json(f"{path}transition/", **body)) != expected_status:
            row = self._get_json(path)
            if _parse_status(row) != expected_status:
                raise MarketplaceError(f"Prolific left the submission as {row['status']}")

    def _require_currency(self, posting_id: str, currency: str) -> None:
        cost = self._get_json(f"studies/{posting_id}/cost/", is_projected="true")
        account_currency = cost.get("rewards", {}).get("rewards", {}).get("currency", currency)
        if account_currency != currency:
            message = f"this Prolific account pays in {account_currency}"
            raise MarketplaceError(f"{message}, but the cost was confirmed in {currency}")

    def _build_filters(self, spec: values.ListingSpec) -> list[dict[str, Any]]:
        if not spec.requirements:
            return []
        query = {"workspace_id": spec.project.workspace_id} if spec.project else {}
        catalog = {row["filter_id"]: row for row in self._get_json("filters/", **query)["results"]}
        return [studies.build_filter(requirement, catalog) for requirement in spec.requirements]

    def _get_json(self, path: str, **query: Any) -> Any:
        return retry_with_backoff(partial(self._request_json, "GET", path, params=query))

    def _post_json(self, path: str, **body: Any) -> Any:
        return self._request_json("POST", path, json=body)

    def _request_json(self, method: str, path: str, **httpx_options: Any) -> Any:
        try:
            return self._send_request(method, path, **httpx_options).json()
        except ValueError:
            message = "Prolific's response is not JSON"
            raise MarketplaceError(message, retryable=True, unknown=True) from None

    def _send_request(self, method: str, path: str, **httpx_options: Any) -> httpx.Response:
        """Send one `method` request to `path`, passing `httpx_options` to httpx.

        Raises MarketplaceError for a transport error or an error status, and without sending
        anything until the Retry-After of an earlier response has elapsed.
        """
        account_key = self.endpoint, self._token
        if (wait_seconds := _retry_times.get(account_key, 0) - time.monotonic()) > 0:
            message = "Prolific is limiting the rate of requests"
            raise MarketplaceError(message, retryable=True, code="429", retry_after=wait_seconds)
        try:
            response = self._http.request(method, path, **httpx_options)
        except httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout:
            message = f"cannot reach Prolific at {self.endpoint}"
            raise MarketplaceError(message, retryable=True) from None
        except httpx.HTTPError as error:
            message = f"no response from Prolific ({type(error).__name__})"
            raise MarketplaceError(message, retryable=True, unknown=True) from None
        if response.is_success:
            return response
        if retry_after := _parse_retry_after(response):
            _retry_times[account_key] = time.monotonic() + retry_after
        is_unknown = response.is_server_error or response.status_code == 408
        raise MarketplaceError(
            f"Prolific: {redact_secrets(_parse_error_detail(response), [self._token])}",
            retryable=is_unknown or response.status_code == 429,
            unknown=is_unknown,
            code=str(response.status_code),
            retry_after=retry_after,
        )


def _parse_retry_after(response: httpx.Response) -> float:
    """Return the seconds in the Retry-After header of `response`; 0 if it is absent or invalid."""
    header_value, delay_seconds = response.headers.get("Retry-After", "").strip(), 0.0
    with suppress(ValueError):
        if header_value.isdecimal():
            delay_seconds = float(header_value)
        else:
            delay_seconds = parsedate_to_datetime(header_value).timestamp() - time.time()
    return min(max(delay_seconds, 0), MAX_RETRY_AFTER_SECONDS)


def _build_submission_path(submission_id: str) -> str:
    return f"submissions/{quote(submission_id, safe='')}/"


def _parse_error_detail(response: httpx.Response) -> str:
    try:
        body = response.json()
        return str(body.get("error", body)["detail"])
    except ValueError, KeyError, TypeError, AttributeError:
        return f"HTTP {response.status_code}"


def _parse_status(row: dict[str, Any]) -> SubmissionStatus:
    """Return the status in `row`, whose words may be separated by " ", "_" or "-".

    An unknown status is WORKING, which neither pays a reward nor frees capacity.
    """
    status_name = row.get("status", "").strip().upper().replace("_", " ").replace("-", " ")
    return STATUSES.get(status_name, SubmissionStatus.WORKING)


def _parse_submission(
    row: dict[str, Any], posting_id: str, worker_id: str
) -> values.ListedSubmission:
    status, has_return_request = _parse_status(row), bool(row.get("return_requested"))
    return values.ListedSubmission(row["id"], posting_id, worker_id, status, has_return_request)
