"""Tests of lock contention, a full disk, a killed process, and the overwriting of erased rows."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from django.db import OperationalError, connection, connections
from django.test import Client

from annotate.cli import cli
from annotate.services.assignments.claims import claim_assignment
from annotate.services.assignments.submissions import close_batch
from annotate.services.core.database import execute_sql, lock_study
from annotate.services.privacy.deletion import delete_study
from annotate.services.privacy.erasure import erase_worker
from annotate.tasks.periodic import PERIODIC_TASKS
from tests.support.studies import (
    make_batch,
    make_study,
    start_worker_session,
    submit_random_answers,
)


def run_periodic_tasks():
    for task in PERIODIC_TASKS:
        task()


@contextmanager
def hold_lock_elsewhere(study, settings):
    """Hold the lock of `study`, to simulate a concurrent process."""
    if connection.vendor == "sqlite":
        with (settings.HOME / "write.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield
    else:
        with lock_study(study.pk):
            yield


def send_from_thread(executor, path):
    def send_request():
        try:
            return Client().get(path)
        finally:
            connections.close_all()

    return executor.submit(send_request).result(timeout=10)


def test_a_held_lock_fails_requests_after_a_timeout_until_it_is_released(
    transactional_db, settings, caplog
):
    study = make_study()
    make_batch(study)
    session_path = f"/w/{start_worker_session(study).token}/"
    settings.LOCK_TIMEOUT_SECONDS = 0.2

    with ThreadPoolExecutor() as executor:
        with hold_lock_elsewhere(study, settings):
            status_codes = [send_from_thread(executor, session_path).status_code for _ in range(2)]
        settings.LOCK_TIMEOUT_SECONDS = 30
        later_response = send_from_thread(executor, session_path)

    assert status_codes == [503, 503]
    assert "write.lock" in caplog.text or "lock timeout" in caplog.text
    assert later_response.status_code < 400


def test_ctrl_z_takes_effect_after_the_lock_is_released(transactional_db):
    study, transaction_states = make_study(), []
    previous_handler = signal.signal(
        signal.SIGTSTP, lambda *_: transaction_states.append(connection.in_atomic_block)
    )
    try:
        with lock_study(study.pk):
            with lock_study(study.pk):
                signal.raise_signal(signal.SIGTSTP)
            execute_sql("SELECT 1")
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)

    assert transaction_states == [False]


@pytest.mark.parametrize(
    ("error", "status_code", "expected_message"),
    [
        (OperationalError("database or disk is full"), 503, "he disk is full"),
        (OSError(errno.ENOSPC, "No space left on device"), 503, "he disk is full"),
        (OperationalError('could not connect to "secret-host"'), 503, "does not answer"),
        (KeyError("secret-host"), 500, "log"),
    ],
)
def test_a_server_error_names_its_cause_in_html_or_for_the_api_in_json(
    db, monkeypatch, error, status_code, expected_message
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr("annotate.web.middleware._get_size_error", raise_error)
    client = Client(raise_request_exception=False)

    api_response, page_response = client.get("/api/studies/"), client.get("/login/")

    assert (api_response.status_code, page_response.status_code) == (status_code, status_code)
    assert expected_message in api_response.json()["detail"]
    assert expected_message in page_response.text
    assert "secret-host" not in api_response.text + page_response.text


@pytest.mark.parametrize(
    "error", [OperationalError("database or disk is full"), OSError(errno.ENOSPC, "No space left")]
)
def test_a_command_reports_a_full_disk_in_one_line(monkeypatch, error):
    def raise_error():
        raise error

    monkeypatch.setattr("annotate.cli.user.open_site", raise_error)

    cli_result = CliRunner().invoke(cli, ["user", "list"])

    assert cli_result.exit_code == 1
    assert cli_result.stderr.startswith("Error: ")
    assert cli_result.stderr.endswith(f"{error.args[-1]}\n")


def test_the_health_check_fails_if_the_database_cannot_grow(db, client):
    assert client.get("/health").status_code == 200
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, previous_limits[1]))
    try:
        response = client.get("/health")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)

    # PostgreSQL does not write to the home directory.
    assert response.status_code == (503 if connection.vendor == "sqlite" else 200)


PERIODIC_TASKS_SCRIPT = """
from annotate.tasks.periodic import PERIODIC_TASKS
for task in PERIODIC_TASKS: task()
"""
STOPPING_BACKUP_SCRIPT = """
import os, signal
from annotate.cli import main
os.fsync = lambda _: signal.raise_signal(signal.SIGSTOP)
main()
"""


def test_the_copy_of_a_killed_backup_is_deleted_and_that_of_a_running_one_is_kept(site, tmp_path):
    (backup_directory := tmp_path / "backups").mkdir()
    site.run_python("")
    command = [sys.executable, "-c", STOPPING_BACKUP_SCRIPT, "backup", backup_directory / "backup"]
    with subprocess.Popen(command, env=site.environment) as backup_process:
        try:
            assert os.WIFSTOPPED(os.waitpid(backup_process.pid, os.WUNTRACED)[1])
            site.run_python(PERIODIC_TASKS_SCRIPT)
            assert len(list(backup_directory.glob("*/backup"))) == 1
        finally:
            backup_process.kill()

    site.run_python(PERIODIC_TASKS_SCRIPT)

    assert list(backup_directory.iterdir()) == []


def erase_only_worker(study):
    erase_worker(study.workers.get(), "ada")


def close_and_delete_study(study):
    close_batch(study.batches.get(), "ada")
    delete_study(study, study.name, "ada")


@pytest.mark.parametrize("delete_data", [erase_only_worker, close_and_delete_study])
def test_deleted_text_is_in_no_sqlite_file(transactional_db, settings, delete_data):
    def find_files_with_worker_text():
        # Another process reads the files, because closing one here would release SQLite's locks.
        command = ["grep", "-rlaE", "Quillon|Ysolde", settings.HOME]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    study = make_study()
    make_batch(study)
    session = start_worker_session(study)
    study.workers.update(external_id="Quillon")
    submit_random_answers(session, claim_assignment(session), "I am Ysolde. " * 100)
    assert find_files_with_worker_text() or connection.vendor == "postgresql"

    delete_data(study)
    run_periodic_tasks()

    assert find_files_with_worker_text() == []
    assert not list(settings.HOME.glob("*-pending"))
