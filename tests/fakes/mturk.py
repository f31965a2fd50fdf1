"""A stateful fake of MTurk: the requester API, and the worker site that embeds a task in an
iframe.
"""

import json
import time
from decimal import ROUND_HALF_UP, Decimal
from html import escape
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit
from xml.etree import ElementTree

from botocore import xform_name

from tests.fakes.mturk_model import get_operation_model, iter_violations
from tests.fakes.server import Charge, FakeMarketplace, Reply, ReplyError, build_page

CONTENT_TYPE = "application/x-amz-json-1.1"
TOKEN_LIFETIME_SECONDS = 24 * 3600
QUESTION_NAMESPACE = (
    "{http://mechanicalturk.amazonaws.com/AWSMechanicalTurkDataSchemas/2006-07-14/"
    "ExternalQuestion.xsd}"
)


def build_request_error(error_code, message):
    body = {"__type": "RequestError", "Message": message}
    return ReplyError(
        Reply(body | {"TurkErrorCode": f"AWS.MechanicalTurk.{error_code}"}, 400, CONTENT_TYPE)
    )


def parse_cents(dollar_amount):
    return int(Decimal(dollar_amount) * 100)


def compute_fee(amount_cents, fee_rate):
    return max(1, int((amount_cents * Decimal(fee_rate)).quantize(1, ROUND_HALF_UP)))


class FakeMTurk(FakeMarketplace):
    def __init__(self):
        super().__init__()
        self.hit_types, self.hits, self.assignments = {}, {}, {}
        self.active_assignments = {}  # Accepted and not submitted. The API omits them.
        self.key_id = "testing"
        self._tokens, self._returned_ids = {}, {}
        self._ids, self._clock_offset = count(1), 0

    @property
    def environment(self):
        return {"CROWDSEM_MTURK_ENDPOINT": self.url}

    def get_time(self):
        return time.time() + self._clock_offset

    def advance_time(self, hours):
        self._clock_offset += hours * 3600

    # Worker actions.

    def build_task_url(self, hit_id, assignment_id="ASSIGNMENT_ID_NOT_AVAILABLE", worker_id=None):
        url = ElementTree.fromstring(self.hits[hit_id]["Question"]).findtext(
            f"{QUESTION_NAMESPACE}ExternalURL"
        )
        query = {"assignmentId": assignment_id, "hitId": hit_id}
        if worker_id:
            query |= {"workerId": worker_id, "turkSubmitTo": self.site}
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"

    def accept_hit(self, hit_id, worker_id):
        with self.lock:
            worker_ids = [row["WorkerId"] for row in self._list_assignments(hit_id)]
            worker_ids += [
                active_worker_id
                for accepted_hit_id, active_worker_id in self.active_assignments.values()
                if accepted_hit_id == hit_id
            ]
            assert self.is_open(hit_id), "the HIT has expired"
            assert len(worker_ids) < self.hits[hit_id]["MaxAssignments"], "the HIT is full"
            assert worker_id not in worker_ids, "the worker has accepted this HIT before"
            assignment_id = self._returned_ids.pop(hit_id, None) or self._generate_id()
            self.active_assignments[assignment_id] = (hit_id, worker_id)
            return assignment_id

    def return_assignment(self, assignment_id):
        """Release `assignment_id`. As on MTurk, the next worker gets the same id."""
        hit_id, _ = self.active_assignments.pop(assignment_id)
        self._returned_ids[hit_id] = assignment_id

    def submit_assignment(self, assignment_id):
        with self.lock:
            hit_id, worker_id = self.active_assignments.pop(assignment_id)
            self.assignments[assignment_id] = {
                "AssignmentId": assignment_id,
                "WorkerId": worker_id,
                "HITId": hit_id,
                "AssignmentStatus": "Submitted",
                "SubmitTime": self.get_time(),
            }
        return assignment_id

    def is_open(self, hit_id):
        return self.hits[hit_id]["Expiration"] > self.get_time()

    def serve_worker_page(self, request):
        if request.path == "/task":
            hit_id, worker_id = request.query["hit"], request.query.get("worker")
            url = (
                self.build_task_url(hit_id, self.accept_hit(hit_id, worker_id), worker_id)
                if worker_id
                else self.build_task_url(hit_id)
            )
            iframe_html = (
                f'<iframe title="Task" src="{escape(url)}" width="100%" height="640"></iframe>'
            )
            return build_page("Worker site", iframe_html)
        if (request.method, request.path) == ("POST", "/mturk/externalSubmit"):
            form_data = dict(parse_qsl(request.body.decode()))
            if form_data.get("assignmentId") not in self.active_assignments or len(form_data) < 2:
                return Reply("There was a problem submitting your results.", 400, "text/plain")
            self.submit_assignment(form_data["assignmentId"])
            return build_page("HIT submitted", "")
        return None

    # The requester API.

    def get_operation(self, request):
        target_header = request.headers.get("X-Amz-Target", "")
        return target_header.removeprefix("MTurkRequesterServiceV20170117.") or None

    def build_throttle_response(self):
        return Reply(
            {"__type": "ThrottlingException", "message": "Rate exceeded"}, 400, CONTENT_TYPE
        )

    def build_server_error_response(self):
        return Reply({"__type": "ServiceFault", "Message": "Please try again."}, 500, CONTENT_TYPE)

    def perform_operation(self, operation, request):
        signature = request.headers.get("Authorization", "")
        if not signature.startswith(f"AWS4-HMAC-SHA256 Credential={self.key_id}/"):
            message = f"Invalid: {signature} {request.headers.get('X-Amz-Security-Token')}"
            return Reply(
                {"__type": "UnrecognizedClientException", "message": message}, 400, CONTENT_TYPE
            )
        request_fields, operation_model = json.loads(request.body), get_operation_model(operation)
        if violations := list(iter_violations(request_fields, operation_model.input_shape)):
            self.violations += violations
            return Reply(
                {"__type": "ParameterValidationError", "Message": violations[0]}, 400, CONTENT_TYPE
            )
        response_body = getattr(self, xform_name(operation))(request_fields) or {}
        self.violations += iter_violations(response_body, operation_model.output_shape)
        return Reply(response_body, content_type=CONTENT_TYPE)

    def get_account_balance(self, request_fields):
        return {"AvailableBalance": f"{self.funds / 100:.2f}"}

    def create_hit_type(self, request_fields):
        for type_id, stored_fields in self.hit_types.items():
            if stored_fields == request_fields:
                return {"HITTypeId": type_id}
        self.hit_types[new_type_id := self._generate_id()] = request_fields
        return {"HITTypeId": new_type_id}

    def create_hit_with_hit_type(self, request_fields):
        if existing_hit_id := self._find_token_result(request_fields):
            raise build_request_error(
                "HitAlreadyExists", f'The HIT with ID "{existing_hit_id}" already exists.'
            )
        url = urlsplit(
            ElementTree.fromstring(request_fields["Question"]).findtext(
                f"{QUESTION_NAMESPACE}ExternalURL"
            )
        )
        if url.scheme != "https" and url.hostname != "127.0.0.1":  # Tests serve plain HTTP.
            raise build_request_error("XMLParseError", "The ExternalURL must use HTTPS.")
        hit = self.hit_types[request_fields["HITTypeId"]] | {
            "HITId": self._generate_id(),
            "Expiration": self.get_time() + request_fields["LifetimeInSeconds"],
        }
        if parse_cents(hit["Reward"]) * request_fields["MaxAssignments"] > self.funds:
            raise build_request_error("InsufficientFunds", "This Requester has insufficient funds.")
        for field_name in ("HITTypeId", "Question", "MaxAssignments", "RequesterAnnotation"):
            hit[field_name] = request_fields[field_name]
        self.hits[hit["HITId"]] = hit
        self._store_token(request_fields, hit["HITId"])
        return {"HIT": hit}

    def get_hit(self, request_fields):
        return {"HIT": self._get_hit(request_fields)}

    def list_hits(self, request_fields):
        return self._build_result_page("HITs", list(self.hits.values()), request_fields)

    def update_expiration_for_hit(self, request_fields):
        self._get_hit(request_fields)["Expiration"] = request_fields["ExpireAt"]

    def create_additional_assignments_for_hit(self, request_fields):
        hit = self._get_hit(request_fields)
        assignment_count = hit["MaxAssignments"] + request_fields["NumberOfAdditionalAssignments"]
        if self._find_token_result(request_fields):
            raise build_request_error("DuplicateRequest", "The idempotency token has been used.")
        if hit["MaxAssignments"] < 10 <= assignment_count:
            raise build_request_error(
                "InvalidMaximumAssignmentsIncrease", "The HIT cannot reach 10."
            )
        hit["MaxAssignments"] = assignment_count
        self._store_token(request_fields, hit["HITId"])

    def list_assignments_for_hit(self, request_fields):
        return self._build_result_page(
            "Assignments",
            self._list_assignments(self._get_hit(request_fields)["HITId"]),
            request_fields,
        )

    def get_assignment(self, request_fields):
        assignment = self._get_assignment(request_fields)
        return {"Assignment": assignment, "HIT": self._get_hit(assignment)}

    def approve_assignment(self, request_fields):
        allowed_statuses = (
            ["Submitted", "Rejected"] if request_fields.get("OverrideRejection") else ["Submitted"]
        )
        assignment = self._get_assignment(request_fields, allowed_statuses)
        hit = self._get_hit(assignment)
        reward_cents, fee_rate = (
            parse_cents(hit["Reward"]),
            "0.4" if hit["MaxAssignments"] >= 10 else "0.2",
        )
        self._pay_worker("reward", assignment, reward_cents, compute_fee(reward_cents, fee_rate))
        assignment["AssignmentStatus"] = "Approved"

    def reject_assignment(self, request_fields):
        self._get_assignment(request_fields, ["Submitted"]).update(
            request_fields, AssignmentStatus="Rejected"
        )

    def send_bonus(self, request_fields):
        assignment, bonus_cents = (
            self._get_assignment(request_fields),
            parse_cents(request_fields["BonusAmount"]),
        )
        if assignment["WorkerId"] != request_fields["WorkerId"]:
            raise build_request_error(
                "InvalidParameterValue", "The worker did not do this assignment."
            )
        if self._find_token_result(request_fields):
            raise build_request_error("DuplicateRequest", "The idempotency token has been used.")
        self._pay_worker(
            "bonus",
            assignment,
            bonus_cents,
            compute_fee(bonus_cents, "0.2"),
            request_fields["Reason"],
        )
        self._store_token(request_fields, assignment["AssignmentId"])

    def list_bonus_payments(self, request_fields):
        assignment_id = self._get_assignment(request_fields)["AssignmentId"]
        bonus_rows = [
            {
                "WorkerId": charge.worker,
                "BonusAmount": f"{charge.cents / 100:.2f}",
                "Reason": charge.reason,
            }
            for charge in self.charges
            if charge.submission == assignment_id and charge.kind == "bonus"
        ]
        return self._build_result_page("BonusPayments", bonus_rows, request_fields)

    def _pay_worker(self, charge_kind, assignment, *charge_fields):
        if not self.record_charge(
            Charge(charge_kind, assignment["AssignmentId"], assignment["WorkerId"], *charge_fields)
        ):
            raise build_request_error("InsufficientFunds", "This Requester has insufficient funds.")

    def _generate_id(self):
        return f"3{next(self._ids):029X}"

    def _get_hit(self, request_fields):
        if request_fields["HITId"] not in self.hits:
            raise build_request_error(
                "HITDoesNotExist", f"Hit {request_fields['HITId']} does not exist."
            )
        return self.hits[request_fields["HITId"]]

    def _list_assignments(self, hit_id):
        return [row for row in self.assignments.values() if row["HITId"] == hit_id]

    def _get_assignment(
        self, request_fields, allowed_statuses=("Submitted", "Approved", "Rejected")
    ):
        assignment = self.assignments.get(request_fields["AssignmentId"])
        if assignment is None:
            raise build_request_error("AssignmentDoesNotExist", "The assignment does not exist.")
        if assignment["AssignmentStatus"] not in allowed_statuses:
            raise build_request_error(
                "InvalidAssignmentState", f"The status must be {allowed_statuses[0]}."
            )
        return assignment

    def _find_token_result(self, request_fields):
        resource_id, stored_at = self._tokens.get(
            request_fields.get("UniqueRequestToken"), (None, 0)
        )
        return resource_id if self.get_time() - stored_at < TOKEN_LIFETIME_SECONDS else None

    def _store_token(self, request_fields, resource_id):
        if token := request_fields.get("UniqueRequestToken"):
            self._tokens[token] = (resource_id, self.get_time())

    def _build_result_page(self, result_key, result_rows, request_fields):
        start_index = int(request_fields.get("NextToken", 0))
        page_rows = result_rows[start_index : start_index + request_fields.get("MaxResults", 10)]
        # Even the last page has a token, and only an empty one has none.
        pagination = {"NextToken": str(start_index + len(page_rows))} if page_rows else {}
        return {result_key: page_rows, "NumResults": len(page_rows)} | pagination
