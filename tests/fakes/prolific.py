"""The researcher API of the fake Prolific."""

import json
import math
import time
from decimal import Decimal
from urllib.parse import urlencode

from tests.fakes import prolific_schema
from tests.fakes.prolific_site import (
    START_TIMESTAMP,
    ProlificSite,
    build_error_reply,
    get_row,
    require_valid,
)
from tests.fakes.server import Reply

DEFAULT_PAGE_SIZE = 20
OPERATIONS = {
    "GET /api/v1/workspaces/": "list_workspaces",
    "GET /api/v1/workspaces/{id}/projects/": "list_projects",
    "GET /api/v1/workspaces/{workspace_id}/balance/": "get_workspace_balance",
    "GET /api/v1/filters/": "list_filters",
    "POST /api/v1/study-cost-calculator/": "calculate_cost",
    "GET /api/v1/studies/": "list_studies",
    "POST /api/v1/studies/": "create_study",
    "GET /api/v1/studies/{id}/": "get_study",
    "PATCH /api/v1/studies/{id}/": "update_study",
    "GET /api/v1/studies/{id}/cost/": "get_study_cost",
    "POST /api/v1/studies/{id}/transition/": "transition_study",
    "GET /api/v1/submissions/": "list_submissions",
    "GET /api/v1/submissions/{id}/": "get_submission",
    "POST /api/v1/submissions/{id}/transition/": "transition_submission",
    "POST /api/v1/submissions/{id}/request-return/": "request_return",
    "POST /api/v1/submissions/bonus-payments/": "create_bonuses",
    "POST /api/v1/bulk-bonus-payments/{id}/pay/": "pay_bonuses",
    "POST /api/v1/messages/": "send_message",
}
FILTERS = [
    {
        "filter_id": "current-country-of-residence",
        "type": "select",
        "choices": {"0": "United Kingdom", "1": "United States"},
    },
    {"filter_id": "first-language", "type": "select", "choices": {"18": "English", "9": "Czech"}},
    {"filter_id": "custom_allowlist", "type": "select", "data_type": "ParticipantID"},
    {"filter_id": "custom_blocklist", "type": "select", "data_type": "ParticipantID"},
    {"filter_id": "approval_rate", "type": "range", "min": 0, "max": 100},
]


def select_fields(row, *field_names):
    return {field_name: row[field_name] for field_name in field_names}


def select_page(rows, page_number, page_size=DEFAULT_PAGE_SIZE):
    """Return page `page_number` of `rows`, at `page_size` rows per page. A page number out of range
    gives status 404.
    """
    page_rows = rows[(page_number - 1) * page_size : page_number * page_size]
    require_valid(page_rows or page_number == 1, "Invalid page.", 404)
    return page_rows


class FakeProlific(ProlificSite):
    """Validates each request and response against the OpenAPI file `schema_file`."""

    def __init__(self, schema_file):
        super().__init__()
        self.schema = prolific_schema.load_schema(schema_file)
        self.token, self.messages = "secret-prolific-token", []
        # Prolific pays "within minutes": while this is set, bonuses wait for `settle_bonuses`.
        self.slow_bonuses = False
        # The Retry-After header of a throttled request. An earlier request is a violation.
        self.retry_after_seconds, self._throttled_until = 0, 0
        self._orders, self._pending_bonuses = {}, []

    @property
    def environment(self):
        return {"CROWDSEM_PROLIFIC_URL": self.url, "PROLIFIC_API_TOKEN": self.token}

    def settle_bonuses(self):
        while self._pending_bonuses:
            submission, bonus_cents = self._pending_bonuses.pop()
            self.charge_submission("bonus", submission, bonus_cents)
            submission["bonus_payments"].append(bonus_cents)

    def get_operation(self, request):
        if not request.path.startswith("/api/"):
            return None
        if time.monotonic() < self._throttled_until:
            self.violations.append(f"Retry-After was ignored: {request.method} {request.path}")
        path_template, _ = self.schema.match_route(request.method, request.path)
        return OPERATIONS.get(f"{request.method} {path_template}", "unknown")

    def build_throttle_response(self):
        self._throttled_until = time.monotonic() + self.retry_after_seconds
        response = build_error_reply(429, "Request was throttled.")
        response.headers["Retry-After"] = str(self.retry_after_seconds)
        return response

    def build_server_error_response(self):
        return Reply("<h1>Bad gateway</h1>", 502, "text/html")

    def perform_operation(self, operation, request):
        if request.headers.get("Authorization") != f"Token {self.token}":
            return build_error_reply(401, f"Invalid header: {request.headers.get('Authorization')}")
        if operation == "unknown":
            self.violations.append(f"no such path: {request.method} {request.path}")
            return build_error_reply(404, "Not found.")
        path_template, resource_id = self.schema.match_route(request.method, request.path)
        body = json.loads(request.body or "{}")
        if violations := list(
            self.schema.iter_request_violations(request.method, path_template, request.query, body)
        ):
            self.violations += violations
            return build_error_reply(400, violations)
        response = getattr(self, operation)(resource_id, body | request.query)
        response = response if isinstance(response, Reply) else Reply(response)
        self.violations += self.schema.iter_response_violations(
            request.method, path_template, response
        )
        return response

    def list_workspaces(self, _, request_fields):
        titles = {pk: workspace.title for pk, workspace in self.workspaces.items()}
        return self._list_titles(titles, request_fields)

    def list_projects(self, workspace_id, request_fields):
        return self._list_titles(get_row(self.workspaces, workspace_id).projects, request_fields)

    def get_workspace_balance(self, workspace_id, request_fields):
        balance = self.get_balance(get_row(self.workspaces, workspace_id))
        return {"available_balance": balance, "currency_code": self.currency}

    def list_filters(self, _, request_fields):
        if "workspace_id" in request_fields:
            get_row(self.workspaces, request_fields["workspace_id"])
        return {"results": FILTERS}

    def calculate_cost(self, _, request_fields):
        return {"total_cost": self.compute_total_cost(request_fields)}

    def list_studies(self, _, request_fields):
        page_number, studies = int(request_fields.get("page", 1)), list(self.studies.values())
        next_url = f"{self.url}/api/v1/studies/?{urlencode({'page': page_number + 1})}"
        has_next_page = page_number * DEFAULT_PAGE_SIZE < len(studies)
        return {
            "results": [
                select_fields(study, "id", "name", "internal_name")
                for study in select_page(studies, page_number)
            ],
            "_links": {"next": {"href": next_url if has_next_page else None}},
        }

    def create_study(self, _, request_fields):
        return Reply(self.add_study(request_fields), 201)

    def get_study(self, study_id, request_fields):
        return get_row(self.studies, study_id)

    def update_study(self, study_id, request_fields):
        study = get_row(self.studies, study_id)
        place_count = request_fields.get("total_available_places", math.inf)
        changes_terms = not {"reward", "external_study_url"}.isdisjoint(request_fields)
        is_allowed = place_count >= study["total_available_places"] and not changes_terms
        is_draft = study["status"] == "UNPUBLISHED"
        require_valid(is_allowed or is_draft, "A published study can only gain places.")
        study.update(request_fields)
        return study

    def get_study_cost(self, study_id, request_fields):
        study = get_row(self.studies, study_id)
        reward_cents = study["reward"] * study["total_available_places"]
        return {"rewards": {"rewards": {"amount": reward_cents, "currency": self.currency}}}

    def transition_study(self, study_id, request_fields):
        return self.apply_study_action(study_id, request_fields["action"])

    def list_submissions(self, _, request_fields):
        page_submissions = select_page(
            self.list_study_submissions(request_fields["study"]),
            int(request_fields.get("page", 1)),
            int(request_fields.get("page_size", DEFAULT_PAGE_SIZE)),
        )
        return {
            "results": [
                select_fields(row, "id", "status", "started_at", "return_requested")
                | {"participant_id": row["participant"], "study_code": row["entered_code"]}
                | {"has_siblings": False}
                for row in page_submissions
            ]
        }

    def get_submission(self, submission_id, request_fields):
        return get_row(self.submissions, submission_id)

    def transition_submission(self, submission_id, request_fields):
        if request_fields["action"] == "REJECT":
            has_category = "rejection_category" in request_fields
            is_explained = has_category and len(request_fields["message"]) >= 100
            require_valid(is_explained, "A rejection needs a category and 100 characters.")
        submission = self.review_submission(submission_id, request_fields["action"])
        return select_fields(submission, "id", "status", "started_at", "study_id")

    def request_return(self, submission_id, request_fields):
        submission = get_row(self.submissions, submission_id)
        submission["return_requested"] = START_TIMESTAMP
        return select_fields(submission, "id", "status", "return_requested")

    def create_bonuses(self, _, request_fields):
        csv_rows = [line.split(",") for line in request_fields["csv_bonuses"].splitlines()]
        order_lines = [
            (get_row(self.submissions, submission_id), int(Decimal(amount) * 100))
            for submission_id, amount in csv_rows
        ]
        study_ids = {submission["study_id"] for submission, _ in order_lines}
        require_valid(study_ids == {request_fields["study_id"]}, "Not a submission to this study.")
        self._orders[order_id := self._generate_id()] = order_lines
        return Reply({"id": order_id, "total_amount": self._sum_order(order_lines)}, 201)

    def pay_bonuses(self, order_id, request_fields):
        order_lines = get_row(self._orders, order_id)
        require_valid(self._sum_order(order_lines) <= self.funds, "Insufficient funds.")
        self._pending_bonuses += order_lines  # A repeat pays again.
        if not self.slow_bonuses:
            self.settle_bonuses()
        return Reply("The request to pay has been made successfully.", 202)

    def send_message(self, _, request_fields):
        submissions = self.list_study_submissions(request_fields["study_id"])
        participant_ids = {submission["participant"] for submission in submissions}
        require_valid(request_fields["recipient_id"] in participant_ids, "Not a participant.")
        self.messages.append((request_fields["recipient_id"], request_fields["body"]))
        return Reply("", 204, "text/plain")

    def _sum_order(self, order_lines):
        return sum(bonus_cents + self.compute_fee(bonus_cents) for _, bonus_cents in order_lines)

    def _list_titles(self, titles_by_id, request_fields):
        offset = int(request_fields.get("offset", 0))
        end_index = offset + int(request_fields.get("limit", DEFAULT_PAGE_SIZE))
        rows = [{"id": pk, "title": title} for pk, title in titles_by_id.items()]
        return {"results": rows[offset:end_index]}
