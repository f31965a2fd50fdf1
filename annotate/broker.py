"""The Celery app. A message contains only a job's id; the job itself is a database row."""

from celery import Celery
from django.conf import settings

RUN_JOB = "crowdsem.run_job"

app = Celery("crowdsem", broker=settings.BROKER_URL, include=["annotate.tasks"], fixups=[])
app.conf.update(
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    task_ignore_result=True,
    # `requeue_stale_jobs` republishes lost messages, so no request waits for an unreachable broker.
    task_publish_retry=False,
    worker_hijack_root_logger=False,
    worker_max_memory_per_child=700_000,
    worker_prefetch_multiplier=1,
)
if settings.BROKER_URL.startswith("redis"):
    app.conf.broker_transport_options = {"socket_connect_timeout": 2, "socket_timeout": 5}
