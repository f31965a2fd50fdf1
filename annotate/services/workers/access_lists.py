"""Allow and block lists, and the worker statuses that follow from them and from screening.

A study has one list of each kind per marketplace. No function here changes submitted assignments or
payments. The audit log receives counts and pseudonyms, never external ids.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import batched, product

from django.contrib.auth.models import User
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce, NullIf

from annotate.marketplaces import get_marketplace
from annotate.models.assignments import Assignment
from annotate.models.postings import MarketSession
from annotate.models.quality import ListEntry, ListKind, ScreeningOutcome
from annotate.models.studies import Role, Study
from annotate.models.workers import Worker, WorkerStatus
from annotate.services.assignments.slots import release_claims
from annotate.services.core.audit import log_event
from annotate.services.core.database import insert_rows
from annotate.services.core.editing import lock_active_study
from annotate.services.workers.moderation import list_workers
from protocols.errors import InputError

MAX_ENTRIES = 20_000
_IDS_PER_QUERY = 10_000
_ENTRY_COLUMNS = ("study_id", "kind", "market", "normalized_id", "external_id")
_BLOCKED_OR_EXCLUDED = Q(status=WorkerStatus.BLOCKED) | Q(excluded=True)
# The label and the filter of each group that `add_workers_from_study` can select.
WORKER_GROUPS = {
    "best": ("Not flagged, blocked or excluded", Q(flag_count=0) & ~_BLOCKED_OR_EXCLUDED),
    "all": ("All workers", Q()),
    "flagged": ("Flagged", Q(flag_count__gt=0)),
    "blocked": ("Blocked or excluded", _BLOCKED_OR_EXCLUDED),
}
_STATUS_BY_OUTCOME: dict[str, WorkerStatus] = {
    ScreeningOutcome.PENDING: WorkerStatus.SCREENING,
    ScreeningOutcome.INELIGIBLE: WorkerStatus.SCREENED_OUT,
    ScreeningOutcome.FAILED: WorkerStatus.SCREENED_OUT,
}

# A marketplace name and an external id.
type _Identity = tuple[str, str]


def normalize_external_id(external_id: str) -> str:
    """Return `external_id` NFKC-normalized and case-folded, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", external_id).casefold().split())


def _get_normalized_ids(workers: QuerySet[Worker]) -> dict[int, str]:
    """Return the normalized external id of each of `workers`, by primary key.

    A worker whom the marketplace has not confirmed has the id that their session claimed.
    """
    claimed_id = MarketSession.objects.filter(session__worker=OuterRef("pk")).values("claimed_id")
    external_id = Coalesce(NullIf("external_id", Value("")), Subquery(claimed_id[:1]), Value(""))
    id_rows = workers.values_list("pk", external_id)
    return {pk: normalize_external_id(raw_id) for pk, raw_id in id_rows}


def compute_statuses(study_id: int, workers: QuerySet[Worker]) -> dict[int, WorkerStatus]:
    """Return the status that each of `workers` should have after consenting, by primary key.

    The allow and block lists of the study `study_id` apply.
    """
    ids_by_pk = _get_normalized_ids(workers)
    entries = ListEntry.objects.filter(study=study_id)
    allow_entries = entries.filter(kind=ListKind.ALLOW)
    restricted_markets = set(allow_entries.values_list("market", flat=True).distinct())
    if len(ids_by_pk) == 1:  # One worker's consent must not load thousands of entries.
        entries = entries.filter(normalized_id__in=ids_by_pk.values())
    entry_keys = set(entries.values_list("kind", "market", "normalized_id"))
    statuses = {}
    for pk, market, outcome in workers.values_list("pk", "market", "screening__outcome"):
        identity = market, ids_by_pk[pk]
        if (ListKind.BLOCK, *identity) in entry_keys:
            statuses[pk] = WorkerStatus.BLOCKED
        elif market in restricted_markets and (ListKind.ALLOW, *identity) not in entry_keys:
            statuses[pk] = WorkerStatus.SCREENED_OUT
        else:
            statuses[pk] = _STATUS_BY_OUTCOME.get(outcome, WorkerStatus.ACTIVE)
    return statuses


def update_statuses(study_id: int, workers: QuerySet[Worker]) -> None:
    """Store the computed statuses of `workers`. The caller holds the lock of `study_id`.

    Blocked and erased workers are skipped. A worker who has not consented can only become blocked.
    """
    workers = workers.exclude(status__in=(WorkerStatus.BLOCKED, WorkerStatus.ERASED))
    old_statuses = dict(workers.values_list("pk", "status"))
    ids_by_status = defaultdict(list)
    for pk, status in compute_statuses(study_id, workers).items():
        has_consented = old_statuses[pk] not in (WorkerStatus.NEW, WorkerStatus.DECLINED)
        if status != old_statuses[pk] and (has_consented or status == WorkerStatus.BLOCKED):
            ids_by_status[status].append(pk)
    for status, worker_ids in ids_by_status.items():
        _set_status(worker_ids, status)


def _set_status(worker_ids: list[int], status: WorkerStatus) -> None:
    """Set the status of the workers `worker_ids`. Blocking also releases their claims."""
    for chunk in batched(worker_ids, _IDS_PER_QUERY, strict=False):
        Worker.objects.filter(pk__in=chunk).update(status=status)
        if status == WorkerStatus.BLOCKED:
            release_claims(Assignment.objects.filter(worker__in=chunk))


def _clear_blocks(study_id: int, worker_ids: list[int]) -> None:
    """Unblock the workers `worker_ids` of `study_id`, without skipping consent or screening."""
    workers = Worker.objects.filter(pk__in=worker_ids)
    blocked_workers = workers.filter(status=WorkerStatus.BLOCKED)
    blocked_workers.filter(consented_at=None).update(status=WorkerStatus.NEW)
    blocked_workers.update(status=WorkerStatus.SCREENING)
    update_statuses(study_id, workers)


def list_entries(study: Study, list_kind: str) -> QuerySet[ListEntry]:
    """Return the entries of the `list_kind` list of `study` for all marketplaces, newest first."""
    return study.list_entries.filter(kind=list_kind).order_by("-pk")


def count_entries(study: Study, list_kind: str) -> dict[str, int]:
    """Return the number of entries in the `list_kind` list of `study`, by marketplace name."""
    entries = study.list_entries.filter(kind=list_kind)
    return dict(entries.values_list("market").annotate(Count("pk")))


def list_external_ids(study_id: int, list_kind: str, market: str) -> list[str]:
    """Return the unerased ids in the `list_kind` list of `study_id` for `market`, oldest first."""
    entries = ListEntry.objects.filter(study=study_id, kind=list_kind, market=market).order_by("pk")
    return list(entries.exclude(external_id="").values_list("external_id", flat=True))


def parse_ids(text: str, market: str) -> list[str]:
    """Return the worker ids in `text`, in the format of the marketplace `market`.

    Raises InputError if `text` has no ids, or has an invalid id, in which case the error includes
    the line number.
    """
    marketplace, worker_ids = get_marketplace(market), []
    for line_number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        try:
            worker_ids += marketplace.parse_worker_ids(line)
        except InputError as error:
            raise InputError(error.cause, line=line_number) from None
    if not worker_ids:
        raise InputError("enter at least one ID or name")
    return worker_ids


def add_ids_from_text(study: Study, list_kind: str, market: str, text: str, actor: str) -> int:
    """Add the ids in `text` to the `list_kind` list for `market`, and return the number of new
    entries.
    """
    return add_entries(study, list_kind, product([market], parse_ids(text, market)), actor)


def list_owned_studies(user: User) -> QuerySet[Study]:
    """Return the studies in which `user` has the owner role."""
    return Study.objects.filter_visible_to(user).filter(Q(role=Role.OWNER))


def add_workers_from_study(
    study: Study,
    list_kind: str,
    user: User,
    source: Study,
    group: str,
    max_count: int | None = None,
    min_hit_count: int = 1,
) -> int:
    """Add workers of `source` to the `list_kind` list of `study`, and return the number of new
    entries.

    Selects up to `max_count` workers of `WORKER_GROUPS[group]` who submitted `min_hit_count` HITs
    or more, highest correlation first. Raises InputError if `user` does not own `source`, or if no
    worker matches.
    """
    if not list_owned_studies(user).filter(pk=source.pk).exists():
        raise InputError("workers can be copied only from a study that you own")
    workers = list_workers(source, sort="-agreement").exclude(external_id="")
    workers = workers.filter(WORKER_GROUPS[group][1], submitted_count__gte=min_hit_count)
    if not (entries := list(workers.values_list("market", "external_id")[:max_count])):
        raise InputError(
            "that study has no matching workers. Its flags must have been computed, and workers "
            "who joined by an open link have no ID"
        )
    return add_entries(study, list_kind, entries, user.get_username())


def add_entries(study: Study, list_kind: str, entries: Iterable[_Identity], actor: str) -> int:
    """Add `entries`, pairs of a marketplace name and an external id, to the `list_kind` list.

    Returns the number of new entries. Raises InputError if the list would exceed `MAX_ENTRIES`.
    """
    external_ids = {(market, normalize_external_id(raw_id)): raw_id for market, raw_id in entries}
    with lock_active_study(study.pk):
        stored_keys = set(list_entries(study, list_kind).values_list("market", "normalized_id"))
        new_rows = [
            (study.pk, str(list_kind), str(market), normalized_id, external_id)
            for (market, normalized_id), external_id in external_ids.items()
            if (market, normalized_id) not in stored_keys
        ]
        if len(stored_keys) + len(new_rows) > MAX_ENTRIES:
            raise InputError(f"a list has at most {MAX_ENTRIES:,} entries")
        if new_rows:
            insert_rows(ListEntry, _ENTRY_COLUMNS, new_rows)
            log_event(study.pk, actor, f"added {len(new_rows):,} to the {list_kind} list")
            update_statuses(study.pk, study.workers.all())
    return len(new_rows)


def remove_entries(
    study: Study, list_kind: str, market: str, entry_id: str | None, actor: str
) -> None:
    """Remove the external id `entry_id` from the `list_kind` list for `market`, or all ids if None.

    Raises InputError if `entry_id` is the last entry of an allow list, since an empty allow list
    admits everyone.
    """
    entries = matched_entries = study.list_entries.filter(kind=list_kind, market=market)
    with lock_active_study(study.pk):
        if entry_id is not None:
            matched_entries = entries.filter(normalized_id=normalize_external_id(entry_id))
            if list_kind == ListKind.ALLOW and matched_entries.count() == entries.count() == 1:
                raise InputError("an empty list would allow everyone; to do that, clear the list")
        if not (deleted_ids := set(matched_entries.values_list("normalized_id", flat=True))):
            return
        matched_entries.delete()
        workers = study.workers.filter(market=market)
        if list_kind == ListKind.BLOCK:
            ids_by_pk = _get_normalized_ids(workers)
            _clear_blocks(study.pk, [pk for pk in ids_by_pk if ids_by_pk[pk] in deleted_ids])
        log_event(study.pk, actor, f"removed {len(deleted_ids):,} from the {list_kind} list")
        update_statuses(study.pk, workers)


def block_worker(worker: Worker, actor: str) -> None:
    """Block `worker`, release their claim, and add their external id to the block list.

    Raises InputError if `worker` is erased.
    """
    with lock_active_study(worker.study_id):
        worker.refresh_from_db()
        if worker.status == WorkerStatus.ERASED:
            raise InputError(f"{worker} is erased")
        if worker.status == WorkerStatus.BLOCKED:
            return
        _set_status([worker.pk], WorkerStatus.BLOCKED)
        log_event(worker.study_id, actor, f"blocked {worker}")
        if worker.external_id:
            add_entries(worker.study, ListKind.BLOCK, [(worker.market, worker.external_id)], actor)
        worker.refresh_from_db()


def unblock_worker(worker: Worker, actor: str) -> None:
    """Unblock `worker`, if they are blocked, and remove their external id from the block list."""
    with lock_active_study(worker.study_id):
        worker.refresh_from_db()
        if worker.status != WorkerStatus.BLOCKED:
            return
        log_event(worker.study_id, actor, f"unblocked {worker}")
        external_id = _get_normalized_ids(Worker.objects.filter(pk=worker.pk))[worker.pk]
        remove_entries(worker.study, ListKind.BLOCK, worker.market, external_id, actor)
        _clear_blocks(worker.study_id, [worker.pk])
        worker.refresh_from_db()
