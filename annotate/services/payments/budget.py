"""A study's spending, the budget that limits it, and the confirmation of a cost."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, F, Q, QuerySet, Sum

from annotate.marketplaces import list_market_names
from annotate.marketplaces.values import Visibility, format_money
from annotate.models.assignments import Assignment, AssignmentStatus
from annotate.models.batches import Batch, BatchState
from annotate.models.payments import UNPAID_STATES, Payment, PaymentKind, PaymentState
from annotate.models.postings import MarketSession, Posting
from annotate.models.studies import Study
from annotate.models.workers import WorkerStatus
from annotate.services.assignments.slots import build_payable_filter
from annotate.services.core.audit import log_event
from annotate.services.core.database import lock_study
from annotate.services.core.editing import lock_active_study
from annotate.services.payments import screen_outs
from annotate.services.payments.capacity import (
    list_capacity_consumers,
    list_pending_submissions,
    list_unstopped_manual_postings,
)
from protocols.errors import InputError

# Rewards for work without a posting. They enter the ledger when they are billed.
IS_MANUAL_REWARD = Q(kind=PaymentKind.REWARD, submission=None)


@dataclass(frozen=True)
class Spending:
    """A study's totals in cents, fees included. `reserved` is the cost of possible future
    submissions.
    """

    paid: int
    owed: int
    reserved: int
    budget: int | None

    @property
    def committed(self) -> int:
        return self.paid + self.owed + self.reserved

    @property
    def left(self) -> int | None:
        return None if self.budget is None else self.budget - self.committed


def compute_spending(study: Study) -> Spending:
    """Return the amounts that `study` has paid, owes and has reserved."""
    payment_cost = F("cents") + F("fee")
    # An erased worker's assignments are deleted, so their billed rewards offset no earnings.
    offsets_earnings = IS_MANUAL_REWARD & ~Q(worker__status=WorkerStatus.ERASED)
    cent_totals = Payment.objects.filter(study=study).aggregate(
        paid=Sum(payment_cost, filter=Q(state=PaymentState.CONFIRMED), default=0),
        unpaid=Sum(payment_cost, filter=Q(state__in=UNPAID_STATES), default=0),
        billed=Sum("cents", filter=offsets_earnings, default=0),
    )
    batches = list(study.batches.filter(reward__gt=0).select_related("recruitment"))
    manual_markets = list_market_names(has_postings=False)
    manual_batches = [batch for batch in batches if batch.market in manual_markets]
    assignments = Assignment.objects.filter(batch__in=manual_batches)
    submitted_counts = dict(
        assignments.exclude(status=AssignmentStatus.OPEN).values_list("batch").annotate(Count("pk"))
    )
    earned_cents = sum(batch.reward * submitted_counts.get(batch.pk, 0) for batch in manual_batches)
    owed_cents = cent_totals["unpaid"] + max(earned_cents - cent_totals["billed"], 0)
    return Spending(cent_totals["paid"], owed_cents, compute_reserve(batches), study.budget)


def compute_reserve(paid_batches: list[Batch]) -> int:
    """Return the cents that `paid_batches` reserve for future submissions.

    A link batch reserves its unfilled slots unless it is closed, and its payable claims that hold
    no slot.
    """
    manual_markets = list_market_names(has_postings=False)
    manual_batches = [batch for batch in paid_batches if batch.market in manual_markets]
    slot_cents = sum(
        batch.reward * (batch.slot_count - batch.counted_submissions)
        for batch in manual_batches
        if batch.state != BatchState.CLOSED
    )
    slotless_claims = Assignment.objects.filter(
        build_payable_filter(), batch__in=manual_batches, holds_slot=False
    )
    claim_cents: int = slotless_claims.aggregate(cents=Sum("batch__reward", default=0))["cents"]
    return slot_cents + claim_cents + _compute_posting_reserve(paid_batches)


def _compute_posting_reserve(paid_batches: list[Batch]) -> int:
    """Return the cost of the unused capacity of the postings of `paid_batches`.

    Once a batch is closed and its postings are stopped, only sessions in progress count. Pending
    submissions and screen-out slots are added to the cost.
    """
    batches = {batch.pk: batch for batch in paid_batches if hasattr(batch, "recruitment")}

    def count_by_batch_and_fee(queryset: QuerySet[Any]) -> Counter[tuple[object, ...]]:
        group_rows = queryset.filter(posting__batch__in=list(batches)).values_list(*group_fields)
        return Counter({row[:-1]: row[-1] for row in group_rows.annotate(Count("pk"))})

    group_fields = ("posting__batch", "posting__fee", "posting__hit__withdrawn")
    used_counts = count_by_batch_and_fee(list_capacity_consumers())
    active_counts = count_by_batch_and_fee(MarketSession.objects.filter(awaiting_submission=True))
    may_be_visible = ~Q(visibility=Visibility.STOPPED) & ~Q(attempted_at=None)
    postings = Posting.objects.filter(batch__in=list(batches))
    groups = postings.values_list("batch", "fee", "hit__withdrawn")
    queryset = groups.annotate(Sum("capacity"), visible_count=Count("pk", filter=may_be_visible))
    pending_counts = count_by_batch_and_fee(list_pending_submissions())
    manual_postings = list_unstopped_manual_postings().filter(batch__in=list(batches))
    recruiting_ids = set(manual_postings.values_list("batch", flat=True))
    recruiting_ids.update(pk for pk, batch in batches.items() if batch.state != BatchState.CLOSED)
    reserved_cents = screen_outs.compute_reserve([batches[pk] for pk in recruiting_ids])
    for batch_id, fee, is_withdrawn, capacity, visible_count in queryset:
        group_key = batch_id, fee, is_withdrawn
        unused_count = max(capacity - used_counts[group_key], 0)
        if (is_withdrawn or batch_id not in recruiting_ids) and not visible_count:
            unused_count = min(unused_count, active_counts[group_key])
        unused_count += pending_counts[group_key]
        reserved_cents += unused_count * (batches[batch_id].recruitment.reward + fee)
    return reserved_cents


@contextmanager
def enforce_budget(study_id: int) -> Iterator[None]:
    """Run the block under the lock of the study `study_id`.

    Raises InputError, which rolls the block back, if the block raised spending above the budget.
    """
    with lock_study(study_id):
        study = Study.objects.get(pk=study_id)
        committed_cents = compute_spending(study).committed if study.budget is not None else 0
        yield
        if study.budget is not None:
            added_cents = compute_spending(study).committed - committed_cents
            require_budget(study, committed_cents, added_cents)


def require_budget(study: Study, committed_cents: int, cost_cents: int) -> None:
    """Raise InputError if a positive `cost_cents` plus `committed_cents` exceeds the budget."""
    if study.budget is not None and cost_cents > 0 and committed_cents + cost_cents > study.budget:
        cost_text, remainder_text, budget_text = (
            format_money(cents, study.currency)
            for cents in (cost_cents, max(study.budget - committed_cents, 0), study.budget)
        )
        raise InputError(
            f"this costs {cost_text}, but {remainder_text} is left of the budget of {budget_text}"
        )


def set_budget(study: Study, new_budget: int | None, actor: str) -> None:
    """Set the budget of `study` to `new_budget`, or remove it if None.

    Raises InputError if `new_budget` is below the committed total.
    """
    with lock_active_study(study.pk):
        committed_cents = compute_spending(study).committed
        if new_budget is not None and new_budget < committed_cents:
            committed_text = format_money(committed_cents, study.currency)
            raise InputError(f"the budget cannot be less than the {committed_text} committed")
        study.budget = new_budget
        study.save(update_fields=["budget"])
        budget_text = "no limit" if new_budget is None else format_money(new_budget, study.currency)
        log_event(study.pk, actor, f"set the budget to {budget_text}")


def require_confirmation(
    total_cents: int, real_money: bool, confirmed_total: int | None, currency: str
) -> None:
    """Raise InputError unless `confirmed_total` equals `total_cents`, in cents of `currency`.

    `confirmed_total` may be None if `total_cents` is zero or is not `real_money`.
    """
    total_text = format_money(total_cents, currency)
    if confirmed_total is None and real_money and total_cents:
        raise InputError(f"this spends real money: confirm the total of {total_text}")
    if confirmed_total not in (None, total_cents):
        raise InputError(f"the total is {total_text}, which is not the amount that was confirmed")
