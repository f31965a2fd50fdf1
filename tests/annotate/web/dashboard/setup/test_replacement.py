"""Tests of replacing missing judgments on the dashboard, in the API and on the command line."""

import pytest
from click.testing import CliRunner

from annotate.cli import cli, replace
from annotate.models.studies import Role
from annotate.services.workers.moderation import exclude_worker, include_worker
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.forms import HtmlForm
from tests.support.markets import launch_market_batch
from tests.support.results import ONE_QUESTION_PROTOCOL
from tests.support.studies import complete_hits, make_study, start_worker_session


@pytest.fixture
def study(db):
    """Return a study of three items, each missing its only judgment, which cost 50 cents."""
    study = make_study(ONE_QUESTION_PROTOCOL, 3)
    launch_market_batch("link", study, publish=False, open_link=True, seconds_per_hit=100)
    for hit_count in (2, 1):
        complete_hits(start_worker_session(study), hit_count)
    for worker in study.workers.all():
        exclude_worker(worker, "too fast", "tester")
    return study


def list_replacements(study):
    batches = study.batches.filter(replacement=True)
    return list(batches.values_list("slot_count", "reward", "open_link", "seconds_per_hit"))


def test_the_dashboard_quotes_first_and_buys_once(study):
    client, url = sign_in_user("ann", study, Role.EDITOR), build_url("replace", study)
    overview_text = client.get(build_url("study", study)).text
    assert "3 judgments of 3 items are missing, and 3 items have no label." in overview_text
    assert url in overview_text

    def confirm_quote(response, total):
        form_data = HtmlForm(response.text.partition("<main")[2]).hidden
        return form_data | {"action": "launch", "confirmed_total": total}

    stale_data = confirm_quote(client.get(url), "150")
    assert "Review the launch" in client.post(url, stale_data | {"action": "change"}).text
    include_worker(study.workers.get(number=2), "tester")
    response = client.post(url, stale_data)
    assert "Here is the new one." in response.text
    assert not list_replacements(study)
    form_data = confirm_quote(response, "100")
    assert client.post(url, form_data).status_code == 302
    assert "No judgment is missing" in client.post(url, form_data).text
    assert list_replacements(study) == [(2, 50, True, 100)]


def test_the_api_quotes_first_and_buys_once(study):
    api = ApiClient("ann", study, Role.EDITOR)
    assert api.get("missing/") == {"judgments": 3, "items": 3, "unlabelled": 3}
    assert "omit" in api.get_error("quote/", replace=True, redundancy="2")
    order = {"replace": True, "terms": {"reward": 60}}
    quote = api.send("quote/", **order)
    assert (quote["judgments"], quote["total"]) == (3, 180)
    order |= {"batch": quote["batch"], "fingerprint": quote["fingerprint"]}
    assert "confirm the total" in api.get_error("batches/", **order)
    assert api.send("batches/", 201, confirmed_total=180, **order)["replacement"]
    api.send("batches/", 409, confirmed_total=180, **order)
    assert list_replacements(study) == [(3, 60, True, 100)]


def test_the_command_needs_confirmation_and_buys_once(study, monkeypatch):
    monkeypatch.setattr(replace, "open_site", lambda: None)

    def run_replace(*options):
        return CliRunner().invoke(cli, ["replace", study.name, *options], catch_exceptions=False)

    cli_result = run_replace()
    assert (cli_result.exit_code, list_replacements(study)) == (1, [])
    assert "Missing: 3 judgments of 3 items." in cli_result.stderr
    assert "add --yes to confirm the cost of" in cli_result.stderr
    assert "Worker link: " in run_replace("--yes").stdout
    cli_result = run_replace("--yes")
    assert (cli_result.exit_code, cli_result.stderr) == (0, "No judgment is missing.\n")
    assert list_replacements(study) == [(3, 50, True, 100)]
