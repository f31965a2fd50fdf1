import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from annotate.demo import CORPUS_PATH
from tests.support.crowd import Crowd
from tests.support.servers import wait_until
from tests.support.site import Site

SUBMIT_SCRIPT = """
from annotate.models.studies import Study
from annotate.services.assignments.claims import claim_assignment
from tests.support.studies import start_worker_session, submit_random_answers
session = start_worker_session(Study.objects.get())
submit_random_answers(session, claim_assignment(session), "Größe 😀 \\u2028 \\\\ '")
"""
DUMP_SCRIPT = """
from django.core.management import call_command
call_command("dumpdata", "annotate", "auth.user", skip_checks=True)
"""
CONSISTENCY_SCRIPT = """
from annotate.models.batches import Batch
from annotate.models.assignments import Response
batch = Batch.objects.get()
item_ids = batch.assignments.filter(status="counted").values_list("item_ids", flat=True)
assert len(item_ids) == batch.counted_submissions
assert 3 * sum(map(len, item_ids)) == Response.objects.count()
print(batch.counted_submissions)
"""


def dump_site(site):
    # JSON truncates microseconds, so a time that lost them equals one that had none.
    return site.run_python(DUMP_SCRIPT).replace(".000Z", "Z")


def test_a_backup_under_load_holds_only_complete_submissions(site, tmp_path):
    crowd = Crowd([site.launch(CORPUS_PATH, "genericity-argument", "Pilot", "--redundancy", 500)])
    crowd.pause = 0.2
    site.serve("--only", "web")
    with ThreadPoolExecutor() as executor:
        crowd_future = executor.submit(crowd.run, 8)
        initial_submission_count = wait_until(lambda: len(crowd.acknowledged))
        site.run("backup", tmp_path / "backup")
        crowd.stop.set()
        crowd_future.result()

    restored_site = Site(tmp_path / "restored")
    restored_site.run("restore", tmp_path / "backup")

    assert (
        initial_submission_count
        <= int(restored_site.run_python(CONSISTENCY_SCRIPT))
        <= len(crowd.acknowledged)
    )
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600


def test_a_site_moves_to_postgresql_and_is_backed_up_there(site, postgres, tmp_path):
    site.launch(CORPUS_PATH, "protoroles", "Pilot")
    site.run_python(SUBMIT_SCRIPT)
    postgres_site = Site(tmp_path / "moved", DATABASE_URL=postgres.create_database())
    restored_site = Site(tmp_path / "restored", DATABASE_URL=postgres.create_database())

    site.run("backup", tmp_path / "first")
    postgres_site.run("restore", tmp_path / "first")
    postgres_site.run("backup", tmp_path / "second")
    restored_site.run("restore", tmp_path / "second")

    assert dump_site(restored_site) == dump_site(site)
    restored_site.run_python(SUBMIT_SCRIPT)  # The id sequences have been reset.
    restore_process = postgres_site.run("restore", tmp_path / "second", check=False)
    assert "in use" in restore_process.stderr


@pytest.mark.parametrize("backup_bytes", [b"item,annotator\n", b"SQLite format 3\0" + bytes(200)])
def test_restore_rejects_an_invalid_backup(site, tmp_path, backup_bytes):
    (tmp_path / "backup").write_bytes(backup_bytes)

    restore_process = site.run("restore", tmp_path / "backup", check=False)

    assert restore_process.returncode == 1
    assert "backup of crowdsem" in restore_process.stderr
