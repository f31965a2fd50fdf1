"""Granting bonuses. The pay job sends them, or a payout batch lists them."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.db.models import Q

from annotate.marketplaces import get_marketplace, list_market_names
from annotate.marketplaces.values import MAX_REWARD, SubmissionStatus, format_money
from annotate.models.assignments import Assignment, AssignmentStatus
from annotate.models.payments import Payment, PaymentKind
from annotate.models.postings import MarketSession, Posting, Submission
from annotate.models.studies import Study
from annotate.models.workers import Worker, WorkerStatus, parse_pseudonym
from annotate.services.core.audit import log_event
from annotate.services.core.editing import require_not_archived
from annotate.services.payments import polling, reconciliation, review
from annotate.services.payments.budget import enforce_budget, require_confirmation
from annotate.services.payments.publication import get_batch_account
from annotate.services.workers.access_lists import normalize_external_id
from protocols.errors import InputError
from protocols.files import quote_value

MAX_RECIPIENTS = 1_000
MAX_REASON_LENGTH = 900
LATE_REWARD_REASON = (
    "The reward for your submission, which you finished after its time had run out."
)


class BonusQuote(NamedTuple):
    """The cost of a bonus in cents, fees included, and whether any part of the cost is real
    money.
    """

    total: int
    real_money: bool


def get_workers(study: Study, pseudonyms: Collection[str]) -> list[Worker]:
    """Return the workers of `study` that have `pseudonyms`. Raises InputError if one is unknown."""
    worker_numbers = set(filter(None, map(parse_pseudonym, pseudonyms)))
    workers = list(study.workers.filter(number__in=worker_numbers))
    if unknown_pseudonyms := set(pseudonyms) - {worker.pseudonym for worker in workers}:
        raise InputError(f"this study has no worker {min(unknown_pseudonyms)}")
    return workers


def find_recipients(study: Study, recipients_text: str, *, everyone: bool = False) -> list[Worker]:
    """Return the distinct workers whose pseudonyms or external ids are in `recipients_text`.

    With `everyone`, return all payable workers who have a counted assignment. Raises InputError for
    an unknown or ambiguous name, or unless exactly one of `recipients_text` and `everyone` is set.
    """
    workers = study.workers.exclude(status=WorkerStatus.ERASED).defer("consent_text")
    if everyone == bool(recipients_text.strip()):
        raise InputError("either name the workers, or choose everyone")
    if everyone:
        is_manual = Q(batch__market__in=list_market_names(has_postings=False))
        assignments = Assignment.objects.filter(
            is_manual | Q(batch__recruitment__isnull=False),
            batch__study=study,
            status=AssignmentStatus.COUNTED,
        )
        return list(workers.filter(pk__in=assignments.values("worker")))
    workers_by_id = {normalize_external_id(worker.external_id): worker for worker in workers}
    workers_by_pseudonym = {worker.pseudonym: worker for worker in workers}
    recipients = []
    for line in filter(None, map(normalize_external_id, recipients_text.splitlines())):
        for identifier in [line] if line in workers_by_id else re.findall(r"[^\s,;]+", line):
            quoted_id = quote_value(identifier)
            worker = workers_by_pseudonym.get(identifier) or workers_by_id.get(identifier)
            if not worker:
                raise InputError(f"this study has no worker {quoted_id}")
            if workers_by_id.get(identifier, worker) != worker:
                raise InputError(f"{quoted_id} is one worker's number and another's name")
            recipients.append(worker)
    return list(dict.fromkeys(recipients))


def quote_bonus(study: Study, workers: Sequence[Worker], cents: int) -> BonusQuote:
    """Return the cost of a bonus of `cents` for each of `workers`. Stores nothing."""
    require_not_archived(study.pk)
    return _quote_payments(_build_payments(study, workers, cents))


def grant_bonus(
    study: Study,
    workers: Sequence[Worker],
    cents: int,
    reason: str,
    actor: str,
    *,
    request_key: str,
    confirmed_total: int | None = None,
) -> list[Payment]:
    """Add a bonus of `cents` for each of `workers` to the ledger, and return the payments.

    `reason` is the message to the workers. `request_key` is an idempotency key, so a repeated
    request pays no worker twice. Raises InputError for invalid arguments, a `confirmed_total` that
    differs from the quote, or a cost above the budget.
    """
    reason, payments = reason.strip(), _build_payments(study, workers, cents)
    if not request_key:
        raise InputError("a bonus needs a key, so that repeating the request cannot pay it twice")
    if not reason or "\0" in reason or len(reason) > MAX_REASON_LENGTH:
        raise InputError(f"a bonus needs a reason of up to {MAX_REASON_LENGTH} characters")
    for market in {worker.market for worker in workers}:
        get_marketplace(market).validate_bonus_reason(reason)
    require_confirmation(*_quote_payments(payments), confirmed_total, study.currency)
    for payment in payments:
        key_source = f"{study.key} {payment.worker_id} {request_key}".encode(errors="replace")
        payment.key, payment.reason = hashlib.sha256(key_source).hexdigest()[:24], reason
    stored_payments = Payment.objects.filter(key__in=[payment.key for payment in payments])
    with enforce_budget(study.pk):
        require_not_archived(study.pk)
        stored_cents = dict(stored_payments.values_list("key", "cents"))
        if set(stored_cents.values()) - {cents}:
            raise InputError("this key was used for a bonus of another amount")
        if new_payments := [payment for payment in payments if payment.key not in stored_cents]:
            Payment.objects.bulk_create(new_payments)
            pseudonyms = ", ".join(payment.worker.pseudonym for payment in new_payments)
            formatted_amount = format_money(cents, study.currency)
            log_event(study.pk, actor, f"granted a bonus of {formatted_amount} to {pseudonyms}")
            polling.enqueue_payments(study.pk)
    return list(stored_payments.order_by("pk"))


def pay_timed_out_submissions(study: Study, submission_ids: Collection[int], actor: str) -> None:
    """Pay the rewards of `submission_ids` as bonuses. Their assignments are then counted if slots
    are free.

    Raises InputError unless each submission is finished, timed out and unpaid.
    """
    with enforce_budget(study.pk):
        is_selected = Q(pk__in=submission_ids, decision="")
        submissions = review.list_submissions(study, review.IS_TIMED_OUT_AND_UNPAID, is_selected)
        if not submissions or len(submissions) != len(set(submission_ids)):
            raise InputError("choose submissions that were finished, timed out and are unpaid")
        for submission in submissions:
            worker, posting = submission.worker, submission.posting
            payment = _build_payment(worker, posting.batch.recruitment.reward, posting, submission)
            payment.kind, payment.reason = PaymentKind.LATE_REWARD, LATE_REWARD_REASON
            payment.save()
            reconciliation.settle_submission(submission)
            log_event(study.pk, actor, f"paid submission {submission.pk} ({worker}) as a bonus")
        polling.enqueue_payments(study.pk)


def _quote_payments(payments: list[Payment]) -> BonusQuote:
    batches = {payment.batch for payment in payments}
    real_money = not all(batch and get_batch_account(batch).is_sandbox for batch in batches)
    return BonusQuote(sum(payment.cents + payment.fee for payment in payments), real_money)


def _build_payments(study: Study, workers: Sequence[Worker], cents: int) -> list[Payment]:
    """Return an unsaved bonus of `cents` for each of `workers`, on their latest submission.

    A bonus without a submission stays pending until the marketplace lists a submission of its
    worker.
    """
    if not 0 < cents <= MAX_REWARD:
        raise InputError(f"a bonus is from 0.01 to {format_money(MAX_REWARD, study.currency)}")
    study_ids = {worker.study_id for worker in workers}
    if len(workers) > MAX_RECIPIENTS or study_ids != {study.pk}:
        raise InputError(f"choose from 1 to {MAX_RECIPIENTS:,} of this study's workers")
    market_sessions = MarketSession.objects.filter(session__worker__in=workers).order_by("pk")
    market_sessions = market_sessions.select_related("session", "posting__batch__recruitment")
    latest_postings = {row.session.worker_id: row.posting for row in market_sessions}
    is_eligible = Q(worker__in=workers) & ~Q(status=SubmissionStatus.WORKING)
    latest_submissions = {row.worker_id: row for row in review.list_submissions(study, is_eligible)}
    payments = []
    for worker in dict.fromkeys(workers):
        submission = latest_submissions.get(worker.pk)
        posting = submission.posting if submission else latest_postings.get(worker.pk)
        is_imported = not posting and get_marketplace(worker.market).has_postings
        if worker.status == WorkerStatus.ERASED or is_imported:
            raise InputError(f"{worker} was erased or imported, so crowdsem cannot pay them")
        payments.append(_build_payment(worker, cents, posting, submission))
    return payments


def _build_payment(
    worker: Worker, cents: int, posting: Posting | None, submission: Submission | None
) -> Payment:
    payment = Payment(study_id=worker.study_id, worker=worker, kind=PaymentKind.BONUS, cents=cents)
    payment.submission, payment.manual = submission, True
    if posting:
        account, reward = get_batch_account(posting.batch), posting.batch.recruitment.reward
        payment.batch, payment.manual = posting.batch, not account.endpoint
        payment.fee = account.marketplace.estimate_bonus_fee(cents, reward, posting.fee)
    return payment
