"""Helpers that configure quality control and submit workers' screening forms."""

from itertools import product

from django.core.files.base import ContentFile

from annotate.models.quality import BackgroundQuestion
from annotate.models.workers import Worker
from annotate.services.assignments.sessions import find_session_context
from annotate.services.items import get_unlaunched_items
from annotate.services.workers import control_items, enrollment, screening
from tests.support.studies import run_jobs

EXPECTED_ANSWERS = {"particular": ["true"], "kind": ["false"], "abstract": ["false"]}


def create_control_items(
    study, purpose, item_count, expected_answers=EXPECTED_ANSWERS, explanation=""
):
    """Convert the last `item_count` unlaunched items of `study` to control items, and return them.

    Each item is saved with `purpose`, its `expected_answers` and the feedback `explanation`.
    """
    items = list(get_unlaunched_items(study).order_by("-pk")[:item_count])[::-1]
    for item in items:
        control_items.save_control_item(item, purpose, expected_answers, explanation, "tester")
    study.refresh_from_db()
    return items


def create_background_question(
    study, text="Native language?", options=("English", "Other"), screens_out=(), required=True
):
    """Save and return a background question of `study`.

    `text`, `options`, `screens_out` and `required` are fields of BackgroundQuestion.
    """
    question = BackgroundQuestion(
        study=study, text=text, options=options, screens_out=screens_out, required=required
    )
    screening.save_question(question, "tester")
    return question


def upload_control_sheet(study, purpose, content, file_name="gold.csv"):
    """Import control items with `purpose` into `study`, and return the finished job.

    `content` is the sheet as str or bytes, and `file_name` is its file name.
    """
    content_bytes = content.encode() if isinstance(content, str) else content
    job = control_items.enqueue_sheet_import(
        study, purpose, ContentFile(content_bytes, name=file_name), "tester"
    )
    run_jobs()
    job.refresh_from_db()
    study.refresh_from_db()
    return job


def create_named_session(study, external_id, market="link", consent=True):
    """Enroll the worker `external_id` of `market` in `study`, and return a new SessionContext.

    If `consent` is true, the worker's consent is recorded.
    """
    worker = enrollment.enroll_worker(study.pk, market, external_id)
    session = enrollment.create_session(worker)
    if consent:
        enrollment.record_consent(worker, "I agree.")
    return find_session_context(session.token)


def get_worker(session):
    """Return the current `Worker` row of the context `session`."""
    return Worker.objects.get(pk=session.worker_id)


def build_trial_form(item_count, correct_count):
    """Return genericity form data for `item_count` items.

    Only the first `correct_count` answers match `EXPECTED_ANSWERS`.
    """
    form_data = {}
    positioned_answers = product(range(1, item_count + 1), EXPECTED_ANSWERS.items())
    for index, (position, (question_key, (expected_answer,))) in enumerate(positioned_answers):
        incorrect_answer = "false" if expected_answer == "true" else "true"
        form_data[f"{position}.{question_key}"] = (
            expected_answer if index < correct_count else incorrect_answer
        )
        form_data[f"{position}.{question_key}.confidence"] = "4"
    return form_data


def create_screened_session(study, external_id, free_text="Scots"):
    """Enroll `external_id` in `study`, pass screening on attempt 2, and return the SessionContext.

    `free_text` is the answer to each background question without options.
    """
    session = create_named_session(study, external_id)
    questions = screening.advance_screening(session)
    form_data = {question.field_name: (*question.options, free_text)[0] for question in questions}
    screening.submit_background_answers(session, form_data)
    while trial := screening.advance_screening(session):
        form_data = build_trial_form(trial.trial_items.count(), 99 if trial.number > 1 else 0)
        screening.submit_trial(session, trial, form_data)
        screening.mark_trial_reviewed(session, trial)
    return session
