"""Requests for analyses and downloads, and the pages of a study without results."""

import subprocess
import sys

import pytest

from annotate.models.jobs import Job
from annotate.models.studies import Role
from annotate.services.results import analyses, exports, pipeline
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import ONE_QUESTION_PROTOCOL, disable_figures, fill_batch, parse_csv_rows
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    make_top_up,
    run_jobs,
    start_worker_session,
)


@pytest.fixture
def study(db, monkeypatch):
    disable_figures(monkeypatch)
    return make_study(ONE_QUESTION_PROTOCOL, 10)


@pytest.fixture
def editor_client(study):
    return sign_in_user("ed", study, Role.EDITOR)


@pytest.mark.parametrize(
    ("url_name", "expected_text"),
    [
        ("agreement", "Launch a batch"),
        ("annotators", "Launch a batch"),
        ("pairs", "Launch a batch"),
        ("explore", "Launch a batch"),
        ("items", "No items yet"),
        ("downloads", "Nothing to download yet"),
    ],
)
def test_an_empty_page_names_the_next_step(db, url_name, expected_text):
    study = make_study(count=0)

    assert (
        expected_text in sign_in_user("vi", study, Role.VIEWER).get(build_url(url_name, study)).text
    )


def test_items_and_their_judgments_show_before_any_analysis(study, editor_client):
    make_batch(study)
    complete_hits(start_worker_session(study))

    item_rows = editor_client.get(build_url("items", study), {"sort": "label"}).context["rows"]

    assert [row["judgment_count"] for row in item_rows] == [1] * 10
    assert "w0001" in editor_client.get(build_url("item", study, item_rows[0]["item"].pk)).text


def test_the_items_of_a_top_up_can_be_listed(study, editor_client):
    make_batch(study)
    make_top_up(study, {"s3:3"}, redundancy=1)

    item_rows = editor_client.get(build_url("items", study), {"batch": 2}).context["rows"]

    assert [row["item"].key for row in item_rows] == ["s3:3"]


def test_an_editor_gets_interim_agreement(study, editor_client):
    make_batch(study)
    complete_hits(start_worker_session(study))
    complete_hits(start_worker_session(study))
    assert (
        sign_in_user("vi", study, Role.VIEWER).post(build_url("analyze", study)).status_code == 403
    )
    assert "Analyze now" in editor_client.get(build_url("agreement", study)).text

    response = editor_client.post(build_url("analyze", study), {"next": "//elsewhere.test/"})
    assert response.url == build_url("agreement", study)
    assert "Analyzing…" in editor_client.get(build_url("analysis_progress", study)).text
    run_jobs()

    assert editor_client.get(build_url("analysis_progress", study))["HX-Refresh"] == "true"
    poll_response = editor_client.get(
        build_url("analysis_progress", study), {"analysis": analyses.get_latest_analysis(study).pk}
    )
    assert "hx-get" not in poll_response.text
    assert "Interim" in editor_client.get(build_url("agreement", study)).text


def test_results_of_outdated_methods_are_kept_until_an_editor_replaces_them(study, editor_client):
    fill_batch(study)
    editor_client.post(build_url("download", study, "decomp"))
    run_jobs()
    study.analyses.update(methods_version=1)
    outdated_analysis = analyses.get_latest_analysis(study)
    assert pipeline.ensure_current_analysis(study) == outdated_analysis
    assert "An earlier release" in editor_client.get(build_url("agreement", study)).text

    editor_client.post(build_url("analyze", study))
    run_jobs()

    assert study.analyses.get() != outdated_analysis
    assert "An earlier release" not in editor_client.get(build_url("agreement", study)).text
    assert exports.find_download(study, "decomp").is_stale


def test_a_failure_is_escaped_and_can_be_retried(study, editor_client, monkeypatch):
    def raise_error(*_):
        raise ValueError("<b>singular</b>")

    fill_batch(study)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "run_step", raise_error)
        run_jobs()
    assert "&lt;b&gt;singular" in editor_client.get(build_url("agreement", study)).text

    editor_client.post(build_url("analyze", study))
    run_jobs()
    response = editor_client.get(build_url("agreement", study))
    assert response.context["property_rows"]
    assert "failed" not in response.text


def test_every_listed_format_can_be_downloaded(study):
    viewer_client = sign_in_user("vi", study, Role.VIEWER)
    fill_batch(study)
    run_jobs()
    assert (
        "prepared first"
        in viewer_client.get(build_url("download", study, "long"), follow=True).text
    )

    downloads = viewer_client.get(build_url("downloads", study)).context["downloads"]
    assert {download.name for download, _ in downloads if not download.is_ready} == {
        "long",
        "decomp",
    }
    for download, format_spec in downloads:
        if not download.is_ready:
            assert (
                "Preparing"
                in viewer_client.post(build_url("download", study, download.name), follow=True).text
            )
            run_jobs()
        response = viewer_client.get(build_url("download", study, download.name))
        assert response["Content-Disposition"] == f'attachment; filename="{format_spec.file_name}"'
        assert response.getvalue()


def test_only_an_owner_gets_marketplace_ids(study, editor_client):
    fill_batch(study, redundancy=1)
    study.workers.update(external_id="A1SECRET")
    owner_client, ids_query = sign_in_user("own", study, Role.OWNER), "?ids=marketplace"
    download_url = build_url("download", study, "long")
    owner_client.post(download_url + ids_query)
    editor_client.post(download_url)
    run_jobs()

    for forbidden_url in (
        build_url("downloads", study),
        download_url,
        build_url("download", study, "comments"),
    ):
        assert editor_client.get(forbidden_url + ids_query).status_code == 403
    assert editor_client.post(download_url + ids_query).status_code == 403
    assert (
        parse_csv_rows(owner_client.get(download_url).getvalue().decode())[0]["annotator"]
        == "w0001"
    )
    assert (
        parse_csv_rows(owner_client.get(download_url + ids_query).getvalue().decode())[0][
            "annotator"
        ]
        == "A1SECRET"
    )
    assert str(study.events.first()) == "own exported long with marketplace ids"
    assert not Job.objects.exclude(state="done").exists()


def test_the_urlconf_imports_no_statistics_library():
    program = (
        "import sys, django; django.setup(); import annotate.urls\n"
        "print(*{'numpy', 'pandas', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    command = ["env", "DJANGO_SETTINGS_MODULE=tests.settings", sys.executable, "-c", program]

    assert subprocess.check_output(command, text=True).split() == []
