"""Correcting a live batch in a browser, while a worker has a HIT open."""

from collections import Counter

from playwright.sync_api import expect

from annotate.models.assignments import Assignment, Response
from annotate.services import accounts
from annotate.services.batches import lifecycle
from annotate.services.batches.requests import LaunchRequest, Terms
from annotate.services.payments.budget import compute_spending
from tests.support.browser import FILL_FORM_SCRIPT, find_accessibility_violations
from tests.support.dashboard import build_url
from tests.support.markets import BrowserTab
from tests.support.results import ONE_QUESTION_PROTOCOL, read_export_rows
from tests.support.site import PASSWORD
from tests.support.studies import make_study

REWARD = 50


def press_control(page, role, accessible_name):
    """Activate the control of `page` with `role` and `accessible_name`, and await the next page."""
    with page.expect_navigation():
        page.get_by_role(role, name=accessible_name).first.click()


def test_a_live_batch_is_corrected_while_a_hit_is_open(page, live_server, settings):
    settings.PUBLIC_URL = live_server.url
    owner = accounts.create_account("ada", PASSWORD)
    study = make_study(ONE_QUESTION_PROTOCOL.replace("Say whether", "Say wether"), 6, owner)
    request = LaunchRequest(redundancy=2, per_hit=2, terms=Terms(reward=REWARD, open_link=True))
    lifecycle.launch_batch(study, request, "ada", confirmed_total=6 * REWARD)
    page.on("dialog", lambda dialog: dialog.accept())

    def open_page(url_name, *url_arguments):
        page.goto(live_server.url + build_url(url_name, study, *url_arguments))

    page.goto(accounts.build_sign_in_url(owner))
    open_page("study")
    join_url = page.get_by_label("Worker link").input_value()
    BrowserTab(join_url).complete_hits(2)
    worker_page = page.context.new_page()
    worker_page.goto(join_url)
    press_control(worker_page, "button", "I agree")
    assert "Say wether" in worker_page.content()
    worker_page.evaluate(FILL_FORM_SCRIPT)
    open_claim = Assignment.objects.get(status="open", worker__number=2)
    withdrawn_item = study.items.get(pk=open_claim.item_ids[0])

    open_page("protocol")
    page.get_by_label("Protocol file").fill(ONE_QUESTION_PROTOCOL)
    press_control(page, "button", "Save")
    open_page("item", withdrawn_item.pk)
    press_control(page, "button", "Withdraw")
    open_page("worker", 1)
    page.get_by_label("Reason, for the audit log").fill("Answers at random")
    press_control(page, "button", "Exclude")
    open_page("study")
    expect(page.get_by_text("3 judgments of 3 items are missing")).to_be_visible()
    press_control(page, "link", "Replace missing judgments")
    assert not find_accessibility_violations(page)
    page.get_by_label("I confirm that this spends $1.00").check()
    press_control(page, "button", "Launch")
    expect(page.get_by_text("are missing")).to_have_count(0)

    press_control(worker_page, "button", "Submit")
    assert "Say whether" in worker_page.content()
    while worker_page.get_by_role("radio").count():
        worker_page.evaluate(FILL_FORM_SCRIPT)
        press_control(worker_page, "button", "Submit")
    BrowserTab(join_url).complete_hits()

    open_claim.refresh_from_db()
    assert (open_claim.status, open_claim.protocol_version) == ("counted", 1)
    assert open_claim.responses.count() == 2
    long_rows, uncounted_rows = (read_export_rows(study, name) for name in ("long", "uncounted"))
    assert len(long_rows) + len(uncounted_rows) == Response.objects.count() == 15
    assert {row["item"] for row in uncounted_rows} == {withdrawn_item.key}
    remaining_keys = study.items.exclude(pk=withdrawn_item.pk).values_list("key", flat=True)
    included_keys = [row["item"] for row in long_rows if row["excluded"] == "false"]
    assert Counter(included_keys) == dict.fromkeys(remaining_keys, 2)
    assignments = Assignment.objects.values_list("worker", "item_ids")
    served_items = Counter((worker_id, pk) for worker_id, ids in assignments for pk in ids)
    assert set(served_items.values()) == {1}
    spending = compute_spending(study)
    # The excluded worker's third form is still open, and stays payable until its deadline.
    assert (spending.owed, spending.reserved) == ((6 + 2) * REWARD, REWARD)
    assert not study.batches.exclude(state="closed").exists()
