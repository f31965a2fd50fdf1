"""Study setup, launches and payments through the API."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from annotate.models.studies import Role
from protocols.loading import read_protocol_source
from tests.support import markets
from tests.support.api import ApiClient
from tests.support.studies import make_study, run_jobs

pytestmark = pytest.mark.django_db

PAID_REQUEST = {"redundancy": 2, "sample": 10, "terms": {"reward": 150}}


@pytest.fixture
def study():
    return make_study(owner=ApiClient("ada").user)


@pytest.fixture
def api_client(study):
    return ApiClient("ada", study)


def upload_file(api_client, file_name, file_text):
    response = api_client.client.post(
        f"{api_client.root}items/", {"files": SimpleUploadedFile(file_name, file_text.encode())}
    )
    assert response.status_code == 202
    run_jobs()
    return api_client.get(f"jobs/{response.json()['id']}/")


def test_a_study_is_created_from_a_custom_protocol():
    api_client, protocol_source = ApiClient("ada"), read_protocol_source("genericity-argument")

    created_study = api_client.send(
        "studies/", 201, name="Mine", protocol_source=protocol_source, budget=500
    )

    assert (created_study["role"], created_study["budget"], created_study["protocol"]) == (
        "owner",
        500,
        "genericity-argument",
    )
    assert api_client.get(f"studies/{created_study['key']}/protocol/") == {
        "protocol_source": protocol_source,
        "version": 1,
    }
    assert "line 1" in api_client.get_error("studies/", name="Broken", protocol_source="name = ")
    assert "valid choice" in api_client.get_error(
        "studies/", name="A path", protocol="pyproject.toml"
    )
    assert "either" in api_client.get_error("studies/", name="None")


def test_an_editor_changes_settings_but_not_the_budget(study):
    editor_client = ApiClient("ed", study, Role.EDITOR)

    assert editor_client.send(method="patch", hit_cap=4)["hit_cap"] == 4
    assert "owner" in editor_client.get_error(status=403, method="patch", budget=10**6)


def test_an_upload_reports_what_it_added_or_the_invalid_line(api_client):
    valid_upload_job = upload_file(api_client, "more-dev.csv", "text\nThe [cat] slept.\n")
    invalid_upload_job = upload_file(
        api_client, "bad.csv", "text\nThe [cat] slept.\nThe [cat slept.\n"
    )

    assert valid_upload_job["result"] == {
        "found": 1,
        "added": 1,
        "files": [
            "more-dev.csv: the dev split, by its name, except where a split column gives one."
        ],
    }
    assert [item["marks"] for item in api_client.list_rows("items/", split="dev")] == [
        [[4, 7, "argument"]]
    ]
    assert (invalid_upload_job["state"], invalid_upload_job["message"][:15]) == (
        "failed",
        "bad.csv, line 3",
    )


def test_a_launch_requires_the_quoted_total_and_rejects_a_duplicate(api_client, study):
    quote = api_client.send("quote/", **PAID_REQUEST)
    assert (quote["total"], quote["items"], quote["batch"]) == (300, 10, 1)
    assert "confirm the total of $3.00" in api_client.get_error("batches/", **PAID_REQUEST, batch=1)
    assert "not the amount" in api_client.get_error(
        "batches/", **PAID_REQUEST, batch=1, confirmed_total=299
    )

    api_client.send("batches/", 201, **PAID_REQUEST, batch=1, confirmed_total=300)

    assert "launched already" in api_client.get_error(
        "batches/", 409, **PAID_REQUEST, batch=1, confirmed_total=300
    )
    assert api_client.get("spending/")["reserved"] == 300
    assert len(api_client.list_rows("items/", batch=1)) == 10


def test_a_launch_selects_only_the_items_that_match_the_filter(api_client):
    api_client.send("batches/", 201, batch=1, where={"lemma": ["howl"]})

    assert {item["lemma"] for item in api_client.list_rows("items/", batch=1)} == {"howl"}
    assert "/join/" in api_client.get("open-link/")["url"]


def test_an_extension_is_idempotent(api_client):
    api_client.send("batches/", 201, **PAID_REQUEST, batch=1, confirmed_total=300)
    quote = api_client.send("batches/1/extend/quote/", extra=1)
    request_body = {"extra": 1, "seats": quote["seats"], "confirmed_total": quote["total"]}

    assert api_client.send("batches/1/extend/", **request_body)["seats"] == 3

    api_client.get_error("batches/1/extend/", 409, **request_body)
    assert api_client.get("spending/")["reserved"] == 450


def test_a_closed_batch_reopens_only_within_the_budget(api_client):
    api_client.send("batches/", 201, **PAID_REQUEST, batch=1, confirmed_total=300)
    batch_states = [
        api_client.send(f"batches/1/{action}/")["state"] for action in ("pause", "resume", "close")
    ]
    api_client.send(method="patch", budget=100)

    assert batch_states == ["paused", "open", "closed"]
    assert "budget" in api_client.get_error("batches/1/resume/")


def test_invited_work_is_paid_manually_and_a_bonus_is_idempotent(api_client):
    api_client.send("batches/", 201, **PAID_REQUEST, batch=1, confirmed_total=300)
    [invitation] = api_client.send("invitations/", names=["Kim", "kim"])["invitations"]
    markets.BrowserTab(invitation["url"]).complete_hits()
    bonus_request = {
        "workers": ["w0001"],
        "cents": 40,
        "reason": "Care",
        "key": "a",
        "confirmed_total": 40,
    }

    first_response, second_response = (
        api_client.send("bonuses/", 202, **bonus_request) for _ in range(2)
    )
    payout_batch_number = api_client.send("payments/sheets/", 201)["sheet"]
    api_client.send(
        "payments/mark-paid/",
        payments=[
            payment["id"]
            for payment in api_client.list_rows("payments/", sheet=payout_batch_number)
        ],
    )

    assert first_response["payments"][0]["id"] == second_response["payments"][0]["id"]
    assert api_client.get("spending/") == {"paid": 190, "owed": 0, "reserved": 150, "left": None}
    assert "no worker w0002" in api_client.get_error(
        "bonuses/", **bonus_request | {"workers": ["w0002"]}
    )


def test_names_are_returned_only_on_request_and_the_request_is_audited(api_client):
    [invitation] = api_client.send("invitations/", names=["Kim"])["invitations"]

    assert api_client.list_rows("invitations/")[0]["name"] is None
    assert api_client.list_rows("invitations/", ids="marketplace")[0]["name"] == "Kim"
    assert api_client.list_rows("log/")[0]["action"] == "exported invitations with marketplace ids"
    assert api_client.send(f"invitations/{invitation['id']}/revoke/")["revoked"]
    assert markets.BrowserTab(invitation["url"]).response.status_code == 404


def test_mturk_work_is_approved_once_or_rejected(api_client, study, mturk):
    request_body = {"redundancy": 2, "sample": 1, "terms": {"market": "mturk", "reward": 50}}
    api_client.send("batches/", 201, **request_body, batch=1)
    run_jobs()
    [hit_id] = markets.list_posting_ids(batch := study.batches.get())
    assignment_ids = [
        markets.complete_mturk_hit(mturk, hit_id, worker_id) for worker_id in ("AGOOD", "ABAD")
    ]
    markets.poll_batch(batch)
    approved_submission_id, rejected_submission_id = (
        row["id"] for row in api_client.list_rows("submissions/", status="submitted")
    )

    approval_responses = [
        api_client.send("submissions/approve/", 202, submissions=[approved_submission_id])
        for _ in range(2)
    ]
    api_client.send(
        "submissions/reject/",
        202,
        submissions=[rejected_submission_id],
        reason=markets.REJECTION_REASON,
    )
    run_jobs()

    assert approval_responses == [{"changed": 1}, {"changed": 0}]
    assignment_statuses = [
        mturk.assignments[assignment_id]["AssignmentStatus"] for assignment_id in assignment_ids
    ]
    assert assignment_statuses == ["Approved", "Rejected"]
    assert [row["state"] for row in api_client.list_rows("payments/")] == ["confirmed", "cancelled"]


@pytest.mark.parametrize("field_name", ["split", "tag", "lemma", "function"])
def test_an_empty_filter_list_is_rejected(field_name):
    api_client = ApiClient("ada", make_study(count=2), Role.EDITOR)

    assert "may not be empty" in api_client.get_error("quote/", where={field_name: []})
