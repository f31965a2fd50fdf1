"""The dashboard's Workers and Quality tabs."""

import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotate.models.assignments import Assignment
from annotate.models.quality import Assessment
from annotate.models.studies import Role
from annotate.services.items import get_unlaunched_items
from annotate.services.workers import access_lists, moderation
from tests.support.dashboard import build_url, sign_in_user
from tests.support.quality import (
    create_background_question,
    create_control_items,
    create_screened_session,
    get_worker,
    upload_control_sheet,
)
from tests.support.studies import complete_hits, make_batch, make_study, run_jobs

pytestmark = pytest.mark.django_db
INJECTED_MARKUP = "<script>alert(1)</script>"
EXTERNAL_ID = "secret-name"
VIEWER_PAGES = [("workers",), ("worker", 1), ("quality",), ("background",)]
VIEWER_PAGES += [("control_items", purpose) for purpose in ("gold", "practice", "test")]
OWNER_PAGES = [("list", "allow"), ("list", "block")]


@pytest.fixture
def study():
    study = make_study(count=40)
    create_background_question(study, options=())
    for purpose in ("gold", "practice", "test"):
        create_control_items(study, purpose, 2)
    make_batch(study, redundancy=9, sample=30)
    complete_hits(create_screened_session(study, EXTERNAL_ID))
    moderation.enqueue_flag_job(study.pk)
    run_jobs()
    return study


@pytest.fixture
def owner_client(study):
    return sign_in_user("owner", study, Role.OWNER)


def test_only_owners_see_external_ids(study, owner_client):
    access_lists.block_worker(study.workers.get(), "tester")
    editor_client = sign_in_user("editor", study, Role.EDITOR)

    for url_name, *url_arguments in VIEWER_PAGES:
        response = editor_client.get(build_url(url_name, study, *url_arguments))
        assert response.status_code == 200
        assert EXTERNAL_ID not in response.text
    assert "w0001" not in editor_client.get(build_url("workers", study), {"q": "secret"}).text
    assert "w0001" in editor_client.get(build_url("workers", study), {"q": "W0001"}).text
    assert editor_client.get(build_url("list", study, "block")).status_code == 403
    assert editor_client.post(build_url("remove_from_list", study, "block")).status_code == 403
    assert EXTERNAL_ID in owner_client.get(build_url("workers", study), {"q": "secret"}).text
    assert EXTERNAL_ID in owner_client.get(build_url("list", study, "block")).text


def test_viewers_get_403_and_rows_of_another_study_get_404(study):
    viewer_client, item = (
        sign_in_user("viewer", study, Role.VIEWER),
        study.items.filter(purpose="gold")[0],
    )
    other_study = make_study(name="Other")
    non_member_client = sign_in_user("outsider", other_study, Role.OWNER)
    question_id = study.background_questions.get().pk
    row_actions = [("decide", 1), ("question", question_id), ("remove_question", question_id)]
    row_actions += [("edit_control_item", item.pk), ("remove_control_item", item.pk)]
    study_actions = [("refresh_flags",), ("new_question",), ("mix_gold",), ("test_rules",)]

    for url_name, *url_arguments in [
        *row_actions,
        *study_actions,
        ("upload_control_items", "gold"),
    ]:
        assert viewer_client.post(build_url(url_name, study, *url_arguments)).status_code == 403
    for url_name, *url_arguments in row_actions:
        assert (
            non_member_client.post(build_url(url_name, other_study, *url_arguments)).status_code
            == 404
        )
    copy_form_data = {"source": study.key, "group": "all", "min_hit_count": 0}
    assert (
        "Select a valid choice"
        in non_member_client.post(build_url("list", other_study, "allow"), copy_form_data).text
    )


def test_markup_is_escaped_and_csv_formulas_are_neutralized(study, owner_client):
    create_background_question(study, f"={INJECTED_MARKUP}", options=())
    session = create_screened_session(study, INJECTED_MARKUP, free_text=f"={INJECTED_MARKUP}")
    sheet_text = f"text,kind,explanation\n[{INJECTED_MARKUP}] x,true,{INJECTED_MARKUP}\n"
    upload_control_sheet(study, "practice", sheet_text, "<b>.csv")
    complete_hits(session, 1)
    Assignment.objects.update(comment=INJECTED_MARKUP)
    moderation.exclude_worker(get_worker(session), INJECTED_MARKUP, "tester")
    access_lists.block_worker(get_worker(session), "tester")
    item = study.items.get(text__startswith="<")

    for url_name, *url_arguments in [
        *[("workers",), ("worker", 2), ("background",), ("list", "block")],
        *[("control_items", "practice"), ("edit_control_item", item.pk)],
    ]:
        page_html = owner_client.get(build_url(url_name, study, *url_arguments)).text
        assert "&lt;script&gt;" in page_html
        assert "<script>" not in page_html
        assert "<b>" not in page_html
    assert (
        f"w0002,'={INJECTED_MARKUP},'={INJECTED_MARKUP}"
        in owner_client.get(build_url("download_background", study)).text
    )


def test_query_counts_do_not_grow_with_the_study(study, owner_client):
    def count_queries():
        query_counts = {}
        for url_name, *url_arguments in VIEWER_PAGES + OWNER_PAGES:
            with CaptureQueriesContext(connection) as captured_queries:
                assert (
                    owner_client.get(build_url(url_name, study, *url_arguments)).status_code == 200
                )
            query_counts[url_name, *url_arguments] = len(captured_queries)
        return query_counts

    access_lists.add_ids_from_text(study, "block", "link", "a", "tester")
    initial_query_counts = count_queries()
    create_background_question(study, "Dialect?", options=())
    for purpose in ("gold", "practice", "test"):
        create_control_items(study, purpose, 1)
    for worker_index in range(4):
        complete_hits(create_screened_session(study, f"reader {worker_index}"))
    access_lists.add_ids_from_text(study, "block", "link", "b\nc", "tester")
    moderation.enqueue_flag_job(study.pk)
    run_jobs()

    assert count_queries() == initial_query_counts
    assert max(initial_query_counts.values()) <= 14


def test_workers_are_filtered_and_sorted_with_nulls_last(study, owner_client):
    def list_worker_numbers(**query):
        return re.findall(r">w000(\d)<", owner_client.get(build_url("workers", study), query).text)

    for worker_name in "bc":
        complete_hits(create_screened_session(study, worker_name), 1)
    owner_client.post(build_url("refresh_flags", study))
    run_jobs()
    for worker_number, agreement in ((1, None), (2, 0.5), (3, 0.1)):
        Assessment.objects.filter(worker__number=worker_number).update(agreement=agreement)
    owner_client.post(build_url("decide", study, 3), {"decision": "block"})

    assert list_worker_numbers(sort="agreement") == ["3", "2", "1"]
    assert list_worker_numbers(sort="-agreement") == ["2", "3", "1"]
    assert list_worker_numbers(show="blocked") == ["3"]
    assert len(list_worker_numbers(show="?", sort="--x", page="-4", q="\0")) == 3


def test_the_worker_page_shows_the_record_and_applies_decisions(study, owner_client):
    decision_url = build_url("decide", study, 1)

    error_page_html = owner_client.post(decision_url, {"decision": "exclude"}, follow=True).text
    page_html = owner_client.post(
        decision_url, {"decision": "exclude", "reason": "Rushed"}, follow=True
    ).text

    assert "Give a reason" in error_page_html
    for expected_text in (
        "I agree.",
        "Scots",
        "attempt 1: 0 of 6 correct, failed",
        "Too fast.",
        "Rushed",
    ):
        assert expected_text in page_html
    owner_client.post(decision_url, {"decision": "include"})
    assert not study.workers.get().excluded
    assert owner_client.post(decision_url, {"decision": "?"}).status_code == 400


def test_a_control_item_can_be_created_edited_and_converted(study, owner_client):
    item = get_unlaunched_items(study).first()
    edit_url = build_url("edit_control_item", study, item.pk)
    assert (
        edit_url
        in owner_client.get(build_url("select_control_item", study, "test"), {"q": item.text}).text
    )

    assert "at least one question" in owner_client.post(edit_url, {"purpose": "test"}).text
    owner_client.post(edit_url, {"purpose": "test", "expect-kind": ["true"]})
    owner_client.post(
        edit_url, {"purpose": "gold", "expect-abstract": ["false"], "explanation": "Why."}
    )

    item.refresh_from_db()
    assert (item.purpose, item.expected) == ("test", {"abstract": ["false"]})
    owner_client.post(build_url("remove_control_item", study, item.pk), {"as_task": ""})
    assert item in get_unlaunched_items(study)


def test_the_sheet_template_can_be_filled_in_and_uploaded(study, owner_client):
    template_bytes = owner_client.get(build_url("blank_sheet", study, "practice")).content
    sheet_file = SimpleUploadedFile(
        "mine.csv", template_bytes.replace(b",,,,", b",false,true,false,Any owl.")
    )

    owner_client.post(build_url("upload_control_items", study, "practice"), {"sheet": sheet_file})
    run_jobs()

    page_html = owner_client.get(build_url("control_items", study, "practice")).text
    assert "Imported 1 item from" in page_html
    assert "Any owl." in page_html
    assert (
        "required"
        in owner_client.post(build_url("upload_control_items", study, "gold"), follow=True).text
    )


def test_settings_questions_and_lists_are_saved(study, owner_client):
    question_form_data = {"text": "Age?", "options": "Under 18\r\nOlder", "screens_out": "Under 18"}
    assert (
        "must be required"
        in owner_client.post(build_url("new_question", study), question_form_data).text
    )
    owner_client.post(build_url("new_question", study), question_form_data | {"required": "on"})
    owner_client.post(build_url("test_rules", study), {"pass_mark": 90, "test_size": 1})
    owner_client.post(build_url("mix_gold", study), {"mix": "no"})
    error_response = owner_client.post(
        build_url("list", study, "block"), {"market": "mturk", "ids": "\nA1\nnone"}
    )
    owner_client.post(build_url("list", study, "block"), {"market": "mturk", "ids": "A1 A2"})
    owner_client.post(
        build_url("remove_from_list", study, "block"), {"market": "mturk", "id": "A1"}
    )
    owner_client.post(
        build_url("list", study, "allow"), {"source": study.key, "group": "all", "min_hit_count": 1}
    )

    study.refresh_from_db()
    assert study.background_questions.last().screens_out == ["Under 18"]
    assert (study.pass_mark, study.test_size, study.mixes_gold) == (90, 1, False)
    assert "Line 3: " in error_response.text
    assert list(study.list_entries.order_by("pk").values_list("external_id", flat=True)) == [
        "A2",
        EXTERNAL_ID,
    ]


def test_an_empty_study_shows_empty_states():
    study = make_study(count=0)
    owner_client = sign_in_user("owner", study, Role.OWNER)

    for url_name, *url_arguments in [
        VIEWER_PAGES[0],
        *VIEWER_PAGES[3:],
        *OWNER_PAGES,
        ("select_control_item", "gold"),
    ]:
        assert 'class="empty"' in owner_client.get(build_url(url_name, study, *url_arguments)).text
