"""Deletion of a study.

One short transaction sets `Study.deleted_at`, which hides the study and ends all access to it. Its
rows are then purged in many short transactions, so that a large study does not block submissions
to other studies, and an interrupted purge resumes.
"""

import logging
import time
from collections.abc import Iterator
from typing import Any

from django.db.models import SET_NULL, BinaryField, Model, QuerySet
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils import timezone

from annotate.marketplaces.values import format_money
from annotate.models.jobs import Job, JobState, Upload
from annotate.models.postings import Posting, Recruitment, Submission
from annotate.models.studies import Study
from annotate.models.workers import WorkerSession
from annotate.services.batches.progress import list_batches_with_status
from annotate.services.batches.status import BatchStatus, report_status
from annotate.services.core.database import get_or_raise, lock_study
from annotate.services.core.jobs import HEARTBEAT_TIMEOUT
from annotate.services.core.storage import request_compaction
from annotate.services.payments.budget import compute_spending
from protocols.errors import InputError

logger = logging.getLogger(__name__)

ROWS_PER_TRANSACTION = 2_000
# A binary field holds up to a few megabytes.
BINARY_ROWS_PER_TRANSACTION = 2
# How long one run of `purge_deleted_studies` may delay the other periodic tasks.
PURGE_TIME_LIMIT_SECONDS = 1


def list_deletion_blockers(study: Study) -> list[str]:
    """Return the reasons why `study` cannot be deleted now, each a clause for the user."""
    blockers = []
    for batch in list_batches_with_status(study):
        status = report_status(batch).status
        if status == BatchStatus.CLOSING:
            blockers.append(f"batch {batch.number} is still listed on its marketplace")
        elif status not in (BatchStatus.CLOSED, BatchStatus.CLOSED_HERE):
            blockers.append(f"batch {batch.number} is not closed")
    spending = compute_spending(study)
    if spending.owed:
        blockers.append(f"{format_money(spending.owed, study.currency)} is owed to workers")
    if spending.reserved:
        reserved_text = format_money(spending.reserved, study.currency)
        blockers.append(f"{reserved_text} is reserved for work that may still be submitted")
    if Submission.objects.filter(posting__batch__study=study, decision__gt="").exists():
        blockers.append("a review decision has not reached the marketplace")
    copy_jobs = Job.objects.filter(kind="copy_items", arguments__source=study.pk)
    if copy_jobs.filter(state__in=(JobState.WAITING, JobState.RUNNING)).exists():
        blockers.append("its items are being copied to a clone")
    return blockers


def require_deletable(study: Study) -> None:
    """Raise InputError, with the reasons of `list_deletion_blockers`, if `study` has any."""
    if blockers := list_deletion_blockers(study):
        raise InputError(f"the study cannot be deleted yet: {'; '.join(blockers)}")


def delete_study(study: Study, confirmed_name: str, actor: str) -> None:
    """Mark `study` as deleted and revoke its links. `purge_deleted_studies` deletes its rows later.

    Raises InputError if `confirmed_name` is not its name or if it has a deletion blocker, and
    NotFoundError if it is already deleted. Callers must check that `actor` owns it.
    """
    with lock_study(study.pk):
        study = get_or_raise(Study.objects.all(), pk=study.pk, deleted_at=None)
        if confirmed_name.split() != study.name.split():
            raise InputError(f"nothing was deleted: the study's name is {study.name!r}")
        require_deletable(study)
        # `archived` rejects the changes of requests that loaded the study before this commit, and
        # the empty name lets a new study take the old one.
        Study.objects.filter(pk=study.pk).update(deleted_at=timezone.now(), archived=True, name="")
        WorkerSession.objects.filter(worker__study=study).update(revoked=True)
        study.open_links.all().delete()
        Recruitment.objects.filter(batch__study=study).delete()
        Posting.objects.filter(batch__study=study).update(poll_at=None)
        _cancel_waiting_jobs(study)
    # The audit log is deleted with the study.
    logger.warning("%s deleted the study %s", actor, study.key)


def purge_study(study: Study, deadline: float = float("inf")) -> bool:
    """Delete the rows of the deleted `study`, and return whether none remains.

    It stops when `time.monotonic()` passes `deadline`, and deletes nothing while a job of `study`
    is running.
    """
    with lock_study(study.pk):
        _cancel_waiting_jobs(study)
    heartbeat_cutoff = timezone.now() - HEARTBEAT_TIMEOUT
    if study.jobs.filter(state=JobState.RUNNING, heartbeat_at__gte=heartbeat_cutoff).exists():
        return False
    study_row = Study.objects.filter(pk=study.pk, deleted_at__isnull=False)
    # Uploads and items come first, since deleting a job or a batch would only unlink them.
    for queryset in (Upload.objects.filter(job__study=study), study.items.all(), study_row):
        for chunk in _iterate_deletion_chunks(queryset):
            with lock_study(study.pk):
                chunk.delete()
                if chunk.model is Study:
                    request_compaction()
                    return True
            if time.monotonic() > deadline:
                return False
    return True


def purge_deleted_studies() -> None:
    """Purge deleted studies for up to about `PURGE_TIME_LIMIT_SECONDS`. A periodic task."""
    deadline = time.monotonic() + PURGE_TIME_LIMIT_SECONDS
    for study in Study.objects.filter(deleted_at__isnull=False):
        purge_study(study, deadline)


def _cancel_waiting_jobs(study: Study) -> None:
    waiting_jobs = study.jobs.filter(state=JobState.WAITING)
    waiting_jobs.update(state=JobState.FAILED, finished_at=timezone.now())


def _iterate_deletion_chunks(
    queryset: QuerySet[Any], ancestor_models: tuple[type[Model], ...] = ()
) -> Iterator[QuerySet[Any]]:
    """Yield the rows of `queryset` in chunks, each after the rows that depend on it.

    The caller must delete each chunk before it requests the next. Foreign keys from
    `ancestor_models`, whose rows are being deleted further up the recursion, are not followed.
    """
    model = queryset.model
    ancestor_models = (*ancestor_models, model)
    is_binary = any(isinstance(field, BinaryField) for field in model._meta.fields)
    chunk_size = BINARY_ROWS_PER_TRANSACTION if is_binary else ROWS_PER_TRANSACTION
    relations: list[Any] = list(get_candidate_relations_to_delete(model._meta))
    while row_ids := list(queryset.order_by().values_list("pk", flat=True)[:chunk_size]):
        for relation in relations:
            if relation.on_delete is not SET_NULL and relation.related_model not in ancestor_models:
                lookup = {f"{relation.field.name}__in": row_ids}
                dependent_rows = relation.related_model._base_manager.filter(**lookup)
                yield from _iterate_deletion_chunks(dependent_rows, ancestor_models)
        yield model._base_manager.filter(pk__in=row_ids).only("pk")
