"""Taking and releasing the slots of HITs. Every change happens under the study's lock."""

from collections import Counter

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from annotate.models.assignments import Assignment, AssignmentStatus
from annotate.models.batches import Batch, Hit
from annotate.services.core.database import execute_sql

_TAKE_SLOT_SQL = """
    UPDATE annotate_hit SET free_slots = free_slots - 1 WHERE id = %s AND free_slots > 0
    RETURNING id
"""


def take_slot(hit_id: int) -> bool:
    """Take a free slot of the HIT `hit_id`, and return whether a slot was free."""
    return bool(execute_sql(_TAKE_SLOT_SQL, hit_id))


def release_slots(assignments: QuerySet[Assignment]) -> None:
    """Release the slots that `assignments` hold. The caller holds the study's lock.

    A withdrawn HIT's slot is removed from its batch, whose `counted_submissions` must already
    exclude that slot.
    """
    slot_holders = assignments.filter(holds_slot=True)
    for hit_id, slot_count in Counter(slot_holders.values_list("hit_id", flat=True)).items():
        hit_row = Hit.objects.filter(pk=hit_id)
        if not hit_row.filter(withdrawn=False).update(free_slots=F("free_slots") + slot_count):
            remaining_count = F("slot_count") - slot_count
            withdrawn_count = F("withdrawn_slot_count") + slot_count
            hit_row.update(slot_count=remaining_count, withdrawn_slot_count=withdrawn_count)
            Batch.objects.filter(pk__in=hit_row.values("batch")).update(slot_count=remaining_count)
    slot_holders.update(holds_slot=False)


def build_payable_filter() -> Q:
    """Return a filter for the claims whose reward is reserved, with or without a slot."""
    return Q(status=AssignmentStatus.OPEN, payable_until__gt=timezone.now(), session__revoked=False)


def build_budgeted_filter() -> Q:
    """Return a filter for the claims whose reserved reward counts against a budget."""
    return build_payable_filter() & Q(batch__study__budget__isnull=False)


def release_claims(assignments: QuerySet[Assignment]) -> None:
    """Release the slots of the `assignments` whose status is OPEN. The caller holds the lock.

    A claim that matches `build_budgeted_filter` only expires, since the budget may not cover both
    that claim and the next claim on its slot. `release_funded_claims` then releases its slot.
    """
    open_claims, now = assignments.filter(status=AssignmentStatus.OPEN), timezone.now()
    open_claims.filter(build_budgeted_filter(), expires_at__gt=now).update(expires_at=now)
    release_slots(open_claims.exclude(build_budgeted_filter()))
