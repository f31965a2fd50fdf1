"""Screen-out payments: fixed amounts that a marketplace pays immediately, and that consume no
posting capacity.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from annotate.marketplaces import Account, get_marketplace
from annotate.marketplaces.base import MarketplaceClient
from annotate.marketplaces.values import ListingSpec, ScreenOutTerms, SubmissionStatus
from annotate.models.batches import Batch
from annotate.models.items import Purpose
from annotate.models.payments import Payment, PaymentKind
from annotate.models.postings import Posting, Recruitment, Submission
from annotate.models.studies import Study
from annotate.services.core.database import lock_study
from annotate.services.workers.screening import MAX_TEST_ATTEMPTS, list_active_questions

PAYMENT_REASON = "Screen-out payment"
# The time for the consent page, the instructions and the background questions.
INTRODUCTION_SECONDS = 60


def _estimate_screening_seconds(study: Study, item_seconds: float) -> int:
    """Return the longest time until `study` screens a worker out, at `item_seconds` for an item.

    Returns 0 if `study` has no test and no question that screens out.
    """
    if not study.pk:
        return 0
    test_count = study.items.filter(purpose=Purpose.TEST).count()
    if not test_count:
        can_screen_out = any(question.screens_out for question in list_active_questions(study.pk))
        return INTRODUCTION_SECONDS if can_screen_out else 0
    practice_count = study.items.filter(purpose=Purpose.PRACTICE).count()
    item_count = practice_count + MAX_TEST_ATTEMPTS * test_count
    return round(INTRODUCTION_SECONDS + item_count * item_seconds)


def add_terms(
    recruitment: Recruitment, account: Account, spec: ListingSpec, slot_count: int, item_count: int
) -> None:
    """Add `slot_count` screen-out payments to the unsaved `recruitment`, if its study can screen
    workers out.

    Their fee is quoted by `account` for `spec`. A HIT has `item_count` items.
    """
    study = recruitment.batch.study
    seconds = _estimate_screening_seconds(study, recruitment.seconds_per_hit / item_count)
    reward = account.marketplace.compute_screen_out_reward(spec.reward, study.currency, seconds)
    if reward:
        recruitment.screen_out_reward, recruitment.screen_out_slot_count = reward, slot_count
        recruitment.screen_out_fee = account.quote_fees(replace(spec, reward=reward), [1])[1]


def compute_reserve(batches: Collection[Batch]) -> int:
    """Return the cost of the unused screen-out slots of `batches`, which are recruiting.

    A stopped batch has no such cost, because its sessions in progress reserve the higher full
    reward.
    """
    recruitments = [
        batch.recruitment for batch in batches if batch.recruitment.screen_out_slot_count
    ]
    submissions = Submission.objects.filter(
        posting__batch__recruitment__in=recruitments, status=SubmissionStatus.SCREENED_OUT
    )
    used_counts = Counter(submissions.values_list("posting__batch", flat=True))
    return sum(
        max(recruitment.screen_out_slot_count - used_counts[recruitment.batch_id], 0)
        * (recruitment.screen_out_reward + recruitment.screen_out_fee)
        for recruitment in recruitments
    )


def get_terms(recruitment: Recruitment) -> ScreenOutTerms | None:
    """Return the screen-out payment that is stored in `recruitment`, if it has one."""
    terms = ScreenOutTerms(recruitment.screen_out_reward, recruitment.screen_out_slot_count)
    return terms if terms.slot_count else None


def update_terms(
    client: MarketplaceClient, posting: Posting, spec: ListingSpec, terms: ScreenOutTerms | None
) -> None:
    """Store the `terms` that the marketplace reports for `posting`, which was created from `spec`.

    Their fee is fetched through `client`, and the ledger's screen-out payments are corrected.
    """
    recruitment = posting.batch.recruitment
    if terms == get_terms(recruitment):
        return
    recruitment.screen_out_slot_count = terms.slot_count if terms else 0
    if terms:
        recruitment.screen_out_fee = client.fetch_fee(replace(spec, reward=terms.reward), 1)
        recruitment.screen_out_reward = terms.reward
    payments = Payment.objects.filter(
        kind=PaymentKind.REWARD,
        submission__posting=posting,
        submission__status=SubmissionStatus.SCREENED_OUT,
    )
    with lock_study(posting.batch.study_id):
        recruitment.save()
        payments.update(**build_payment_fields(posting))


def build_payment_fields(posting: Posting) -> dict[str, object]:
    """Return the `cents`, `fee` and `reason` of a screen-out payment on `posting`.

    If the batch has no stored terms, the amounts are computed for the minimum screening duration.
    """
    batch, recruitment = posting.batch, posting.batch.recruitment
    reward, fee = recruitment.screen_out_reward, recruitment.screen_out_fee
    if not reward:
        marketplace, currency = get_marketplace(batch.market), batch.study.currency
        reward = marketplace.compute_screen_out_reward(
            recruitment.reward, currency, INTRODUCTION_SECONDS
        )
        fee = marketplace.estimate_bonus_fee(reward, recruitment.reward, posting.fee)
    return {"cents": reward, "fee": fee, "reason": PAYMENT_REASON}
