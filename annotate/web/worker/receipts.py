"""The part of a session's last page that states which submissions are stored."""

from typing import NamedTuple

from annotate.models.workers import WorkerStatus
from annotate.services.assignments.receipts import can_resume, list_unsubmitted_assignments
from annotate.services.assignments.sessions import SessionContext
from annotate.services.core.urls import build_session_path
from annotate.services.items import get_display_items
from annotate.services.workers.grading import find_last_failed_attempt
from annotate.web.markup import detect_direction


class UnsubmittedHit(NamedTuple):
    """A claimed HIT without a submission. `path` is its form's URL, or "" if it is withheld."""

    first_sentence: str
    direction: str
    path: str


def build_receipt(session: SessionContext) -> dict[str, object]:
    """Return the variables of the template `worker/receipt.html` for `session`."""
    unsubmitted_hits = []
    for claim in list_unsubmitted_assignments(session):
        text = get_display_items(claim.item_ids[:1])[0].text
        direction = detect_direction(text, session.protocol)
        hit_path = f"{build_session_path(session.token)}{claim.pk}/"
        unsubmitted_hits.append(
            UnsubmittedHit(text, direction, hit_path if can_resume(session, claim) else "")
        )
    is_screened_out = session.status == WorkerStatus.SCREENED_OUT
    failed_attempt = find_last_failed_attempt(session.worker_id) if is_screened_out else None
    return {"unsubmitted_hits": unsubmitted_hits, "failed_attempt": failed_attempt}
