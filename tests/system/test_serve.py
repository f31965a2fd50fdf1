import os
import re
import signal
import socket
import stat

import httpx
import pytest

from tests.support.servers import find_free_port, is_listening, list_child_processes, wait_until


def is_running(pid):
    return pid in list_child_processes()


def test_a_new_site_is_private_and_its_processes_restart_and_stop_together(site):
    server_process = site.serve()
    child_processes = wait_until(
        lambda: len(processes := list_child_processes(server_process)) == 4 and processes
    )
    web_pid = next(pid for pid, command in child_processes.items() if "--only web" in command)

    os.kill(web_pid, signal.SIGKILL)
    wait_until(lambda: "--only web" in str({**list_child_processes(server_process), web_pid: ""}))
    assert httpx.get(f"{site.url}/health", timeout=60).is_success
    child_processes = list_child_processes(server_process)
    second_process = site.start("serve", "--port", 0)
    assert second_process.wait(timeout=30) == 1
    assert f"already running on {site.home}" in site.log.read_text()
    assert "already running" in site.run("restore", site.log, check=False).stderr
    server_process.kill()

    wait_until(lambda: not any(map(is_running, child_processes)) and not is_listening(site.port))
    assert "Make the first account: http" in site.log.read_text()
    assert stat.S_IMODE(site.home.stat().st_mode) == 0o700
    assert stat.S_IMODE((site.home / "secret-key").stat().st_mode) == 0o600


def test_links_work_on_another_port_and_files_are_private_in_a_public_home(site):
    site.home.mkdir(mode=0o755)
    (site.home / "crowdsem.sqlite3").touch(mode=0o644)
    other_port = find_free_port()
    site.serve("--only", "web", port=other_port)

    printed_urls = re.findall(
        r"^(?:Dashboard|Make the first account): (\S+)", site.log.read_text(), re.MULTILINE
    )
    file_modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in site.home.iterdir()}

    assert [httpx.URL(url).port for url in printed_urls] == [other_port] * 2
    assert all(httpx.get(url, follow_redirects=True).is_success for url in printed_urls)
    assert f"workers' links use CROWDSEM_URL, {site.url}" in site.log.read_text()
    assert {"crowdsem.sqlite3", "crowdsem.sqlite3-wal"} <= file_modes.keys()
    assert set(file_modes.values()) == {0o600}


def test_the_port_defaults_to_that_of_a_loopback_url_and_the_error_names_it_if_in_use(site):
    with socket.create_server(("127.0.0.1", site.port)):
        completed_process = site.run("serve", check=False)

    assert completed_process.returncode == 1
    assert f"port {site.port}: Address already in use" in completed_process.stderr


@pytest.mark.parametrize(
    ("setting_name", "setting_value", "expected_message"),
    [
        ("CROWDSEM_URL", "example.org", "CROWDSEM_URL must be like https://host"),
        ("DATABASE_URL", "mysql://127.0.0.1/x", "DATABASE_URL must be like postgres://"),
        ("DATABASE_URL", "postgres://127.0.0.1:{port}/x", "the database cannot be opened"),
        ("REDIS_URL", "127.0.0.1", "REDIS_URL must be like redis://"),
    ],
)
def test_the_error_names_an_invalid_setting(site, setting_name, setting_value, expected_message):
    site.settings[setting_name] = setting_value.format(port=site.port)

    completed_process = site.run("close", "Pilot", check=False)

    assert expected_message in completed_process.stderr
    assert "Traceback" not in completed_process.stderr


def test_the_database_of_a_newer_release_is_rejected(site):
    recorder_expression = "django.db.migrations.recorder.MigrationRecorder(django.db.connection)"
    site.run_python(
        f"import django; {recorder_expression}.record_applied('annotate', '9999_future')"
    )

    assert "a newer crowdsem wrote" in site.run("close", "Pilot", check=False).stderr


PAYMENT_AND_EXPIRY_SCRIPT = """
from django.utils import timezone
from annotate.models.jobs import Job, Queue
from annotate.models.assignments import Assignment
from annotate.services.assignments.claims import claim_assignment
from annotate.services.core.jobs import enqueue_job
from annotate.services.payments.polling import enqueue_payments
from tests.support.servers import wait_until
from tests.support.studies import make_batch, make_study, start_worker_session
study = make_study()
batch = make_batch(study)
analysis = enqueue_job(study.pk, "analyze", Queue.LONG, batch=batch.pk)
claim_assignment(start_worker_session(study))
Assignment.objects.update(expires_at=timezone.now())
enqueue_payments(study.pk)
wait_until(lambda: not Assignment.objects.get().holds_slot)
wait_until(lambda: Job.objects.get(kind="pay").state == "done")
print(Job.objects.get(pk=analysis.pk).state)
"""


def test_payments_and_claim_expiry_do_not_wait_for_analyses(site):
    server_process = site.serve()
    child_processes = wait_until(
        lambda: len(processes := list_child_processes(server_process)) == 4 and processes
    )
    long_worker_pid = next(
        pid for pid, command in child_processes.items() if "--only long" in command
    )

    os.killpg(long_worker_pid, signal.SIGSTOP)  # Simulates a worker that is fully occupied.
    try:
        assert site.run_python(PAYMENT_AND_EXPIRY_SCRIPT).strip() == "waiting"
    finally:
        os.killpg(long_worker_pid, signal.SIGCONT)
