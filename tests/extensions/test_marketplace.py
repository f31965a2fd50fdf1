"""A marketplace that is defined only in this file works from launch to export.

Its capabilities differ from those of each built-in marketplace: it has one posting per batch, as
Prolific does, but it embeds the pages and takes an exit form, as MTurk does.
"""

import csv
import io
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner

from annotate.cli import cli
from annotate.demo import CORPUS_PATH
from annotate.marketplaces import MARKETPLACES, register_marketplace
from annotate.marketplaces.base import Marketplace, MarketplaceClient
from annotate.marketplaces.values import (
    BonusOrder,
    ExitForm,
    ListedSubmission,
    PaidBonus,
    SubmissionStatus,
    Visibility,
)
from annotate.models.batches import Batch
from annotate.services.payments import bonuses
from annotate.services.workers import access_lists
from protocols.errors import InputError
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.forms import HtmlForm
from tests.support.markets import BrowserTab, launch_market_batch, poll_batch, sum_confirmed_cents
from tests.support.studies import make_study, run_jobs

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("without_analysis")]
ORIGIN = "https://toy.example"
FEE_CENTS = 7


class ToyClient(MarketplaceClient):
    """An in-memory marketplace with one posting. It opens no connection."""

    def __init__(self):
        self.spec = self.listing = self.visibility = None
        self.submissions, self.bonuses = {}, {}

    def fetch_fee(self, spec, capacity):
        return FEE_CENTS

    def validate_listing(self, spec):
        if len(spec.title) > 80:
            raise InputError("Toy Panel accepts titles of up to 80 characters")

    def create_posting(self, spec, listing):
        self.spec, self.listing, self.visibility = spec, listing, Visibility.OPEN
        return "job1"

    def find_postings(self, keys):
        return {self.listing.key: "job1"} if self.listing else {}

    def set_visibility(self, spec, posting_id, visibility):
        self.visibility = visibility

    def list_submissions(self, posting_id):
        return list(self.submissions.values())

    def approve_submission(self, submission_id):
        submission = self.submissions[submission_id]
        self.submissions[submission_id] = replace(submission, status=SubmissionStatus.APPROVED)

    def list_bonuses(self, submission_id):
        return [
            PaidBonus(bonus_cents, bonus_key) for bonus_key, bonus_cents in self.bonuses.items()
        ]

    def prepare_bonus(self, bonus):
        return BonusOrder(bonus, fee=0)

    def send_bonus(self, order):
        self.bonuses[order.bonus.key] = order.bonus.cents

    def receive_exit_form(self, form_fields, worker_id):
        status = SubmissionStatus.SUBMITTED
        self.submissions[form_fields["task"]] = ListedSubmission(
            form_fields["task"], "job1", worker_id, status
        )


class ToyMarketplace(Marketplace):
    name = "toy"
    label = "Toy Panel"
    deduplicates_bonuses = True
    embeds_pages = True
    live_endpoint = "https://api.toy.example"
    endpoint_variable = "CROWDSEM_TOY_URL"
    entry_parameter_names = ("job", "task", "member")

    def __init__(self):
        self.client = ToyClient()

    def create_client(self, endpoint, timeout):
        return self.client

    def build_exit(self, account, code, submission_id, submit_to):
        return ExitForm(f"{ORIGIN}/done", {"task": submission_id, "code": code})

    def get_frame_origins(self, account):
        return [ORIGIN]


@pytest.fixture(autouse=True)
def toy_client(monkeypatch):
    monkeypatch.setenv("CROWDSEM_TOY_URL", "http://127.0.0.1:9")
    monkeypatch.setattr("annotate.cli.batches.open_site", lambda: None)
    register_marketplace(ToyMarketplace)
    yield MARKETPLACES["toy"].client
    del MARKETPLACES["toy"]


@pytest.fixture
def owner_client():
    return sign_in_user("owner")


def run_command(*arguments):
    command_result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert command_result.exit_code == 0, command_result.output
    return command_result.stdout


def launch_batch_by_form(owner_client):
    url = f"{build_url('terms', make_study(count=20, owner=owner_client.user))}?redundancy=1"
    assert "Toy Panel" in owner_client.get(url).text
    review_html = owner_client.post(
        url, {"market": "toy", "reward": "0.50", "action": "review"}
    ).text
    owner_client.post(url, HtmlForm(review_html[review_html.index("<main") :]).build_post_data())


def launch_batch_by_command(owner_client):
    make_study(count=0, owner=owner_client.user)
    launch_options = "--protocol genericity-argument --name Pilot --sample 20 --redundancy 1"
    run_command(
        "launch", str(CORPUS_PATH), *launch_options.split(), "--market=toy", "--reward=0.50"
    )


def launch_batch_by_api(owner_client):
    api_client = ApiClient("owner", make_study(count=20, owner=owner_client.user))
    request_body = {"redundancy": 1, "terms": {"market": "toy", "reward": 50}}
    quote = api_client.send("quote/", **request_body)
    assert quote["total"] == 2 * 50 + FEE_CENTS
    api_client.send("batches/", 201, **request_body, batch=quote["batch"])


@pytest.mark.parametrize(
    "launch_batch", [launch_batch_by_form, launch_batch_by_command, launch_batch_by_api]
)
def test_the_toy_marketplace_works_from_launch_to_export(toy_client, owner_client, launch_batch):
    launch_batch(owner_client)
    run_jobs()
    batch = Batch.objects.get(market="toy")
    study = batch.study
    assert (toy_client.listing.capacity, toy_client.spec.reward) == (1, 2 * 50)
    assert "Batch 1 on Toy Panel" in owner_client.get(build_url("invites", study)).text
    assert "Toy Panel" in owner_client.get(build_url("study", study)).text

    browser_tab = BrowserTab(f"{toy_client.listing.url}?job=job1&task=t1&member=m1")
    assert f"frame-ancestors {ORIGIN}" in browser_tab.response["Content-Security-Policy"]
    browser_tab.complete_hits()
    assert "Submit to Toy Panel" in browser_tab.text
    assert not re.search("MTurk|Prolific", browser_tab.text)
    assert browser_tab.form.action == f"{ORIGIN}/done"
    assert browser_tab.form.hidden == {"task": "t1", "code": batch.recruitment.completed_code}

    toy_client.receive_exit_form(browser_tab.form.hidden, "m1")
    poll_batch(batch)
    assert (batch.counted_submissions, batch.state) == (2, "closed")
    assert toy_client.visibility == Visibility.STOPPED

    approval_fields = {"approvable_ids": batch.postings.get().submissions.get().pk}
    owner_client.post(build_url("review", study), approval_fields | {"action": "approve-finished"})
    bonuses.grant_bonus(study, [study.workers.get()], 25, "Thanks", "owner", request_key="k")
    run_jobs()
    assert toy_client.submissions["t1"].status == SubmissionStatus.APPROVED
    assert list(toy_client.bonuses.values()) == [25]
    assert sum_confirmed_cents(study) == 2 * 50 + FEE_CENTS + 25

    export_csv = run_command("export", study.key, "--format", "long", "--marketplace-ids")
    long_rows = list(csv.DictReader(io.StringIO(export_csv)))
    assert {row["annotator"] for row in long_rows} == {"m1"}
    assert len({row["item"] for row in long_rows}) == 20


def test_the_toy_marketplace_validates_a_launch():
    with pytest.raises(InputError, match="titles of up to 80"):
        launch_market_batch("toy", title="x" * 81)


def test_the_toy_marketplace_has_a_block_list(toy_client, owner_client):
    study = make_study(count=2, owner=owner_client.user)
    launch_market_batch("toy", study)
    assert "Toy Panel" in owner_client.get(build_url("list", study, "block")).text

    access_lists.add_ids_from_text(study, "block", "toy", "m2", "owner")

    browser_tab = BrowserTab(f"{toy_client.listing.url}?job=job1&task=t2&member=m2").give_consent()
    assert not browser_tab.form.radios
    assert browser_tab.form.hidden["code"] == study.batches.get().recruitment.screened_out_code
