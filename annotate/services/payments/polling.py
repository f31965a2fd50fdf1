"""The scheduling of marketplace calls: poll intervals, periodic tasks and time-limited passes."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max, Q
from django.utils import timezone

from annotate.marketplaces import get_marketplace
from annotate.marketplaces.values import MarketplaceError, SubmissionStatus
from annotate.models.batches import Batch
from annotate.models.jobs import Job, JobState, Queue
from annotate.models.payments import (
    IN_FLIGHT_STATES,
    IS_BONUS,
    UNPAID_STATES,
    Payment,
    PaymentState,
)
from annotate.models.postings import Posting, SessionOutcome, Submission
from annotate.models.studies import Study
from annotate.services.core.database import lock_study
from annotate.services.core.jobs import PAY_JOB, SYNC_MARKET_JOB, enqueue_job, enqueue_market_sync
from annotate.services.payments.capacity import list_late_submissions
from protocols.errors import InputError

# The stored kind of the job that reads any marketplace's export file.
EXPORT_JOB = "prolific_export"
SHORT_INTERVAL = timedelta(seconds=5)
MEDIUM_INTERVAL = timedelta(minutes=5)
LONG_INTERVAL = timedelta(hours=1)
MAX_CONSECUTIVE_FAILURES = 5
# After this time a pass ends and its job is enqueued again, so that other jobs are not starved.
MAX_PASS_SECONDS = 20

IS_PENDING_BONUS = IS_BONUS & Q(
    manual=False, submission__isnull=False, state__in=(PaymentState.OWED, *IN_FLIGHT_STATES)
)
IS_PENDING_MESSAGE = Q(needs_message=True, state=PaymentState.CONFIRMED)
# A timed-out submission can still be approved on the marketplace's site.
_IS_UNSETTLED = Q(status__in=(SubmissionStatus.WORKING, SubmissionStatus.SUBMITTED)) | Q(
    status=SubmissionStatus.TIMED_OUT, payments__state__in=UNPAID_STATES
)
_IS_UNFINISHED_JOB = Q(state__in=(JobState.WAITING, JobState.RUNNING))


class PassResult(NamedTuple):
    """The outcome of `run_pass`. `is_complete` is true if every call was attempted."""

    success_count: int
    last_error: MarketplaceError | None
    is_complete: bool

    @property
    def should_continue(self) -> bool:
        """Whether calls remain and the marketplace responds, so another pass can start now."""
        return bool(self.success_count) and (not self.is_complete or self.is_retryable)

    @property
    def is_retryable(self) -> bool:
        return bool(self.last_error and self.last_error.retryable)


def run_pass(api_calls: Iterable[Callable[[], None]]) -> PassResult:
    """Run `api_calls` in order for up to MAX_PASS_SECONDS, continuing after a MarketplaceError.

    Consecutive retryable errors back off exponentially. MAX_CONSECUTIVE_FAILURES errors, or one
    error with `retry_after`, end the pass, which then reports no success.
    """
    deadline = time.monotonic() + MAX_PASS_SECONDS
    success_count, failure_count, last_error = 0, 0, None
    for api_call in api_calls:
        if time.monotonic() > deadline and success_count:
            return PassResult(success_count, last_error, is_complete=False)
        try:
            api_call()
        except MarketplaceError as error:
            failure_count, last_error = failure_count + 1, error
            if failure_count == MAX_CONSECUTIVE_FAILURES or error.retry_after:
                return PassResult(0, error, is_complete=False)
            time.sleep(0.02 * (2**failure_count - 2) if error.retryable else 0)
        else:
            success_count, failure_count = success_count + 1, 0
    return PassResult(success_count, last_error, is_complete=True)


def enqueue_payments(study_id: int) -> None:
    """Enqueue the job that sends the pending decisions and bonuses of study `study_id`."""
    enqueue_job(study_id, PAY_JOB, Queue.QUICK)


def schedule_poll(posting_id: int, delay: timedelta) -> None:
    """Ensure that posting `posting_id` is polled within `delay`. An earlier poll time is kept."""
    deadline = timezone.now() + delay
    is_later = Q(poll_at=None) | Q(poll_at__gt=deadline)
    Posting.objects.filter(is_later, pk=posting_id).update(poll_at=deadline)


def compute_next_poll(posting: Posting, polled_at: datetime) -> datetime | None:
    """Return the time at which to poll `posting` after a poll at `polled_at`, or None if the
    posting's state is final.
    """
    batch, recruitment = posting.batch, posting.batch.recruitment
    active_sessions = posting.market_sessions.filter(awaiting_submission=True)
    if active_sessions.exists():
        # Unless active submissions are listed, nothing changes before a worker finishes.
        expects_change = (
            get_marketplace(batch.market).lists_active_submissions
            or active_sessions.filter(outcome=SessionOutcome.FINISHED).exists()
        )
        if expects_change and recruitment.endpoint:
            return timezone.now() + SHORT_INTERVAL
        return timezone.now() + min(_compute_idle_interval(posting), MEDIUM_INTERVAL)
    time_limit = timedelta(seconds=recruitment.allowed_seconds)
    is_expired = batch.closed_at and batch.closed_at + time_limit < polled_at
    is_unpublished = recruitment.endpoint and not posting.attempted_at
    is_unsettled = _IS_UNSETTLED | Q(pk__in=list_late_submissions().filter(posting=posting))
    if is_unpublished or (is_expired and not posting.submissions.filter(is_unsettled).exists()):
        return None
    return timezone.now() + _compute_idle_interval(posting)


def _compute_idle_interval(posting: Posting) -> timedelta:
    """Return the poll interval of `posting`: a tenth of the time since its last change.

    The lower bound limits the posting's batch to one call per second.
    """
    batch = posting.batch
    if not (batch.recruitment.endpoint and posting.attempted_at):
        return LONG_INTERVAL
    last_poll = posting.submissions.aggregate(time=Max("polled_at", default=posting.attempted_at))
    idle_time: timedelta = timezone.now() - last_poll["time"]
    posting_count, max_interval = 1, MEDIUM_INTERVAL
    if get_marketplace(batch.market).posts_each_hit:
        posting_count, max_interval = batch.hit_count, LONG_INTERVAL
    min_interval = max(timedelta(seconds=posting_count), 2 * SHORT_INTERVAL)
    return min(max(idle_time / 10, min_interval), max_interval)


def poll_study(study: Study) -> None:
    """Enqueue a poll of every posting of `study`, including settled postings, and enqueue its
    pending payments.
    """
    with lock_study(study.pk):
        for batch in study.batches.filter(recruitment__endpoint__gt=""):
            batch.postings.update(poll_at=timezone.now())
            enqueue_market_sync(batch)
        enqueue_payments(study.pk)


def request_poll(study: Study) -> None:
    """Call `poll_study`. Raises InputError if no batch of `study` has an endpoint to poll."""
    if not study.batches.filter(recruitment__endpoint__gt="").exists():
        raise InputError("no batch was launched with API credentials; upload an export instead")
    poll_study(study)


def poll_markets() -> None:
    """Periodic task: enqueue a sync for each batch that has a due posting and no sync job."""
    sync_jobs = Job.objects.filter(_IS_UNFINISHED_JOB, kind=SYNC_MARKET_JOB)
    busy_batch_ids = {job.arguments["batch"] for job in sync_jobs}
    due_batch_ids = Posting.objects.filter(poll_at__lte=timezone.now()).values("batch")
    for batch in Batch.objects.filter(pk__in=due_batch_ids).exclude(pk__in=busy_batch_ids):
        enqueue_market_sync(batch)


def poll_payments() -> None:
    """Periodic task: enqueue a pay job for each study that has pending decisions or bonuses and no
    pay job.
    """
    pay_jobs = Job.objects.filter(_IS_UNFINISHED_JOB, kind=PAY_JOB)
    pending_bonuses = Payment.objects.filter(IS_PENDING_BONUS | IS_PENDING_MESSAGE).order_by()
    decided_submissions = Submission.objects.filter(decision__gt="").order_by()
    study_ids = {
        *pending_bonuses.values_list("study", flat=True).distinct(),
        *decided_submissions.values_list("worker__study", flat=True).distinct(),
    }
    for study_id in study_ids - set(pay_jobs.values_list("study", flat=True)):
        enqueue_payments(study_id)
