"""Deleting a study: its conditions, its interfaces, and the purge of its rows."""

import pytest
from click.testing import CliRunner
from django.apps import apps
from django.core.files.base import ContentFile
from django.db import connection
from django.test import Client
from django.utils import timezone

from annotate.cli import cli
from annotate.cli import deletion as deletion_command
from annotate.marketplaces.values import SubmissionStatus
from annotate.models.jobs import Job, JobState
from annotate.models.payments import PaymentState
from annotate.models.studies import Study
from annotate.services import studies
from annotate.services.assignments.claims import claim_assignment
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches.lifecycle import confirm_stop
from annotate.services.batches.progress import list_unclosed_batches
from annotate.services.core.database import NotFoundError
from annotate.services.items.imports import enqueue_file_import
from annotate.services.payments import payouts
from annotate.services.privacy import deletion
from protocols.errors import InputError
from tests.support import markets
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.populated_study import (
    PARTICIPANT_IDS,
    SESSION_IDS,
    create_populated_study,
    import_prolific_export,
)
from tests.support.results import disable_figures
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = pytest.mark.django_db


def count_rows():
    return {
        model.__name__: model.objects.count()
        for model in apps.get_app_config("annotate").get_models()
    }


def settle_study(populated_study):
    study = populated_study.study
    import_prolific_export(populated_study, SubmissionStatus.APPROVED)
    for batch in list_unclosed_batches(study):
        close_batch(batch, "tester")
    for batch in study.batches.filter(recruitment__endpoint=""):
        confirm_stop(batch, "tester")
    payouts.mark_payout_batch_paid(study, 1, "tester")


def test_the_purge_resumes_in_chunks_and_leaves_only_other_studies(monkeypatch):
    disable_figures(monkeypatch)
    monkeypatch.setattr(deletion, "ROWS_PER_TRANSACTION", 40)
    other_study = make_study(count=2)
    make_batch(other_study)
    complete_hits(start_worker_session(other_study))
    other_counts = count_rows()
    populated_study = create_populated_study("ada")
    study = populated_study.study
    settle_study(populated_study)
    run_jobs()
    enqueue_file_import(study, [ContentFile(b"text\nA [cat].\n", "a.csv")], "ada")
    deletion.delete_study(study, "Pilot", "ada")
    deleted_row_counts = []

    def record_deleted_rows(execute, sql, parameters, many, context):
        execute(sql, parameters, many, context)
        if sql.startswith("DELETE"):
            deleted_row_counts.append(context["cursor"].rowcount)

    assert not deletion.purge_study(study, deadline=0)
    with connection.execute_wrapper(record_deleted_rows):
        assert deletion.purge_study(study)

    assert max(deleted_row_counts) == 40
    assert count_rows() == other_counts
    connection.check_constraints()


def test_access_ends_before_the_purge():
    populated_study = create_populated_study("ada")
    study, join_path = populated_study.study, f"/join/{populated_study.open_link.token}/"
    entry_path = f"/prolific/{populated_study.prolific_batch.recruitment.token}/"
    entry_path += f"?STUDY_ID=s&SESSION_ID={SESSION_IDS[0]}&PROLIFIC_PID={PARTICIPANT_IDS[0]}"
    worker_paths = [f"/w/{populated_study.session.token}/", join_path, entry_path]
    settle_study(populated_study)
    assert all(Client().get(path).status_code != 404 for path in worker_paths)

    deletion.delete_study(study, "Pilot", "ada")

    assert [Client().get(path).status_code for path in worker_paths] == [404] * 3
    assert ApiClient("ada").get("studies/")["results"] == []
    assert studies.find_study(study.key) is studies.find_study("Pilot") is None
    assert not study.jobs.filter(state=JobState.WAITING).exists()
    with pytest.raises(InputError, match="archived"):
        studies.update_study(study, "ada", contact="Lab")
    with pytest.raises(NotFoundError):
        deletion.delete_study(study, "Pilot", "ada")
    with pytest.raises(NotFoundError):
        studies.set_archived(study, False, "ada")


def test_a_live_batch_a_debt_and_a_payable_claim_each_prevent_deletion():
    study = make_study(count=1)
    batch = make_batch(study, 3, reward=10)
    complete_hits(start_worker_session(study))
    claim_assignment(start_worker_session(study))

    assert deletion.list_deletion_blockers(study)[0] == "batch 1 is not closed"
    close_batch(batch, "ada")
    with pytest.raises(InputError, match=r"yet: \$0.10 is owed to workers; \$0.10 is reserved"):
        deletion.delete_study(study, "Pilot", "ada")
    payouts.mark_payout_batch_paid(study, payouts.create_payout_batch(study, "ada"), "ada")
    batch.assignments.update(payable_until=timezone.now())
    assert study.payments.get().state == PaymentState.CONFIRMED
    assert deletion.list_deletion_blockers(study) == []


def test_a_batch_that_is_still_listed_prevents_deletion(prolific):
    batch = markets.launch_market_batch("prolific")
    close_batch(batch, "ada")

    assert "still listed" in deletion.list_deletion_blockers(batch.study)[0]
    run_jobs()
    assert deletion.list_deletion_blockers(batch.study) == []


def test_a_clone_gets_its_items_before_its_source_is_deleted():
    study = make_study(count=3)
    cloned_study = studies.clone_study(study, "Clone", sign_in_user("ada").user)

    with pytest.raises(InputError, match="copied to a clone"):
        deletion.delete_study(study, "Pilot", "ada")
    run_jobs()
    deletion.delete_study(study, "Pilot", "ada")
    deletion.purge_deleted_studies()

    assert Study.objects.get() == cloned_study
    assert cloned_study.items.count() == 3


def test_the_purge_waits_for_a_running_job():
    study = make_study(count=1)
    study.jobs.create(kind="flag", arguments={}, state="running", heartbeat_at=timezone.now())
    deletion.delete_study(study, "Pilot", "ada")

    assert not deletion.purge_study(study)
    assert study.items.exists()
    Job.objects.update(state=JobState.DONE)
    assert deletion.purge_study(study)


def test_the_dashboard_requires_the_name():
    client = sign_in_user("ada")
    url = build_url("delete_study", study := make_study(count=1, owner=client.user))

    assert url in client.get(build_url("settings", study)).text
    assert "Nothing was deleted" in client.post(url, {"name": "Other"}).text
    assert "is deleted" in client.post(url, {"name": "Pilot"}, follow=True).text
    assert client.get(url).status_code == 404


def test_the_api_requires_the_name_and_accepts_an_archived_study():
    api_client = ApiClient("ada", make_study(count=1, owner=ApiClient("ada").user))
    api_client.send("archive/")

    assert "nothing was deleted" in api_client.get_error("delete/", name="Other")
    api_client.send("delete/", 204, name="Pilot")
    api_client.get(status=404)


def test_the_command_needs_confirmation_and_purges_without_a_server(monkeypatch):
    compacted_study_counts = []
    monkeypatch.setattr(deletion_command, "open_site", lambda: None)
    monkeypatch.setattr(
        deletion_command,
        "compact_database",
        lambda: compacted_study_counts.append(Study.objects.count()),
    )
    make_study(count=1)

    assert "add --yes" in CliRunner().invoke(cli, ["delete", "Pilot"]).stderr
    assert CliRunner().invoke(cli, ["delete", "Pilot", "--yes"]).exit_code == 0
    assert compacted_study_counts == [0]
