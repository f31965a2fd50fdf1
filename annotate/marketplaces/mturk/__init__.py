"""The Amazon Mechanical Turk adapter. A posting is an MTurk HIT, and a submission is an MTurk
assignment.
"""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from annotate.marketplaces import Account
from annotate.marketplaces.base import Marketplace
from annotate.marketplaces.mturk import client
from annotate.marketplaces.values import EntryParameters, ExitForm, InvalidEntryError
from protocols.errors import InputError

LIVE_WORKER_ORIGIN = "https://www.mturk.com"
SANDBOX_WORKER_ORIGIN = "https://workersandbox.mturk.com"
PREVIEW_ASSIGNMENT_ID = "ASSIGNMENT_ID_NOT_AVAILABLE"
MAX_REASON_LENGTH = 1024
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")


class MTurk(Marketplace):
    """The MTurk marketplace. Workers open one HIT in a frame, and exit by posting a form to
    MTurk.
    """

    name = "mturk"
    label = "MTurk"
    description = "MTurk, which Amazon closed on 30 September 2026"
    display_order = 100
    posts_each_hit = True
    accepts_empty_submissions = False
    deduplicates_bonuses = True
    embeds_pages = True
    currencies = ("USD",)
    live_endpoint = client.LIVE_ENDPOINT
    sandbox_endpoint = client.SANDBOX_ENDPOINT
    endpoint_variable = "CROWDSEM_MTURK_ENDPOINT"
    credential_prefixes = ("AWS_",)
    entry_parameter_names = ("hitId", "assignmentId", "workerId")
    worker_id_pattern = r"A[0-9A-Z]{1,63}"
    worker_id_description = "an MTurk worker id, which is A and letters or digits"

    def create_client(self, endpoint: str, timeout: float) -> client.MTurkClient:
        return client.MTurkClient(endpoint, timeout)

    def list_warnings(self, account: Account) -> list[str]:
        if account.endpoint not in (self.live_endpoint, self.sandbox_endpoint):
            return []
        return [
            "Amazon closed MTurk on 30 September 2026. "
            "Prolific and invite links reach live workers."
        ]

    def estimate_bonus_fee(self, cents: int, reward: int, reward_fee: int) -> int:
        return client.compute_bonus_fee(cents)

    def validate_capacity_increase(self, old_capacity: int, new_capacity: int) -> None:
        if old_capacity < (threshold := client.LARGE_HIT_CAPACITY) <= new_capacity:
            raise InputError(
                f"MTurk cannot extend a HIT from under {threshold} assignments to {threshold} or "
                "more; launch a top-up batch instead"
            )

    def validate_rejection_reason(self, reason: str) -> None:
        client.validate_text("reason", reason, MAX_REASON_LENGTH)

    validate_bonus_reason = validate_rejection_reason

    def split_worker_ids(self, line: str) -> list[str]:
        return super().split_worker_ids(line.upper())

    def parse_entry(self, account: Account, query: Mapping[str, str]) -> EntryParameters | None:
        """Return the entry parameters in `query`, with `turkSubmitTo`; None for a preview.

        Raises InvalidEntryError if `turkSubmitTo` is not an allowed origin for `account`.
        """
        entry = super().parse_entry(account, query)
        if not entry or query.get("assignmentId", PREVIEW_ASSIGNMENT_ID) == PREVIEW_ASSIGNMENT_ID:
            return None
        allowed_origins = _list_worker_origins(account)
        origin = query.get("turkSubmitTo", "").removesuffix("/") or allowed_origins[0]
        any_port_origin = re.sub(r":[0-9]{1,5}\Z", ":*", origin)
        if "*" in origin or {origin, any_port_origin}.isdisjoint(allowed_origins):
            raise InvalidEntryError
        return entry._replace(submit_to=origin)

    def build_exit(
        self, account: Account, completion_code: str, submission_id: str, submit_to: str
    ) -> ExitForm:
        # MTurk rejects a form whose only field is assignmentId.
        form_fields = {"assignmentId": submission_id, "finished": "yes"}
        return ExitForm(f"{submit_to}/mturk/externalSubmit", form_fields)

    def get_frame_origins(self, account: Account) -> list[str]:
        return ["https://*.mturk.com", *_list_worker_origins(account)]


def _list_worker_origins(account: Account) -> list[str]:
    """Return the origins that may receive the exit form for `account`, the default first."""
    origins = [SANDBOX_WORKER_ORIGIN, LIVE_WORKER_ORIGIN]
    if not account.is_custom_server:
        return origins[::-1] if account.is_live else origins
    url = urlsplit(account.endpoint)
    if url.hostname in _LOOPBACK_HOSTS:
        origins += [f"{url.scheme}://{host}:*" for host in _LOOPBACK_HOSTS]
    return [f"{url.scheme}://{url.netloc}", *origins]
