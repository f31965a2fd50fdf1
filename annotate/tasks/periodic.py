"""The scheduler and its periodic tasks.

The scheduler runs the tasks in its own process, not through Celery, so that expired claims are
released and lost jobs are requeued even while the broker is down.
"""

import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from axes.models import AccessAttempt
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.utils import timezone

from annotate.services.assignments.claims import expire_claims
from annotate.services.assignments.redundancy import recheck_replacements
from annotate.services.assignments.submissions import count_surplus_assignments
from annotate.services.core.jobs import delete_old_jobs, delete_unused_uploads, requeue_stale_jobs
from annotate.services.core.storage import compact_database, delete_abandoned_directories
from annotate.services.payments.polling import poll_markets, poll_payments
from annotate.services.payments.reservations import release_funded_claims
from annotate.services.privacy.deletion import purge_deleted_studies
from annotate.services.privacy.erasure import finish_erasures
from annotate.services.results.exports import delete_old_downloads
from annotate.services.workers.enrollment import clear_expired_ip_hashes

logger = logging.getLogger(__name__)


def delete_expired_logins() -> None:
    """Delete expired login sessions, and the failed logins older than the lockout period."""
    cutoff_time = timezone.now() - settings.AXES_COOLOFF_TIME
    AccessAttempt.objects.filter(attempt_time__lt=cutoff_time).delete()
    call_command("clearsessions")


PERIODIC_TASKS: dict[Callable[[], None], int] = {
    expire_claims: 2,
    release_funded_claims: 2,
    requeue_stale_jobs: 1,
    poll_markets: 2,
    purge_deleted_studies: 2,
    compact_database: 5,
    count_surplus_assignments: 10,
    recheck_replacements: 10,
    poll_payments: 30,
    finish_erasures: 60,
    delete_unused_uploads: 60,
    delete_abandoned_directories: 60,
    clear_expired_ip_hashes: 600,
    delete_expired_logins: 600,
    delete_old_jobs: 3600,
    delete_old_downloads: 3600,
}
"""Each periodic task, and its interval in seconds."""


def run_scheduler() -> None:
    """Run each of `PERIODIC_TASKS` at its interval until SIGTERM. A task's errors are logged."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    next_run_times = dict.fromkeys(PERIODIC_TASKS, 0.0)
    while True:
        for task, interval_seconds in PERIODIC_TASKS.items():
            if time.monotonic() >= next_run_times[task]:
                next_run_times[task] = time.monotonic() + interval_seconds
                try:
                    task()
                except Exception as error:  # Survive a database that is unreachable or full.
                    logger.error("%s failed: %s", task.__name__, str(error).strip())
                    connections.close_all()
        with suppress(OSError):
            (settings.HOME / "scheduler-alive").touch()  # For a container's health check.
        time.sleep(0.5)
