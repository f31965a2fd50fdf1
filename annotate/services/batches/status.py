"""A batch's effective status, which equals its stored state once the marketplace has applied that
state.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery

from annotate.marketplaces import get_marketplace, list_market_names
from annotate.marketplaces.values import Visibility
from annotate.models.batches import Batch, BatchState
from annotate.models.postings import MarketSession, Posting
from annotate.services.payments.capacity import (
    list_permanently_stopped_postings,
    list_unstopped_manual_postings,
)


class BatchStatus(StrEnum):
    """The effective status of a batch. A study displays the first status, in this order, that any
    of its batches has.
    """

    UNPUBLISHED = "unpublished"
    OPEN = "open"
    PUBLISHING = "publishing"
    WAITING = "waiting"
    PAUSING = "pausing"
    CLOSING = "closing"
    PAUSED_HERE = "paused_here"
    PAUSED = "paused"
    CLOSED_HERE = "closed_here"
    CLOSED = "closed"


class StatusReport(NamedTuple):
    """A `status`, its `label`, and a `note` on any pending marketplace operation."""

    status: BatchStatus
    label: str
    note: str


_LABELS = {BatchStatus.UNPUBLISHED: "Not published", BatchStatus.WAITING: "No workers yet"}
_NOTES = {
    BatchStatus.UNPUBLISHED: "Publishing it on {market} failed, and is being retried.",
    BatchStatus.PUBLISHING: "It is not fully listed on {market} yet.",
    BatchStatus.WAITING: "Without API credentials, you create its study on {market} yourself.",
    BatchStatus.PAUSING: "It is still listed on {market}, until the request to pause it succeeds.",
    BatchStatus.CLOSING: "It is still listed on {market}, until the request to stop it succeeds.",
    BatchStatus.PAUSED_HERE: "Without API credentials, you must also pause it on {market}.",
    BatchStatus.CLOSED_HERE: (
        "Without API credentials, you must also stop it on {market}. Its unused capacity stays "
        "reserved until you confirm the stop."
    ),
}


def annotate_statuses(batches: QuerySet[Batch]) -> QuerySet[Batch]:
    """Return `batches` with the annotations that `report_status` reads.

    The annotation `last_error` is the last error of one of the batch's postings, or None.
    `stop_is_final` is its marketplace's attribute, and `is_permanently_stopped` is whether such a
    stop has occurred.
    """
    postings = Posting.objects.filter(batch=OuterRef("pk"))
    sessions = MarketSession.objects.filter(posting__batch=OuterRef("pk"))
    # An empty visibility is unknown. If a worker has entered the posting, it was published.
    is_listed = Q(visibility=Visibility.OPEN) | Q(visibility="", market_sessions__isnull=False)
    is_hidden = Q(visibility__in=(Visibility.DRAFT, Visibility.PAUSED, Visibility.STOPPED))
    return batches.annotate(
        endpoint=F("recruitment__endpoint"),
        last_error=Subquery(postings.filter(last_error__gt="").values("last_error")[:1]),
        has_sessions=Exists(sessions),
        stop_is_final=Q(market__in=list_market_names(stop_is_final=True)),
        is_permanently_stopped=Exists(
            list_permanently_stopped_postings().filter(batch=OuterRef("pk"))
        ),
        needs_manual_stop=Exists(list_unstopped_manual_postings().filter(batch=OuterRef("pk"))),
        has_unlisted_posting=Exists(postings.exclude(is_listed).exclude(hit__withdrawn=True)),
        may_be_listed=Exists(postings.filter(~is_hidden, attempted_at__isnull=False)),
    )


def report_status(batch: Batch) -> StatusReport:
    """Return the status of `batch`, which must come from `annotate_statuses`."""
    status = _derive_status(batch)
    note = _NOTES.get(status, "").format(market=get_marketplace(batch.market).label)
    return StatusReport(status, _LABELS.get(status, status.replace("_", " ").capitalize()), note)


def report_study_statuses(study_ids: list[int]) -> dict[int, StatusReport]:
    """Return the first status, in enum order, of each of `study_ids` that has a batch, by id."""
    batches = annotate_statuses(Batch.objects.filter(study__in=study_ids))
    reports = [(batch.study_id, report_status(batch)) for batch in batches]
    return dict(sorted(reports, key=lambda pair: -list(BatchStatus).index(pair[1].status)))


def _derive_status(batch: Any) -> BatchStatus:
    is_open, is_paused = batch.state == BatchState.OPEN, batch.state == BatchState.PAUSED
    if batch.endpoint == "" and is_open:
        return BatchStatus.OPEN if batch.has_sessions else BatchStatus.WAITING
    if batch.endpoint == "" and (is_paused or batch.needs_manual_stop):
        return BatchStatus.PAUSED_HERE if is_paused else BatchStatus.CLOSED_HERE
    if batch.endpoint and is_open and batch.has_unlisted_posting:
        return BatchStatus.UNPUBLISHED if batch.last_error else BatchStatus.PUBLISHING
    if batch.endpoint and not is_open and batch.may_be_listed:
        return BatchStatus.PAUSING if is_paused else BatchStatus.CLOSING
    return BatchStatus(batch.state)
