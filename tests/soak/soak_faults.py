"""Fault injection: each fault occurs several times while workers submit and batches close."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.support.crowd import Crowd, assert_responses_stored
from tests.support.servers import Postgres, list_child_processes, wait_until
from tests.support.site import Site

REPETITION_COUNT, WORKER_COUNT = 3, 16
CREATE_BATCHES_SCRIPT = """
from annotate.services.core.urls import build_join_url
from annotate.services.workers.enrollment import get_or_create_open_link
from tests.support.studies import make_batch, make_study
study = make_study(count=30_000, name="Soak")
for _ in range(60):
    make_batch(study, sample=500)
print(build_join_url(get_or_create_open_link(study).token))
"""
COUNT_UNANALYZED_SCRIPT = """
from annotate.models.batches import Batch
from annotate.services.results.analyses import get_latest_analysis
from annotate.services.results.storage import read_table_rows
closed = Batch.objects.filter(state="closed")
analysis = get_latest_analysis(closed[0].study)
tables = [read_table_rows(analysis, "agreement", batch.number) for batch in closed]
print(len(closed), sum(not rows or rows[0]["responses"] != 1500 for rows in tables))
"""
WAIT_FOR_ANALYSIS_SCRIPT = """
import time
from annotate.models.jobs import Job
while not Job.objects.filter(queue="long", state="running").exists():
    time.sleep(0.02)
"""


def kill_child_process(supervisor, process_name):
    def find_pids():
        return [
            pid
            for pid, command in list_child_processes(supervisor).items()
            if f"--only {process_name}" in command
        ]

    os.killpg(wait_until(find_pids, description=f"the {process_name} process")[0], signal.SIGKILL)


@contextmanager
def mount_small_disk(mount_point):
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=600m,mode=1777", "tmpfs", mount_point]
    if subprocess.run(mount_command, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted: run as root on Linux")
    try:
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)


def fill_disk(mount_point, crowd, site):
    """Keep the file system at `mount_point` full until a submission of `crowd` gets status 503.

    Asserts that the health check and a command of `site` then report the failure.
    """
    initial_failure_count = crowd.failures[503]
    with (mount_point / "filler").open("wb", buffering=0) as padding_file:

        def has_submission_failed():
            with suppress(OSError):
                os.posix_fallocate(
                    padding_file.fileno(),
                    0,
                    padding_file.tell() + shutil.disk_usage(mount_point).free,
                )
                padding_file.seek(0, os.SEEK_END)
            # A failed allocation fills the disk only briefly, and is then rolled back.
            is_disk_full = not shutil.disk_usage(mount_point).free
            return is_disk_full and crowd.failures[503] > initial_failure_count

        wait_until(has_submission_failed, description="the database to run out of space")
        time.sleep(2)
        if site.home.is_relative_to(mount_point):
            assert httpx.get(f"{site.url}/health").json() == {"status": "the disk is full"}
        backup_process = site.run("backup", mount_point / "backup", check=False)
        assert backup_process.stderr.startswith("Error: "), backup_process.stderr
    (mount_point / "filler").unlink()


@pytest.mark.parametrize("database_backend", ["SQLite", "PostgreSQL"])
def test_no_submission_is_lost_or_duplicated(
    request, tmp_path_factory, record_metric, database_backend
):
    with ExitStack() as exit_stack:
        run_directory = tmp_path_factory.mktemp("soak")
        # PostgreSQL's own account must be able to access the data directory.
        mount_point = exit_stack.enter_context(
            mount_small_disk(Path(exit_stack.enter_context(TemporaryDirectory())))
        )
        site, fault_injectors = Site(mount_point / "site"), {}
        site.log = run_directory / "site.log"
        if database_backend == "PostgreSQL":
            postgres = exit_stack.enter_context(Postgres(mount_point))
            redis = request.getfixturevalue("redis")
            site = Site(
                run_directory / "site", DATABASE_URL=postgres.create_database(), REDIS_URL=redis.url
            )
            fault_injectors["Redis emptied"] = redis.client.flushall
            fault_injectors["PostgreSQL restarted"] = lambda: (postgres.stop(), postgres.start())
        exit_stack.enter_context(site)
        crowd = Crowd(
            [site.run_python(CREATE_BATCHES_SCRIPT).strip()], retries_failures=True, pause=0.6
        )
        supervisor = site.serve()

        def kill_celery():
            site.run_python(WAIT_FOR_ANALYSIS_SCRIPT)
            kill_child_process(supervisor, "long")
            kill_child_process(supervisor, "quick")

        def exhaust_disk_space():
            fill_disk(mount_point, crowd, site)
            if database_backend == "PostgreSQL":  # It shuts down if it cannot write its log.
                postgres.stop()
                postgres.start()

        fault_injectors["web server killed"] = lambda: kill_child_process(supervisor, "web")
        fault_injectors["Celery killed"] = kill_celery
        fault_injectors["out of space"] = exhaust_disk_space
        with ThreadPoolExecutor() as executor:
            crowd_future = executor.submit(crowd.run, WORKER_COUNT)
            try:
                for inject_fault in [*fault_injectors.values()] * REPETITION_COUNT:
                    min_acknowledged_count = len(crowd.acknowledged) + 3 * WORKER_COUNT
                    wait_until(
                        lambda threshold=min_acknowledged_count: (
                            len(crowd.acknowledged) > threshold
                        ),
                        description="submissions to resume",
                    )
                    inject_fault()
            finally:
                crowd.stop.set()
            crowd_future.result()

        assert_responses_stored(site, crowd, redundancy=3, study="Soak")
        site.wait_for_jobs()
        closed_count, unanalyzed_count = map(int, site.run_python(COUNT_UNANALYZED_SCRIPT).split())
        assert closed_count > 0
        assert unanalyzed_count == 0
        assert crowd.links[0].split("/")[-2] not in site.log.read_text()

    record_metric(
        f"{database_backend}: faults ({', '.join(fault_injectors)})",
        REPETITION_COUNT * len(fault_injectors),
        "",
    )
    record_metric(
        f"{database_backend}: HITs acknowledged, each stored once", len(crowd.acknowledged), ""
    )
    record_metric(
        f"{database_backend}: requests that failed and were sent again", crowd.failures.total(), ""
    )
    record_metric(f"{database_backend}: batches closed, each with its analysis", closed_count, "")
