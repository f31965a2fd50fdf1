"""The handlers of the jobs that call a marketplace or read its export."""

from collections.abc import Callable
from functools import partial

from annotate.marketplaces import get_marketplace
from annotate.models.batches import Batch
from annotate.models.jobs import Job
from annotate.services.core.jobs import RetryLaterError, enqueue_market_sync, extract_uploads
from annotate.services.payments import dispatch, export_files, polling, publication


def run_pay_job(job: Job) -> None:
    """Send the pending decisions and bonuses of `job.study`, and look up the in-flight payments."""
    study_id, message_ids = job.study_id, dispatch.list_pending_messages(job.study_id)
    api_calls = [
        *(partial(dispatch.send_decision, pk) for pk in dispatch.list_pending_decisions(study_id)),
        *(partial(dispatch.send_bonus, pk) for pk in dispatch.list_pending_bonuses(study_id)),
        *(partial(dispatch.send_bonus_reason, pk) for pk in message_ids),
    ]
    _schedule_next_pass(polling.run_pass(api_calls), partial(polling.enqueue_payments, study_id))


def run_sync_market_job(job: Job) -> None:
    """Publish, pause or stop the postings of `job`'s batch, and reconcile their submissions."""
    batches = Batch.objects.filter(pk=job.arguments["batch"], recruitment__isnull=False)
    if batch := batches.select_related("study", "recruitment").first():
        _schedule_next_pass(publication.sync_batch(batch), partial(enqueue_market_sync, batch))


def run_prolific_export_job(job: Job) -> dict[str, int]:
    """Reconcile `job`'s batch with the uploaded export file, for any marketplace."""
    batch = job.study.batches.get(pk=job.arguments["batch"])
    with extract_uploads(job) as [path]:
        submissions = get_marketplace(batch.market).read_export(path)
    return {"matched": export_files.reconcile_export(batch, submissions, job.arguments["actor"])}


def _schedule_next_pass(pass_result: polling.PassResult, enqueue_next: Callable[[], None]) -> None:
    """Call `enqueue_next` if `pass_result` made progress, or raise RetryLaterError."""
    if pass_result.should_continue:
        enqueue_next()
    elif (error := pass_result.last_error) and error.retryable:
        raise RetryLaterError(str(error), error.retry_after)
