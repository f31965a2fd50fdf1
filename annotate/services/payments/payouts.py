"""Manual payments: rewards on invite links, and bonuses for batches without an endpoint.

A payout batch's amounts are immutable. Later submissions are billed in the next payout batch, so no
payment is in two payout batches, and no payment outside a payout batch is marked as paid.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Count, Max, Q, QuerySet, Sum

from annotate.marketplaces import list_market_names
from annotate.marketplaces.values import format_amount
from annotate.models.assignments import Assignment, AssignmentStatus
from annotate.models.payments import Payment, PaymentKind, PaymentState
from annotate.models.studies import Study
from annotate.models.workers import Worker
from annotate.services.core.audit import log_event
from annotate.services.core.database import NotFoundError, lock_study
from annotate.services.payments import ledger
from annotate.services.payments.budget import IS_MANUAL_REWARD
from protocols.errors import InputError

PAYOUT_COLUMNS = ("sheet", "worker", "name", "amount", "currency", "state", "verified")


class Debt(NamedTuple):
    """The amount owed to `worker` in manual payments. `unbatched_cents` is the part in no payout
    batch.
    """

    worker: Worker
    hit_count: int
    earned_cents: int
    owed_cents: int
    unbatched_cents: int


class PayoutBatch(NamedTuple):
    """The totals of payout batch `number`, without its cancelled payments."""

    number: int
    worker_count: int
    total_cents: int
    unpaid_cents: int


def list_debts(study: Study) -> list[Debt]:
    """Return the debt to each worker of `study` who is owed a manual payment, by worker pk."""
    earnings, payments = _compute_earnings(study), study.payments.filter(ledger.IS_OWED_MANUALLY)
    unbilled_cents = _compute_unbilled_cents(study, earnings)
    owed_cents = unbilled_cents + _sum_by_worker(payments)
    unbatched_cents = unbilled_cents + _sum_by_worker(payments.filter(payout_batch=None))
    workers = Worker.objects.defer("consent_text").in_bulk(owed_cents)
    return [
        Debt(workers[pk], *earnings.get(pk, (0, 0)), owed_cents[pk], unbatched_cents[pk])
        for pk in sorted(owed_cents)
    ]


def _compute_earnings(study: Study) -> dict[int, tuple[int, int]]:
    """Return (HIT count, cents) by worker pk for assignments without a posting, including surplus
    assignments.
    """
    batches = study.batches.filter(market__in=list_market_names(has_postings=False), reward__gt=0)
    assignments = Assignment.objects.filter(batch__in=batches).exclude(status=AssignmentStatus.OPEN)
    earning_rows = assignments.values_list("worker").annotate(Count("pk"), Sum("batch__reward"))
    return {worker_id: (hit_count, cents) for worker_id, hit_count, cents in earning_rows}


def _compute_unbilled_cents(study: Study, earnings: dict[int, tuple[int, int]]) -> Counter[int]:
    earned_cents = Counter({worker_id: cents for worker_id, (_, cents) in earnings.items()})
    return earned_cents - _sum_by_worker(study.payments.filter(IS_MANUAL_REWARD))


def _sum_by_worker(payments: QuerySet[Payment]) -> Counter[int]:
    return Counter(dict(payments.order_by().values_list("worker").annotate(Sum("cents"))))


def bill_manual_rewards(study: Study, only: Worker | None = None) -> None:
    """Add the unbilled earnings of every worker of `study`, or of `only`, to the ledger.

    The caller holds the study's lock.
    """
    Payment.objects.bulk_create(
        Payment(study=study, worker_id=pk, kind=PaymentKind.REWARD, cents=cents, manual=True)
        for pk, cents in sorted(_compute_unbilled_cents(study, _compute_earnings(study)).items())
        if only is None or pk == only.pk
    )


def create_payout_batch(study: Study, actor: str) -> int:
    """Put every unbatched manual debt of `study` into a new payout batch, and return its number.

    Raises InputError if there is no such debt.
    """
    with lock_study(study.pk):
        bill_manual_rewards(study)
        aggregates = study.payments.aggregate(last=Max("payout_batch", default=0))
        payout_number: int = aggregates["last"] + 1
        unbatched_payments = study.payments.filter(ledger.IS_OWED_MANUALLY, payout_batch=None)
        if not unbatched_payments.update(payout_batch=payout_number):
            raise InputError("every owed payment is in a payout batch already")
        log_event(study.pk, actor, f"created payout batch {payout_number}")
    return payout_number


def list_payout_batches(study: Study) -> list[PayoutBatch]:
    """Return the payout batches of `study`, newest first."""
    payments = study.payments.exclude(payout_batch=None).exclude(state=PaymentState.CANCELLED)
    payout_rows = payments.values_list("payout_batch").annotate(
        worker_count=Count("worker", distinct=True),
        total_cents=Sum("cents"),
        unpaid_cents=Sum("cents", filter=Q(state=PaymentState.OWED), default=0),
    )
    return [PayoutBatch(*row) for row in payout_rows.order_by("-payout_batch")]


def require_payout_batch(study: Study, payout_number: int) -> None:
    """Raise NotFoundError unless `study` has payout batch `payout_number`."""
    if not study.payments.filter(payout_batch=payout_number).exists():
        raise NotFoundError


def list_payout_rows(study: Study, payout_number: int) -> Iterator[tuple[object, ...]]:
    """Yield a row of PAYOUT_COLUMNS per worker and state in payout batch `payout_number`.

    The rows hold names and marketplace ids, which only owners may see.
    """
    payments = study.payments.filter(~Q(state=PaymentState.CANCELLED), payout_batch=payout_number)
    payment_groups = payments.order_by("worker", "state").values_list("worker", "state")
    workers = study.workers.filter(pk__in=payments.values("worker")).in_bulk()
    for pk, state, cents in payment_groups.annotate(Sum("cents")):
        worker, state_label = workers[pk], "paid" if state == PaymentState.CONFIRMED else state
        leading_cells = payout_number, worker.pseudonym, worker.external_id, format_amount(cents)
        yield *leading_cells, study.currency, state_label, not worker.by_open_link


def mark_payout_batch_paid(study: Study, payout_number: int, actor: str) -> int:
    """Confirm the owed payments in payout batch `payout_number`, and return their count."""
    with lock_study(study.pk):
        payments = study.payments.filter(payout_batch=payout_number, state=PaymentState.OWED)
        payment_ids = list(payments.values_list("pk", flat=True))
        return ledger.mark_payments_paid(study, payment_ids, actor) if payment_ids else 0
