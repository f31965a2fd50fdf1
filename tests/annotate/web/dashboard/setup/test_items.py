import gzip
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from annotate.demo import CORPUS_PATH
from annotate.models.jobs import Job, JobState, Queue, Upload, UploadPart
from annotate.models.studies import Role, Study
from annotate.services.core import jobs
from protocols.errors import InputError
from protocols.sources import read_items
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import make_batch, make_study, run_jobs

pytestmark = pytest.mark.django_db
SHEET_CSV = "text\n[Owls] hunt at night.\n[Bees] dance.\n"


@pytest.fixture
def owner_client():
    return sign_in_user("ada")


@pytest.fixture
def study(owner_client):
    return make_study(count=0, owner=owner_client.user)


def upload_files(client, study, **contents_by_file_name):
    uploaded_files = [
        ContentFile(file_content, name=file_name)
        for file_name, file_content in contents_by_file_name.items()
    ]
    return client.post(
        build_url("add_items", study), {"action": "upload", "sources": uploaded_files}, follow=True
    )


def test_a_new_study_accepts_a_built_in_protocol_and_rejects_a_path(owner_client):
    error_response = owner_client.post(
        build_url("new_study"), {"name": "Pilot", "protocol": str(CORPUS_PATH)}
    )
    assert "Select a valid choice" in error_response.text

    response = owner_client.post(
        build_url("new_study"), {"name": "Pilot", "protocol": "protoroles"}
    )

    study = Study.objects.filter_visible_to(owner_client.user).get()
    assert (study.protocol.name, study.role) == ("protoroles", Role.OWNER)
    assert response.url == build_url("add_items", study)


def test_a_corpus_and_a_sheet_become_items_with_their_splits(owner_client, study):
    contents_by_file_name = {
        "news-dev.conllu.gz": gzip.compress(CORPUS_PATH.read_bytes()),
        "x-train.csv": SHEET_CSV,
    }
    assert "Reading the files" in upload_files(owner_client, study, **contents_by_file_name).text
    progress_url = build_url("job", study, Job.objects.get().pk)
    assert "<progress" in owner_client.get(progress_url).text

    run_jobs()

    extracted_item_ids = [item.id for item in read_items([CORPUS_PATH], study.protocol)]
    assert sorted(study.items.filter(split="dev").values_list("key", flat=True)) == sorted(
        extracted_item_ids
    )
    assert study.items.filter(split="train").count() == 2
    assert owner_client.get(progress_url)["HX-Refresh"] == "true"
    assert (
        f"{len(extracted_item_ids) + 2} items ready"
        in owner_client.get(build_url("add_items", study)).text
    )
    jobs.delete_unused_uploads()
    assert not UploadPart.objects.exists()


def test_an_invalid_file_is_named_with_its_line_and_nothing_is_imported(owner_client, study):
    upload_files(
        owner_client,
        study,
        **{"good.csv": SHEET_CSV, "bad.csv": "text\n[Owls] hunt.\nNo target.\n"},
    )
    run_jobs()

    assert "</strong> bad.csv, line 3: " in owner_client.get(build_url("add_items", study)).text
    assert not study.items.exists()


def test_a_duplicate_upload_reports_zero_new_items(owner_client, study):
    for _ in range(2):
        upload_files(owner_client, study, **{"owls.csv": SHEET_CSV})
        run_jobs()
    assert "2 items, of which 0 were new" in owner_client.get(build_url("add_items", study)).text


def test_a_failed_job_can_be_retried_for_a_day(owner_client, study):
    upload_files(owner_client, study, **{"owls.csv": SHEET_CSV})
    upload_files(owner_client, study, **{"old.csv": SHEET_CSV})
    recent_job, old_job = Job.objects.order_by("pk")
    for job, age_days in ((recent_job, 0), (old_job, 2)):
        finished_at = timezone.now() - timedelta(days=age_days)
        Job.objects.filter(pk=job.pk).update(state=JobState.FAILED, finished_at=finished_at)
    jobs.delete_unused_uploads()

    for job in (recent_job, old_job):
        response = owner_client.post(
            build_url("retry_job", study, job.pk), {"next": "//elsewhere.invalid/"}
        )
        assert response.url == build_url("study", study)
    run_jobs()

    assert study.items.count() == 2
    assert "upload them again" in Job.objects.get(pk=old_job.pk).message


@pytest.mark.parametrize(
    ("protocol_name", "expected_count"),
    [("protoroles", 12), ("genericity-argument", 12), ("genericity-predicate", 6)],
)
def test_nonce_sentences_are_generated_for_every_item_kind(
    owner_client, protocol_name, expected_count
):
    study = make_study(protocol_name, count=0, owner=owner_client.user)
    form_data = {"action": "nonce", "verbs": "push,\r\npull", "sentences_per_verb": 3, "seed": 1}
    owner_client.post(build_url("add_items", study), form_data)
    run_jobs()
    item_contents = [(item.text, str(item.marks)) for item in study.items.all()]
    assert len(item_contents) == len(set(item_contents)) == expected_count


def test_invalid_verbs_are_shown_again_in_the_form(owner_client, study):
    form_data = {"action": "nonce", "verbs": "push, 4711", "sentences_per_verb": 3, "seed": 1}
    owner_client.post(build_url("add_items", study), form_data)
    run_jobs()
    page_html = owner_client.get(build_url("add_items", study)).text
    assert "Generating the sentences failed" in page_html
    assert "push, 4711</textarea>" in page_html


def test_removing_items_keeps_the_launched_ones(owner_client):
    study = make_study(count=30, owner=owner_client.user)
    batch = make_batch(study, sample=10)
    owner_client.post(build_url("add_items", study), {"action": "remove"})
    run_jobs()
    assert list(study.items.values_list("batch", flat=True)) == [batch.pk] * 10


def test_an_oversized_upload_is_not_stored(owner_client, study, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_UPLOAD_BYTES", 10)
    assert "gzip the files" in upload_files(owner_client, study, **{"owls.csv": SHEET_CSV}).text
    assert not Upload.objects.exists()


def test_multipart_files_with_the_same_name_are_extracted_intact(study):
    file_contents = [bytes(range(256)) * 9_000, b"short"]
    job = jobs.enqueue_upload_job(
        study,
        [ContentFile(file_content, "a.csv") for file_content in file_contents],
        "x",
        Queue.LONG,
    )
    with jobs.extract_uploads(job) as extracted_paths:
        assert [(path.name, path.read_bytes()) for path in extracted_paths] == [
            ("a.csv", file_content) for file_content in file_contents
        ]
    assert not extracted_paths[0].parents[1].exists()


def test_no_file_name_escapes_the_temporary_directory(study):
    @given(st.text("./\\a\0é ", max_size=8) | st.just("é" * 200))
    def check_file_name(file_name):
        try:
            job = jobs.enqueue_upload_job(study, [ContentFile(b"x", file_name)], "x", Queue.LONG)
        except InputError:
            return
        with jobs.extract_uploads(job) as (path,):
            assert path.resolve().parents[1].name.startswith("crowdsem-")
            assert path.read_bytes() == b"x"

    check_file_name()
