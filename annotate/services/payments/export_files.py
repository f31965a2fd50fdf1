"""Reconciling a batch that has no API with the export files of its marketplace.

An export has no timestamp, and files can be uploaded in any order. A status is therefore never
replaced by an earlier status.
"""

from collections.abc import Sequence
from dataclasses import replace

from django.db.models import Max, Q
from django.utils import timezone

from annotate.marketplaces import get_marketplace
from annotate.marketplaces.values import ListedSubmission, SubmissionStatus
from annotate.models.batches import Batch
from annotate.models.postings import Posting
from annotate.services.core.audit import log_event
from annotate.services.core.database import lock_study
from annotate.services.payments import reconciliation
from annotate.services.payments.identities import hash_erased_id
from protocols.errors import InputError

# The order in which a submission can have its statuses. A reversed rejection is an exception, so
# it takes effect when the submission is approved.
_STATUS_ORDER = (
    *(SubmissionStatus.WORKING, SubmissionStatus.TIMED_OUT, SubmissionStatus.SUBMITTED),
    *(SubmissionStatus.REJECTED, SubmissionStatus.RETURNED, SubmissionStatus.SCREENED_OUT),
    SubmissionStatus.APPROVED,
)


def reconcile_export(
    batch: Batch, listed_submissions: Sequence[ListedSubmission], actor: str
) -> int:
    """Apply an export file's `listed_submissions` to `batch`. Return the count of matched sessions.

    Raises InputError if no session matches.
    """
    posting = batch.postings.get()
    listed_ids = {(listed_row.id, listed_row.worker_id) for listed_row in listed_submissions}
    claimed_ids = posting.market_sessions.values_list("session__external_id", "claimed_id")
    match_count = sum(id_pair in listed_ids for id_pair in claimed_ids)
    if not match_count:
        raise InputError(
            f"no worker in this export has entered batch {batch.number}; is it of another study?"
        )
    polled_at, current_rows = timezone.now(), _advance_statuses(posting, listed_submissions)
    reconciliation.reconcile_posting(posting, current_rows, polled_at)
    # Even an old export lists every real session that started before the latest one in it.
    verified_sessions = posting.market_sessions.filter(verified=True)
    latest_start = verified_sessions.aggregate(time=Max("session__created_at"))["time"]
    is_unlisted = Q(submission=None, session__created_at__lt=latest_start)
    reconciliation.expire_sessions(posting, is_unlisted)
    market_label = get_marketplace(batch.market).label
    audit_message = f"uploaded {market_label}'s export for batch {batch.number}"
    if outdated_count := len(set(listed_submissions) - set(current_rows)):
        audit_message += f"; an earlier upload has a later status for {outdated_count} of its rows"
    log_event(batch.study_id, actor, audit_message)
    return match_count


def _advance_statuses(
    posting: Posting, listed_submissions: Sequence[ListedSubmission]
) -> list[ListedSubmission]:
    """Return `listed_submissions`, each with the latest status that any export of `posting` had.

    Stores the hashed ids of returned submissions, which may never get a row of their own.
    """
    with lock_study(posting.batch.study_id):
        posting.refresh_from_db(fields=["returned_id_hashes"])
        returned_hashes = set(posting.returned_id_hashes or ()) | {
            hash_erased_id(listed_row.id)
            for listed_row in listed_submissions
            if listed_row.status == SubmissionStatus.RETURNED
        }
        posting.returned_id_hashes = sorted(returned_hashes)
        posting.save(update_fields=["returned_id_hashes"])
    stored_statuses = dict(posting.submissions.values_list("external_id", "status"))

    def get_latest_status(listed_row: ListedSubmission) -> SubmissionStatus:
        statuses = [listed_row.status, stored_statuses.get(listed_row.id, listed_row.status)]
        if hash_erased_id(listed_row.id) in returned_hashes:
            statuses.append(SubmissionStatus.RETURNED)
        return max(map(SubmissionStatus, statuses), key=_STATUS_ORDER.index)

    return [replace(row, status=get_latest_status(row)) for row in listed_submissions]
