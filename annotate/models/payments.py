"""The ledger. A row is written before the API call that pays it, and is never deleted."""

import secrets

from django.db import models

from annotate.models.batches import Batch
from annotate.models.postings import Submission
from annotate.models.studies import Study
from annotate.models.workers import Worker


def new_payment_key() -> str:
    """Return a random idempotency key. Migrations refer to this function by name."""
    return secrets.token_hex(12)


class PaymentKind(models.TextChoices):
    """The purpose of a payment."""

    REWARD = "reward"
    BONUS = "bonus"
    # For finished work that the marketplace will not approve, because it timed out.
    LATE_REWARD = "late_reward", "Reward, as a bonus"


class PaymentState(models.TextChoices):
    """The progress of a payment from OWED to CONFIRMED, FAILED or CANCELLED."""

    OWED = "owed"
    # Set before each call, so that a payment is looked up after a crash.
    UNKNOWN = "unknown"
    # The marketplace accepted the order, and does not list the payment yet.
    SENT = "sent"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    CANCELLED = "cancelled"


IN_FLIGHT_STATES = (PaymentState.UNKNOWN, PaymentState.SENT)
UNPAID_STATES = (PaymentState.OWED, PaymentState.FAILED, *IN_FLIGHT_STATES)
IS_BONUS = ~models.Q(kind=PaymentKind.REWARD)


class Payment(models.Model):
    """An amount for `worker`: `cents`, plus the marketplace's `fee` in cents."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="payments", db_index=False)
    worker = models.ForeignKey(Worker, models.CASCADE, related_name="payments")
    batch = models.ForeignKey(Batch, models.CASCADE, null=True, blank=True, related_name="+")
    submission = models.ForeignKey(
        Submission, models.CASCADE, null=True, blank=True, related_name="payments"
    )
    kind = models.CharField(max_length=15, choices=PaymentKind)
    state = models.CharField(max_length=10, choices=PaymentState, default=PaymentState.OWED)
    cents = models.PositiveBigIntegerField()
    fee = models.PositiveBigIntegerField(default=0)
    key = models.CharField(max_length=64, unique=True, default=new_payment_key, editable=False)
    reason = models.TextField(blank=True)
    # Whether `reason` has yet to be sent as a message, once the bonus is confirmed.
    needs_message = models.BooleanField(default=False)
    # Whether the researcher pays it from a payout batch, instead of crowdsem through an API.
    manual = models.BooleanField(default=False)
    # The number, within the study, of the payout batch that lists it.
    payout_batch = models.PositiveIntegerField(null=True, blank=True)
    # The equal bonuses that the marketplace listed, and the ledger lacked, when it was sent.
    preexisting_count = models.IntegerField(default=0)
    last_error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    sent_at = models.DateTimeField(null=True, blank=True)
    confirmed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["submission"], condition=models.Q(kind="reward"), name="one_reward_each"
            )
        ]
        indexes = [models.Index(fields=["study", "state"], name="payments_by_state")]

    def __str__(self) -> str:
        return f"Payment {self.pk}"
