"""Two-way synchronization of a posting's visibility with its batch's state.

A pause, resumption or stop on the marketplace's site is copied to the batch. A posting that is not
open is opened only if its batch was resumed on this site, or if a poll found it full. No other data
distinguishes the marketplace's automatic pause of a full posting from a researcher's pause.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from annotate.marketplaces import get_marketplace
from annotate.marketplaces.base import MarketplaceClient, retry_with_backoff
from annotate.marketplaces.values import (
    ListedSubmission,
    ListingSpec,
    MarketplaceError,
    SubmissionStatus,
    Visibility,
)
from annotate.models.batches import Batch, BatchState, Hit
from annotate.models.postings import Posting
from annotate.services.assignments.submissions import close_batch, set_batch_state
from annotate.services.core.database import lock_study
from annotate.services.payments.budget import enforce_budget
from annotate.services.payments.capacity import (
    PAYABLE_STATUSES,
    count_occupied_capacity,
    list_permanently_stopped_postings,
)
from protocols.errors import InputError

TARGET_VISIBILITIES: dict[str, Visibility] = {
    BatchState.OPEN: Visibility.OPEN,
    BatchState.PAUSED: Visibility.PAUSED,
    BatchState.CLOSED: Visibility.STOPPED,
}


def get_target_visibility(posting: Posting) -> Visibility:
    """Return the visibility for the state of `posting.batch`. The posting of a withdrawn HIT is
    STOPPED.
    """
    is_withdrawn = posting.hit_id and Hit.objects.filter(pk=posting.hit_id, withdrawn=True).exists()
    return Visibility.STOPPED if is_withdrawn else TARGET_VISIBILITIES[posting.batch.state]


def require_reopenable(batch: Batch) -> None:
    """Raise InputError if the marketplace of `batch` can never open one of its postings again."""
    if list_permanently_stopped_postings().filter(batch=batch).exists():
        marketplace = get_marketplace(batch.market)
        raise InputError(
            f"batch {batch.number} was stopped on {marketplace.label}, where it cannot be "
            "restarted; replace its missing judgments, or launch a top-up batch"
        )


def send_visibility(client: MarketplaceClient, posting: Posting, spec: ListingSpec) -> None:
    """Set the visibility of `posting`, created from `spec`, to match its batch's state, through
    `client`.

    Raises MarketplaceError if the call fails.
    """
    target = get_target_visibility(posting)
    pauses_when_full = get_marketplace(posting.batch.market).pauses_when_full
    is_opening, is_unchanged = target == Visibility.OPEN, posting.visibility == target
    if is_unchanged and not (is_opening and posting.was_full):
        return
    if is_opening:
        is_needless = pauses_when_full and count_occupied_capacity(posting) >= posting.capacity
    else:
        is_needless = bool(posting.was_full)  # It recruits nobody, and a stop could be final.
    if is_needless:
        update_posting(posting, visibility=target)
        return
    # After an unknown outcome, only a request that was made here may be sent again.
    if is_unchanged:
        update_posting(posting, was_full=False)
    elif not pauses_when_full or (is_opening and posting.visibility != Visibility.DRAFT):
        update_posting(posting, visibility="")
    set_visibility = partial(client.set_visibility, spec, posting.external_id, target)
    try:
        # Only a client that reads the visibility first can tell at once whether a call took effect.
        retry_with_backoff(set_visibility) if pauses_when_full else set_visibility()
    except MarketplaceError as error:
        if is_unchanged and not error.unknown:
            update_posting(posting, was_full=True)
        raise
    update_posting(posting, visibility=target, was_full=False if is_opening else posting.was_full)


def apply_listed_visibility(
    client: MarketplaceClient,
    posting: Posting,
    listed_visibility: Visibility,
    listed_submissions: Sequence[ListedSubmission],
) -> None:
    """Record whether `posting` is full, and copy a change on the marketplace's site to its batch.

    `listed_visibility` was read through `client` just before `listed_submissions`.
    """
    if listed_visibility == Visibility.DRAFT:
        return
    status_counts = Counter(listed_row.status for listed_row in listed_submissions)
    free_count = posting.listed_capacity - sum(status_counts[status] for status in PAYABLE_STATUSES)
    is_open, was_full = listed_visibility == Visibility.OPEN, bool(posting.was_full)
    has_changed = listed_visibility != posting.visibility and (is_open or not was_full)
    if has_changed and listed_visibility == Visibility.STOPPED:
        # The posting may be full, if the list lags or a submission was returned between the calls.
        has_changed = free_count > status_counts[SubmissionStatus.WORKING]
        if has_changed and (posting_state := client.fetch_posting(posting.external_id)):
            was_full = posting_state.visibility != Visibility.STOPPED
            has_changed = not was_full
    is_final = posting.visibility == Visibility.STOPPED and posting.was_full is False
    is_full = not is_final and (free_count <= 0 or (was_full and not is_open))
    if posting.was_full != is_full:
        update_posting(posting, was_full=is_full)
    if has_changed:
        _copy_visibility(posting, listed_visibility)


def _copy_visibility(posting: Posting, listed_visibility: Visibility) -> None:
    """Store `listed_visibility` in `posting`, and in its batch unless the batch has a newer
    state.
    """
    batch = posting.batch
    actor = f"{get_marketplace(batch.market).label}'s site"
    with lock_study(batch.study_id):
        batch.refresh_from_db(fields=["state", "closed_at", "counted_submissions", "slot_count"])
        if listed_visibility == Visibility.STOPPED:
            close_batch(batch, actor)
        elif listed_visibility == Visibility.PAUSED:
            # An empty visibility means that a resumption here has not reached the marketplace.
            if batch.state == BatchState.OPEN and posting.visibility:
                set_batch_state(batch, BatchState.PAUSED, actor, "paused")
        elif posting.visibility == TARGET_VISIBILITIES[batch.state]:
            with suppress(InputError), enforce_budget(batch.study_id):
                if batch.counted_submissions < batch.slot_count and not batch.study.archived:
                    set_batch_state(batch, BatchState.OPEN, actor, "resumed")
        update_posting(posting, visibility=listed_visibility)


def update_posting(posting: Posting, **field_values: object) -> None:
    """Set `field_values` on `posting` and on its row, under the study's lock."""
    with lock_study(posting.batch.study_id):
        Posting.objects.filter(pk=posting.pk).update(**field_values)
    for field_name, field_value in field_values.items():
        setattr(posting, field_name, field_value)
