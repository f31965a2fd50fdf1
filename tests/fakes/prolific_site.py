"""The state of the fake Prolific, and the actions of participants and researchers on its
website.
"""

import csv
import io
import math
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

from tests.fakes.server import Charge, FakeMarketplace, Reply, ReplyError, build_page

START_TIMESTAMP = "2026-07-01T09:00:00Z"
MIN_HOURLY_CENTS = {"GBP": 600, "USD": 800}
SCREEN_OUT_ACTION = "FIXED_SCREEN_OUT_PAYMENT"
STUDY_TRANSITIONS = {
    "PUBLISH": (["UNPUBLISHED"], "ACTIVE"),
    "PAUSE": (["ACTIVE"], "PAUSED"),
    "START": (["PAUSED", "AWAITING REVIEW", "COMPLETED"], "ACTIVE"),
    "STOP": (["ACTIVE", "PAUSED"], "AWAITING REVIEW"),
}


@dataclass
class Workspace:
    """A workspace, with its project titles by id. A `balance` of None means the fake's `funds`."""

    title: str
    projects: dict = field(default_factory=dict)
    balance: int | None = None
    has_screen_outs: bool = True


def build_error_reply(status, detail):
    return Reply(
        {"error": {"status": status, "error_code": 1, "title": "", "detail": detail}}, status
    )


def require_valid(is_valid, detail, status=400):
    """Abort the operation with `status` and `detail` unless `is_valid`."""
    if not is_valid:
        raise ReplyError(build_error_reply(status, detail))


def get_row(rows_by_id, row_id):
    require_valid(row_id in rows_by_id, "Not found.", 404)
    return rows_by_id[row_id]


def find_screen_out_action(study):
    actions = (action for entry in study["completion_codes"] for action in entry["actions"])
    return next((action for action in actions if action["action"] == SCREEN_OUT_ACTION), None)


class ProlificSite(FakeMarketplace):
    """Studies and submissions, as rows in the API's format. An invalid action raises ReplyError."""

    def __init__(self):
        super().__init__()
        self.currency = "USD"
        self.fee_rate = Fraction(1, 3)  # The academic rate, so that no test assumes the standard.
        self.workspaces = {"w1": Workspace("My workspace", {"j1": "My project"})}
        self.studies, self.submissions, self.stopped_study_ids = {}, {}, set()
        self._ids, self._browser_submission = count(1), None

    # Participant actions.

    def start_submission(self, study_id, participant_id):
        with self.lock:
            assert self.studies[study_id]["status"] == "ACTIVE", "the study is not open"
            assert self.has_capacity(study_id, "ACTIVE"), "the study is full"
            submission_id = self._generate_id()
            self.submissions[submission_id] = {
                "id": submission_id,
                "study_id": study_id,
                "participant": participant_id,
                "status": "ACTIVE",
                "started_at": START_TIMESTAMP,
                "entered_code": None,
                "return_requested": None,
                "bonus_payments": [],
            }
            return submission_id

    def build_study_url(self, submission_id):
        submission = self.submissions[submission_id]
        url = self.studies[submission["study_id"]]["external_study_url"]
        fields_by_placeholder = {
            "PROLIFIC_PID": "participant",
            "STUDY_ID": "study_id",
            "SESSION_ID": "id",
        }
        for placeholder, field_name in fields_by_placeholder.items():
            url = url.replace("{{%" + placeholder + "%}}", submission[field_name])
        return url

    def complete_submission(self, submission_id, completion_code):
        submission = self.submissions[submission_id]
        study = self.studies[submission["study_id"]]
        if submission["status"] != "ACTIVE":
            return submission_id
        submission.update(status="AWAITING REVIEW", entered_code=completion_code)
        actions = {entry["code"]: entry["actions"][0] for entry in study["completion_codes"]}
        action = actions.get(completion_code, {"action": "MANUALLY_REVIEW"})
        if action["action"] == "REQUEST_RETURN":
            submission["return_requested"] = START_TIMESTAMP
        if action["action"] == SCREEN_OUT_ACTION and self._has_screen_out_slot(study):
            self.charge_submission("reward", submission, action["fixed_screen_out_reward"])
            submission["status"] = "SCREENED OUT"
        if study["status"] == "ACTIVE" and not self.has_capacity(study["id"]):
            study["status"] = "AWAITING REVIEW"
        elif study["status"] == "ACTIVE" and not self._has_screen_out_slot(study):
            study["status"] = "PAUSED"
        return submission_id

    def set_status(self, submission_id, status="RETURNED"):
        """Set the `status` of `submission_id`. If this releases a slot of a full study, the study
        is paused.
        """
        submission = self.submissions[submission_id]
        submission["status"], study = status, self.studies[submission["study_id"]]
        was_full = study["status"] == "AWAITING REVIEW"
        if was_full and study["id"] not in self.stopped_study_ids:
            study["status"] = "PAUSED" if self.has_capacity(study["id"]) else study["status"]

    def serve_worker_page(self, request):
        if request.path == "/study":
            self._browser_submission = self.start_submission(
                request.query["id"], request.query["participant"]
            )
            study_url = self.build_study_url(self._browser_submission)
            return build_page("Study", f'<a href="{study_url}">Open study</a>')
        if request.path == "/submissions/complete":
            self.complete_submission(self._browser_submission, request.query["cc"])
            return build_page("Submission received", "")
        return None

    # Researcher actions, which the API shares.

    def add_study(self, study_fields):
        """Validate `study_fields`, and return the new draft study."""
        minutes, reward = study_fields["estimated_completion_time"], study_fields["reward"]
        allowed_minutes = study_fields["maximum_allowed_time"]
        min_minutes = 2 + 2 * minutes + 2 * math.sqrt(minutes)
        require_valid(min_minutes <= allowed_minutes < 24 * 60, {"maximum_allowed_time": ["Bad."]})
        require_valid(reward * 60 >= MIN_HOURLY_CENTS[self.currency] * minutes, "Reward too low.")
        codes = [entry["code"] for entry in study_fields["completion_codes"]]
        require_valid(len(set(codes)) == len(codes), {"completion_codes": ["Must be unique."]})
        oldest_project_id = next(iter(next(iter(self.workspaces.values())).projects))
        study = {"project": oldest_project_id} | study_fields | {"status": "UNPUBLISHED"}
        workspace = self.get_workspace(study)
        if action := find_screen_out_action(study):
            require_valid(workspace.has_screen_outs, "Screen-outs are not enabled.")
            require_valid(0 < action["fixed_screen_out_reward"] < reward, "Bad screen-out reward.")
        study["id"] = self._generate_id()
        self.studies[study["id"]] = study
        return study

    def apply_study_action(self, study_id, action):
        """Apply the transition `action` to the study `study_id`, and return the study."""
        study = get_row(self.studies, study_id)
        source_statuses, target_status = STUDY_TRANSITIONS[action]
        is_allowed = target_status != "ACTIVE" or self.can_start(study_id)
        detail = f"Cannot {action} a study that is {study['status']}."
        require_valid(study["status"] in source_statuses and is_allowed, detail)
        if action == "PUBLISH":
            total_cents = self.compute_total_cost(study)
            balance = self.get_balance(self.get_workspace(study))
            require_valid(total_cents <= balance, "Insufficient funds.")
        if action == "STOP":
            self.stopped_study_ids.add(study_id)
        study["status"] = target_status
        return study

    def review_submission(self, submission_id, action):
        """Apply the transition `action` to `submission_id`. A repeated transition is ignored."""
        submission = get_row(self.submissions, submission_id)
        status = submission["status"]
        is_reviewable = status not in ("ACTIVE", "TIMED-OUT", "RETURNED", "SCREENED OUT")
        require_valid(is_reviewable, f"Cannot {action} a submission that is {status}.")
        if (action, status) == ("UNREJECT", "REJECTED"):
            submission["status"] = "AWAITING REVIEW"
        elif (action, status) == ("REJECT", "AWAITING REVIEW"):
            self.set_status(submission_id, "REJECTED")
        elif (action, status) == ("APPROVE", "AWAITING REVIEW"):
            reward_cents = self.studies[submission["study_id"]]["reward"]
            self.charge_submission("reward", submission, reward_cents)
            submission["status"] = "APPROVED"
        return submission

    def build_export(self, study_id):
        """Return the demographic export of the study `study_id`, as CSV text."""
        csv_buffer = io.StringIO()
        csv_writer = csv.writer(csv_buffer)
        csv_writer.writerow(["Submission id", "Participant id", "Status"])
        for submission in self.list_study_submissions(study_id):
            csv_writer.writerow([submission["id"], submission["participant"], submission["status"]])
        return csv_buffer.getvalue()

    # Queries and accounting.

    def list_study_submissions(self, study_id):
        return [row for row in self.submissions.values() if row["study_id"] == study_id]

    def has_capacity(self, study_id, *extra_statuses):
        occupying_statuses = ("AWAITING REVIEW", "APPROVED", *extra_statuses)
        occupied_count = self._count_submissions(study_id, *occupying_statuses)
        return occupied_count < self.studies[study_id]["total_available_places"]

    def can_start(self, study_id):
        is_stopped = study_id in self.stopped_study_ids
        has_slot = self._has_screen_out_slot(self.studies[study_id])
        return self.has_capacity(study_id) and has_slot and not is_stopped

    def get_workspace(self, study):
        for workspace in self.workspaces.values():
            if study["project"] in workspace.projects:
                return workspace
        raise ReplyError(build_error_reply(400, {"project": ["Not found."]}))

    def get_balance(self, workspace):
        return self.funds if workspace.balance is None else workspace.balance

    def compute_fee(self, cents):
        return math.floor(cents * self.fee_rate + Fraction(1, 2))

    def compute_total_cost(self, study_fields):
        unit_cost = study_fields["reward"] + self.compute_fee(study_fields["reward"])
        return unit_cost * study_fields["total_available_places"]

    def charge_submission(self, charge_kind, submission, cents):
        participant_id, fee = submission["participant"], self.compute_fee(cents)
        self.record_charge(Charge(charge_kind, submission["id"], participant_id, cents, fee))

    def _has_screen_out_slot(self, study):
        action = find_screen_out_action(study)
        return not action or self._count_submissions(study["id"], "SCREENED OUT") < action["slots"]

    def _count_submissions(self, study_id, *statuses):
        return sum(row["status"] in statuses for row in self.list_study_submissions(study_id))

    def _generate_id(self):
        return f"6{next(self._ids):023x}"
