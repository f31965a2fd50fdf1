"""The isolation of sessions that claim one marketplace id, until the marketplace verifies a
session.

The ids in an entry URL are unsigned, and worker ids are not secret. So a new session shares a
`Worker` only with sessions that cannot be another person's. Otherwise it gets a provisional worker,
with no external id, and its assignments are transferred to the id's worker when the marketplace
lists the submission.

Callers hold the study's lock.
"""

import hashlib

from django.db.models import Q, QuerySet

from annotate.models.assignments import Assignment, AssignmentStatus
from annotate.models.payments import Payment
from annotate.models.postings import MarketSession, Posting
from annotate.models.workers import Worker, WorkerSession, WorkerStatus
from annotate.services.workers.enrollment import UNCONSENTED_STATUSES, enroll_worker

_ADMISSION_FIELDS = ("status", "consent_text", "consented_at")


def resolve_worker(posting: Posting, claimed_id: str, ip_hash: str) -> Worker:
    """Return the worker for a new session on `posting` that claims `claimed_id` from `ip_hash`."""
    study, market = posting.batch.study, posting.batch.market
    id_owner = enroll_worker(study.pk, market, claimed_id)
    verified_hits = _list_submitted_work(id_owner).filter(session__market_session__verified=True)
    is_capped = study.hit_cap is not None and verified_hits.count() >= study.hit_cap
    is_screened_out = id_owner.status == WorkerStatus.SCREENED_OUT and _is_verified(id_owner)
    is_barred = id_owner.status == WorkerStatus.BLOCKED or id_owner.excluded
    if is_capped or is_screened_out or is_barred:
        return id_owner  # This worker gets no HIT, so sharing them affects no work.
    provisional_workers = study.workers.filter(
        market=market, external_id="", sessions__market_session__claimed_id=claimed_id
    )
    for worker in (id_owner, *provisional_workers.distinct()):
        if not _list_conflicting_sessions(worker, posting, ip_hash).exists():
            return worker
    return _create_provisional_worker(id_owner)


def verify_identity(market_session: MarketSession) -> Worker:
    """Record that the marketplace lists the ids of `market_session`. Return the worker who owns the
    ids.
    """
    session_worker = Worker.objects.get(sessions=market_session.session_id)
    study_id, market = session_worker.study_id, session_worker.market
    id_owner = enroll_worker(study_id, market, market_session.claimed_id)
    if session_worker != id_owner and _is_verified(id_owner):
        _merge_session(market_session, session_worker, id_owner)
    elif session_worker != id_owner:
        _transfer_external_id(id_owner, session_worker)
        id_owner = session_worker
    market_session.verified = True
    market_session.save(update_fields=["verified"])
    market_session.session.refresh_from_db()
    return id_owner


def hash_erased_id(submission_id: str) -> str:
    """Return the tombstone for an erased `submission_id`, which prevents a poll from restoring the
    submission.
    """
    return f"erased-{hashlib.sha256(submission_id.encode()).hexdigest()[:40]}"


def _list_conflicting_sessions(
    worker: Worker, posting: Posting, ip_hash: str
) -> QuerySet[WorkerSession]:
    """Return the sessions of `worker` that conflict with a session on `posting` from `ip_hash`.

    A session conflicts if it is unverified and has another IP hash, or holds HITs of `posting`.
    """
    may_be_other_person = Q(market_session__verified=False) & ~Q(address_hash=ip_hash)
    holds_hits = Q(market_session__posting=posting, assignments__isnull=False)
    return worker.sessions.filter(may_be_other_person | holds_hits)


def _is_verified(worker: Worker) -> bool:
    verified_sessions = worker.sessions.filter(market_session__verified=True)
    return worker.submissions.exists() or verified_sessions.exists()


def _create_provisional_worker(id_owner: Worker) -> Worker:
    """Create a worker with no external id, who inherits the consent and screening status of
    `id_owner` only if `id_owner` is verified and active.
    """
    is_admitted = id_owner.status == WorkerStatus.ACTIVE and _is_verified(id_owner)
    admission = {field: getattr(id_owner, field) for field in _ADMISSION_FIELDS if is_admitted}
    return enroll_worker(id_owner.study_id, id_owner.market, **admission)


def _transfer_external_id(source_worker: Worker, target_worker: Worker) -> None:
    """Move the id and any block from the unverified `source_worker` to `target_worker`.

    Assignments are not moved.
    """
    target_worker.external_id, source_worker.external_id = source_worker.external_id, ""
    if source_worker.status == WorkerStatus.BLOCKED:
        target_worker.status = source_worker.status
    source_worker.save(update_fields=["external_id"])
    target_worker.save(update_fields=["external_id", "status"])


def _merge_session(
    market_session: MarketSession, source_worker: Worker, target_worker: Worker
) -> None:
    """Move `market_session` from `source_worker` to `target_worker`, and evict its conflicts."""
    session, posting = market_session.session, market_session.posting
    conflicts = _list_conflicting_sessions(target_worker, posting, session.address_hash)
    unverified_sessions = conflicts.filter(market_session__verified=False)
    if unverified_ids := set(unverified_sessions.values_list("pk", flat=True)):
        _move_sessions(unverified_ids, target_worker, _create_provisional_worker(target_worker))
    if target_worker.assignments.filter(hit__in=session.assignments.values("hit")).exists():
        return  # A worker has at most one assignment per HIT.
    _move_sessions({session.pk}, source_worker, target_worker)
    if target_worker.status in (*UNCONSENTED_STATUSES, WorkerStatus.SCREENING):
        admission = {field: getattr(source_worker, field) for field in _ADMISSION_FIELDS}
        Worker.objects.filter(pk=target_worker.pk).update(**admission)
    Payment.objects.filter(worker=source_worker).update(worker=target_worker)
    if not source_worker.sessions.exists():
        source_worker.delete()


def _move_sessions(session_ids: set[int], source_worker: Worker, target_worker: Worker) -> None:
    WorkerSession.objects.filter(pk__in=session_ids).update(worker=target_worker)
    Assignment.objects.filter(session__in=session_ids).update(worker=target_worker)
    for worker in (source_worker, target_worker):
        submitted_count = _list_submitted_work(worker).count()
        Worker.objects.filter(pk=worker.pk).update(submitted_count=submitted_count)


def _list_submitted_work(worker: Worker) -> QuerySet[Assignment]:
    return worker.assignments.exclude(status=AssignmentStatus.OPEN)
