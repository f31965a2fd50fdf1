import subprocess
import sys

from annotate.models.jobs import Queue
from annotate.services.core.jobs import enqueue_job
from annotate.tasks import run_waiting_jobs
from tests.support.studies import make_study


def test_a_job_of_an_unknown_kind_fails(db):
    job = enqueue_job(make_study(count=0).pk, "periodic", Queue.QUICK)

    run_waiting_jobs()

    job.refresh_from_db()
    assert (job.state, job.message) == ("failed", "LookupError: unknown job kind 'periodic'")


def test_the_handlers_and_the_scheduler_import_no_statistics_library():
    program = (
        "import sys, django; django.setup(); import annotate.tasks.periodic\n"
        "print(*{'numpy', 'pandas', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    command = ["env", "DJANGO_SETTINGS_MODULE=tests.settings", sys.executable, "-c", program]

    assert subprocess.check_output(command, text=True).split() == []
