from datetime import timedelta

import pytest
from django.db import OperationalError
from django.utils import timezone

from annotate.models.jobs import Job, Queue
from annotate.services.core import jobs
from protocols.errors import InputError
from tests.support.studies import make_study

pytestmark = pytest.mark.django_db


@pytest.fixture
def job():
    return jobs.enqueue_job(make_study(count=0).pk, "count", Queue.QUICK, up_to=3)


@pytest.fixture
def published_job_ids(monkeypatch):
    job_ids = []
    monkeypatch.setattr(jobs, "publish_job", lambda job: job_ids.append(job.pk))
    return job_ids


def expire_heartbeats(**job_fields):
    Job.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=1), **job_fields)


def test_a_job_runs_once_however_often_it_is_published(job):
    call_arguments = []

    for _ in range(2):
        jobs.execute_job(
            job.pk, lambda running_job: call_arguments.append(running_job.arguments) or "three"
        )

    job.refresh_from_db()
    assert (call_arguments, job.state, job.result) == ([{"up_to": 3}], "done", "three")


def test_an_identical_job_is_neither_enqueued_twice_nor_run_concurrently(job):
    assert jobs.enqueue_job(job.study_id, "count", Queue.QUICK, up_to=3) == job

    def enqueue_duplicate(_):
        duplicate_job = jobs.enqueue_job(job.study_id, "count", Queue.QUICK, up_to=3)
        jobs.execute_job(duplicate_job.pk, lambda _: None)

    jobs.execute_job(job.pk, enqueue_duplicate)

    assert [row.state for row in Job.objects.order_by("pk")] == ["done", "waiting"]


@pytest.mark.parametrize(
    ("error", "expected_state", "expected_message"),
    [
        (InputError("no verbs", "a.conllu", 3), "failed", "a.conllu, line 3: no verbs"),
        (KeyError("x"), "failed", "KeyError: 'x'"),
        (jobs.RetryLaterError("throttled"), "waiting", "throttled"),
        (OperationalError("disk is full"), "waiting", "disk is full"),
    ],
)
def test_an_exception_sets_the_state_and_message(job, error, expected_state, expected_message):
    def raise_error(_):
        raise error

    jobs.execute_job(job.pk, raise_error)

    job.refresh_from_db()
    assert (job.state, job.message) == (expected_state, expected_message)


def test_a_lost_message_is_republished(job, published_job_ids):
    jobs.requeue_stale_jobs()
    assert published_job_ids == []

    expire_heartbeats()
    jobs.requeue_stale_jobs()

    assert published_job_ids == [job.pk]


def test_a_crashed_job_is_requeued_up_to_max_crashes(job, published_job_ids):
    expire_heartbeats(state="running")
    jobs.requeue_stale_jobs()
    assert (Job.objects.get().state, published_job_ids) == ("waiting", [job.pk])

    expire_heartbeats(state="running", crash_count=jobs.MAX_CRASHES)
    jobs.requeue_stale_jobs()

    assert Job.objects.get().state == "failed"
