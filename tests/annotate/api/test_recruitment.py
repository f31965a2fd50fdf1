"""Tests of the API operations for imports, marketplace listings, late rewards and payout
batches.
"""

import pytest
from django.core.files.base import ContentFile

from annotate.services.payments.publication import build_entry_url
from tests.support import markets, quality
from tests.support.api import ApiClient
from tests.support.studies import complete_hits, make_batch, make_study, run_jobs

pytestmark = pytest.mark.django_db


@pytest.fixture
def study():
    return make_study(count=1, owner=ApiClient("ada").user)


@pytest.fixture
def api_client(study):
    return ApiClient("ada", study)


def test_nonce_sentences_are_generated(api_client):
    job_data = api_client.send("imports/nonce/", 202, verbs="kill", sentences_per_verb=2)
    run_jobs()

    added_count = api_client.get(f"jobs/{job_data['id']}/")["result"]["added"]
    assert len(api_client.list_rows("items/")) == 1 + added_count > 1


def test_mturk_results_are_imported_as_a_closed_batch(api_client):
    results_csv = "HITId,AssignmentId,WorkerId,Input.id1,Answer.kind1,Answer.sure1\n"
    results_csv += "h1,a1,A1,s1:3,true,4\n"
    mapping = 'item = "Input.id{n}"\n[properties]\nkind.response = "Answer.kind{n}"\n'
    mapping += 'kind.confidence = "Answer.sure{n}"'
    results_file = ContentFile(results_csv, "results.csv")

    job_data = api_client.upload("imports/mturk-results/", files=results_file, mapping=mapping)
    run_jobs(max_runs=1)

    assert api_client.get(f"jobs/{job_data['id']}/")["message"] == ""
    assert [row["response"] for row in api_client.list_rows("responses/")] == ["true"]
    assert api_client.get("batches/1/")["state"] == "closed"


def test_a_prolific_batch_without_a_token_is_reconciled_and_refilled(api_client, study):
    batch = markets.launch_market_batch("prolific", study)
    entry_url = build_entry_url(batch)
    markets.BrowserTab(f"{entry_url}?PROLIFIC_PID=p1&SESSION_ID=s1").complete_hits()
    export_csv = "submission_id,participant_id,status\ns2,p2,approved\ns1,p1,returned"

    api_client.upload("batches/1/upload-export/", file=ContentFile(export_csv, "export.csv"))
    run_jobs()

    listing = api_client.get("batches/1/listing/")
    assert batch.recruitment.completed_code in str(listing["manual_listing"])
    assert (listing["capacity"], listing["missing_capacity"]) == (1, 1)
    assert "upload an export" in api_client.get_error("submissions/poll/")
    assert "confirm the total" in api_client.get_error("batches/1/refill/")
    total_cents = api_client.send("batches/1/refill/quote/")["total"]
    assert api_client.send("batches/1/refill/", confirmed_total=total_cents)["capacity"] == 2
    api_client.send("batches/1/refill/", 400, confirmed_total=total_cents)


def test_a_timed_out_submission_is_paid_once(api_client, study, prolific):
    batch = markets.launch_market_batch("prolific", study)
    external_id, browser_tab = markets.start_prolific_study(prolific, batch, "p1")
    browser_tab.complete_hits()
    prolific.set_status(external_id, "TIMED-OUT")
    api_client.send("submissions/poll/", 202)
    run_jobs()
    submission_ids = [row["id"] for row in api_client.list_rows("submissions/", status="timed out")]

    assert api_client.send("submissions/pay-late/", 202, submissions=submission_ids)["changed"] == 1
    markets.run_due_polls()

    api_client.send("submissions/pay-late/", 400, submissions=submission_ids)
    assert [(charge.kind, charge.cents) for charge in prolific.charges] == [("bonus", 50)]


def test_a_bonus_goes_to_everyone_with_counted_work(api_client, study):
    make_batch(study)
    complete_hits(quality.create_named_session(study, "Kim"))
    quality.create_named_session(study, "Lee")
    order = {"cents": 30, "reason": "Thanks", "key": "first", "confirmed_total": 30}

    assert "either workers or everyone" in api_client.get_error("bonuses/", **order)
    payments = api_client.send("bonuses/", 202, **order, everyone=True)["payments"]

    assert [payment["worker"] for payment in payments] == ["w0001"]


def test_a_payout_batch_is_read_and_marked_as_paid(api_client, study):
    make_batch(study, reward=150)
    complete_hits(quality.create_named_session(study, "Kim"))
    payout_path = f"payments/sheets/{api_client.send('payments/sheets/', 201)['sheet']}/"

    [payout_row] = api_client.get(payout_path)["results"]

    assert (payout_row["name"], payout_row["amount"]) == (None, "1.50")
    assert api_client.get(payout_path, ids="marketplace")["results"][0]["name"] == "Kim"
    assert api_client.send(f"{payout_path}mark-paid/") == {"changed": 1}
    assert api_client.get("spending/")["owed"] == 0
    api_client.get("batches/1/listing/", 404)
