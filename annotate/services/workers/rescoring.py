"""Rescoring trials after an answer key is corrected, and admitting the workers who now pass.

Rescoring changes scores only. It never removes an admitted worker, and admits a worker who was
screened out only through `admit_workers`.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import StrEnum, auto
from typing import NamedTuple

from analysis.sections import format_count
from annotate.marketplaces import get_marketplace
from annotate.models.items import Item, Purpose
from annotate.models.postings import MarketSession, SessionOutcome
from annotate.models.quality import Screening, ScreeningOutcome, Trial, TrialItem
from annotate.models.studies import Study
from annotate.models.workers import Worker, WorkerStatus
from annotate.services.core.audit import log_event
from annotate.services.core.editing import lock_active_study
from annotate.services.workers import access_lists
from annotate.services.workers.grading import compute_score, map_protocols
from protocols.errors import InputError

_SCORE_FIELDS = ("correct_count", "question_count", "originally_passed")


class AdmissionState(StrEnum):
    """The admission state of a worker whose test result has changed."""

    ADMISSIBLE = auto()
    ADMITTED = auto()
    SCREENING = auto()
    AWAITING_MARKETPLACE = auto()
    BARRED = auto()


class ResultChange(NamedTuple):
    """A worker whose test result under the current key differs from the result at submission."""

    worker: Worker
    attempts: list[Trial]
    passes: bool
    state: AdmissionState

    @property
    def is_admissible(self) -> bool:
        return self.passes and self.state == AdmissionState.ADMISSIBLE

    @property
    def note(self) -> str:
        """A description of the consequences of `state` for the worker on their marketplace."""
        marketplace = get_marketplace(self.worker.market)
        if self.state == AdmissionState.BARRED:
            return "They are blocked, excluded or not on the allow list."
        if self.state == AdmissionState.SCREENING:
            return "They are admitted when they continue."
        if self.state == AdmissionState.AWAITING_MARKETPLACE:
            return f"They can be admitted once {marketplace.label} reports their screen-out."
        if not self.passes:
            return "They stay admitted, and their answers count unless you exclude them."
        subject = "Once admitted, they" if self.is_admissible else "They"
        if not marketplace.has_postings:
            return f"{subject} can continue at their personal link."
        if marketplace.posts_each_hit:
            return f"{subject} can accept a HIT on {marketplace.label}."
        return (
            f"{subject} can join a later batch: {marketplace.label} allows one submission in "
            "each. They keep any screen-out payment."
        )


def rescore_trials(study: Study, item_ids: Collection[int], actor: str) -> None:
    """Regrade the submitted trials of `study` that include one of `item_ids`.

    Each trial keeps its pass mark and protocol version. The caller holds the study's lock.
    """
    matching_rows = TrialItem.objects.filter(item__in=item_ids, trial__submitted_at__isnull=False)
    trials = Trial.objects.filter(pk__in=matching_rows.values("trial"))
    graded_rows = TrialItem.objects.filter(trial__in=trials, graded=True)
    items = {item.pk: item for item in Item.objects.filter(pk__in=graded_rows.values("item"))}
    answers_by_trial = defaultdict(list)
    for trial_id, item_id, answers in graded_rows.values_list("trial", "item", "answers"):
        answers_by_trial[trial_id].append((items[item_id], answers))
    study.refresh_from_db(fields=["protocol_source", "protocol_version"])
    protocols = map_protocols(study)
    ids_by_values: dict[tuple[int, int, bool], list[int]] = defaultdict(list)
    attempt_count = 0
    for trial in trials:
        score = compute_score(protocols[trial.protocol_version], answers_by_trial[trial.pk])
        if score != (trial.correct_count, trial.question_count):
            is_first_change = trial.originally_passed is None
            originally_passed = trial.passed if is_first_change else bool(trial.originally_passed)
            ids_by_values[*score, originally_passed].append(trial.pk)
            attempt_count += trial.purpose == Purpose.TEST
    for field_values, trial_ids in ids_by_values.items():
        new_fields = dict(zip(_SCORE_FIELDS, field_values, strict=True))
        Trial.objects.filter(pk__in=trial_ids).update(**new_fields)
    if attempt_count:
        log_event(study.pk, actor, f"rescored {format_count(attempt_count, 'test attempt')}")


def list_result_changes(study: Study) -> list[ResultChange]:
    """Return the workers of `study` whose test result a corrected key has changed, by number."""
    study_attempts = Trial.objects.filter(worker__study=study, purpose=Purpose.TEST)
    rescored_ids = study_attempts.filter(originally_passed__isnull=False).values("worker")
    attempts = study_attempts.filter(worker__in=rescored_ids, submitted_at__isnull=False)
    attempts = attempts.select_related("worker__screening").defer("worker__consent_text")
    attempts_by_worker = defaultdict(list)
    for attempt in attempts.order_by("worker__number", "number"):
        attempts_by_worker[attempt.worker].append(attempt)
    unsettled_ids = list_unreported_screen_outs(study.pk)
    changes = []
    for worker, own_attempts in attempts_by_worker.items():
        passes = any(attempt.passed for attempt in own_attempts)
        if passes != any(map(_passed_at_submission, own_attempts)):
            state = _get_state(worker, is_unsettled=worker.pk in unsettled_ids)
            changes.append(ResultChange(worker, own_attempts, passes, state))
    return changes


def list_unreported_screen_outs(study_id: int) -> set[int]:
    """Return the ids of the workers of the study `study_id` who have the screened-out code for a
    submission that their marketplace has not yet reported as ended.
    """
    market_sessions = MarketSession.objects.filter(
        posting__batch__study=study_id,
        outcome=SessionOutcome.SCREENED_OUT,
        awaiting_submission=True,
    )
    return set(market_sessions.values_list("session__worker", flat=True))


def _passed_at_submission(attempt: Trial) -> bool:
    return attempt.passed if attempt.originally_passed is None else attempt.originally_passed


def _get_state(worker: Worker, *, is_unsettled: bool) -> AdmissionState:
    """Return the state of `worker`. `is_unsettled` is whether the marketplace has yet to list the
    worker's screened-out submission.
    """
    if worker.excluded or worker.status == WorkerStatus.BLOCKED:
        return AdmissionState.BARRED
    if worker.screening.outcome == ScreeningOutcome.FAILED:
        return AdmissionState.AWAITING_MARKETPLACE if is_unsettled else AdmissionState.ADMISSIBLE
    if worker.status == WorkerStatus.SCREENING:
        return AdmissionState.SCREENING
    is_active = worker.status == WorkerStatus.ACTIVE
    return AdmissionState.ADMITTED if is_active else AdmissionState.BARRED


def list_admissible_workers(changes: Collection[ResultChange]) -> list[Worker]:
    """Return the workers of `changes` who were screened out and can be admitted now."""
    return [change.worker for change in changes if change.is_admissible]


def admit_workers(study: Study, pseudonyms: Collection[str] | None, actor: str) -> list[Worker]:
    """Admit the screened-out workers of `study` with `pseudonyms` who now pass, and return them.

    If `pseudonyms` is None, all such workers are admitted. The allow and block lists still apply,
    and no payment changes. A worker who is already admitted is skipped. Raises InputError, and
    admits no worker, if another of `pseudonyms` cannot be admitted.
    """
    with lock_active_study(study.pk):
        changes = list_result_changes(study)
        workers = list_admissible_workers(changes)
        if pseudonyms is not None:
            workers = [worker for worker in workers if worker.pseudonym in pseudonyms]
            valid_pseudonyms = {
                change.worker.pseudonym
                for change in changes
                if change.is_admissible
                or (change.passes and change.state == AdmissionState.ADMITTED)
            }
            if invalid_names := set(pseudonyms) - valid_pseudonyms:
                raise InputError(
                    f"nobody was admitted: {min(invalid_names)[:20]} is not a screened-out worker "
                    "who now passes the test and can be admitted"
                )
        worker_ids = [worker.pk for worker in workers]
        Screening.objects.filter(worker__in=worker_ids).update(outcome=ScreeningOutcome.PASSED)
        access_lists.update_statuses(study.pk, Worker.objects.filter(pk__in=worker_ids))
        if workers:
            worker_list = ", ".join(map(str, workers))
            log_event(study.pk, actor, f"admitted {worker_list} under the corrected test key")
    return workers
