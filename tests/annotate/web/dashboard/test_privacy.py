"""The pages for erasure and the release bundle."""

import io
from zipfile import ZipFile

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotate.services.accounts import create_api_token
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import ONE_QUESTION_PROTOCOL, disable_figures, fill_batch
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = pytest.mark.django_db


@pytest.fixture
def client():
    return sign_in_user("ada")


@pytest.fixture
def study(client, monkeypatch):
    disable_figures(monkeypatch)
    return make_study(ONE_QUESTION_PROTOCOL, 10, client.user)


def test_erasure_requires_the_pseudonym_and_shows_the_amount_owed(client, study):
    make_batch(study, reward=120)
    complete_hits(start_worker_session(study))
    erasure_url = build_url("erase_worker", study, 1)

    assert erasure_url in client.get(build_url("worker", study, 1)).text
    assert "This page erases w0001" in client.post(erasure_url, {"pseudonym": "w0002"}).text
    assert study.workers.get().submitted_count == 1
    response = client.post(erasure_url, {"pseudonym": " W0001"}, follow=True)

    assert "w0001 is erased" in response.text
    assert "$1.20 to pay manually" in response.text


def test_the_bundle_is_built_by_a_job(client, study):
    assert "Nothing to release yet" in client.get(build_url("bundle", study)).text
    fill_batch(study)

    assert "Packing" in client.post(build_url("bundle", study), follow=True).text
    assert client.get(build_url("bundle_file", study)).status_code == 302
    run_jobs()

    archive = ZipFile(io.BytesIO(client.get(build_url("bundle_file", study)).getvalue()))
    assert b"30 responses by 3 annotators" in archive.read("datasheet.html")


def test_query_counts_are_constant(client, study):
    make_batch(study, 9, reward=50)
    query_counts = []
    for _ in range(2):
        for _ in range(3):
            complete_hits(start_worker_session(study))
            create_api_token(client.user, "Script")
        with CaptureQueriesContext(connection) as captured_queries:
            for url in (
                build_url("tokens"),
                build_url("bundle", study),
                build_url("erase_worker", study, 1),
            ):
                client.get(url)
        query_counts.append(len(captured_queries))

    assert query_counts[0] == query_counts[1]
