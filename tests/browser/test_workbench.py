"""The dashboard in a real browser, from the first account to downloaded labels."""

import csv
import re

import httpx
import pytest
from django.contrib.auth.models import User
from playwright.sync_api import expect

from annotate.demo import CORPUS_PATH
from annotate.models.jobs import Job, JobState
from annotate.models.studies import Role
from annotate.services import accounts, items
from annotate.services.assignments import claims
from annotate.services.items.imports import read_item_files
from tests.support.browser import find_accessibility_violations
from tests.support.dashboard import build_url
from tests.support.forms import HtmlForm
from tests.support.site import PASSWORD
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    start_worker_session,
    submit_random_answers,
)

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
TIMEOUT_MS = 120_000


def click_control(page, accessible_name):
    control = page.get_by_role("button", name=accessible_name).or_(
        page.get_by_role("link", name=accessible_name)
    )
    control.first.click()


def complete_hits_over_http(join_url):
    """Join through `join_url` as a new worker, and submit every available HIT."""
    with httpx.Client(follow_redirects=True) as client:
        response = client.get(join_url)
        response = client.post(join_url, data=HtmlForm(response.text).build_post_data())
        while (form := HtmlForm(response.text)).radios:
            response = client.post(response.url, data=form.build_post_data())


def test_from_an_upload_to_downloaded_labels(page, site):
    site.serve()
    page.goto(re.search(r"Make the first account: (\S+)", site.log.read_text())[1])
    page.get_by_label("Username").fill("ada")
    for _ in range(2):
        page.keyboard.press("Tab")
        page.keyboard.type(PASSWORD)
    page.keyboard.press("Enter")

    click_control(page, "New study")
    page.get_by_label("Name", exact=True).fill("Nouns")
    page.get_by_text("genericity-argument").click()
    click_control(page, "Create the study")
    with page.expect_file_chooser() as file_chooser:
        page.get_by_label("Corpora or sheets").click()
    file_chooser.value.set_files(CORPUS_PATH)
    click_control(page, "Upload and extract")
    expect(page.get_by_text("items ready to launch")).to_be_visible(timeout=TIMEOUT_MS)

    click_control(page, "Continue")
    page.get_by_label("Contact").fill("lab@example.org")
    page.keyboard.press("Enter")
    page.get_by_label("Sample size").fill("20")
    expect(page.locator("#summary")).to_contain_text("20, drawn from", timeout=TIMEOUT_MS)
    expect(page.frame_locator("iframe").locator(".item")).to_have_count(10, timeout=TIMEOUT_MS)
    click_control(page, "Continue")
    click_control(page, "Review the launch")
    page.get_by_role("button", name="Launch", exact=True).dblclick()

    worker_link = page.get_by_label("Worker link").input_value()
    complete_hits_over_http(worker_link)
    expect(page.get_by_text("2 of 6 submissions").first).to_be_visible(timeout=TIMEOUT_MS)
    complete_hits_over_http(worker_link)
    complete_hits_over_http(worker_link)
    expect(page.get_by_role("heading", name="Batch 1 Closed")).to_be_visible(timeout=TIMEOUT_MS)
    expect(page.get_by_role("heading", name="Batch 2")).to_have_count(0)

    click_control(page, "Downloads")
    with page.expect_download(timeout=TIMEOUT_MS) as download_info:
        page.get_by_role("link", name="Download labels.csv").click(timeout=TIMEOUT_MS)
    with download_info.value.path().open(encoding="utf-8", newline="") as labels_file:
        label_rows = list(csv.DictReader(labels_file))
    assert len({row["item"] for row in label_rows}) == 20
    assert [row["responses"] for row in label_rows] == ["3"] * 60
    assert all(abs(float(row["label"])) < 100 for row in label_rows)


@pytest.fixture
def owner(live_server, settings):
    settings.PUBLIC_URL = live_server.url
    return accounts.create_account("ada", PASSWORD)


def test_the_editor_previews_during_typing_and_links_to_an_error(page, live_server, owner):
    study = make_study(owner=owner)
    page.goto(accounts.build_sign_in_url(owner))
    page.goto(live_server.url + build_url("protocol", study))
    editor, line_count = page.get_by_label("Protocol file"), study.protocol_source.count("\n")

    editor.press("Control+End")
    page.keyboard.insert_text('[wording]\nsentense = "Satz"')
    click_control(page, f"Go to line {line_count + 2}")
    page.keyboard.insert_text('sentence = "Satz"')

    preview_frame = page.frame_locator("iframe")
    expect(preview_frame.get_by_text("Satz 1 / 2")).to_be_visible(timeout=TIMEOUT_MS)
    expect(preview_frame.locator("html")).to_have_class("with-script", timeout=TIMEOUT_MS)
    expect(editor).to_be_focused()
    click_control(page, "Save and continue")
    page.wait_for_url("**/items/")
    study.refresh_from_db()
    assert study.protocol.wording.sentence == "Satz"


def visit_pages(page, site_url, owner):
    """Navigate `page` to each dashboard URL under `site_url`, and yield the page's name.

    Signs in as the user `owner`. Study pages are loaded both without and with data.
    """

    def open_page(url_name, *url_arguments, query=""):
        page.goto(site_url + build_url(url_name, *url_arguments) + query)
        return url_name

    yield open_page("login")
    page.goto(accounts.build_password_url(User.objects.create(username="bo")))
    yield "set_password"
    page.goto(accounts.build_sign_in_url(owner))
    yield "studies, empty"
    yield from map(open_page, ("new_study", "password", "people"))
    page.goto(f"{site_url}/nowhere/")
    yield "not found"

    study = make_study(count=0, owner=owner, name="Generic nouns, pilot", contact="lab@example.org")
    for url_name in ("study", "protocol", "add_items", "launch", "comments"):
        yield f"{open_page(url_name, study)}, empty"
    items.add_items(study, *read_item_files([CORPUS_PATH], study.protocol))
    Job.objects.create(
        study=study, kind="import_items", arguments={}, state=JobState.FAILED, message="No memory."
    )
    yield from (open_page(url_name, study) for url_name in ("add_items", "consent"))
    yield open_page("launch", study, query="?tag=NOUN&sample=40")
    yield open_page("terms", study, query="?sample=40")
    page.get_by_label("Reward per HIT").fill("0.10")
    click_control(page, "Review the launch")
    page.get_by_text("Launch batch 1?").wait_for()
    yield "confirm"

    make_batch(study, redundancy=1, sample=20)
    complete_hits(start_worker_session(study))
    make_batch(study, sample=40, reward=60)
    complete_hits(session := start_worker_session(study), 3)
    submit_random_answers(
        session, claims.claim_assignment(session), "The third sentence has no noun.\nI guessed."
    )
    accounts.add_member(study, "bo", Role.VIEWER, owner)
    make_study("protoroles", owner=owner, name="Proto-roles", simulated=True)
    yield from (open_page(url_name, study) for url_name in ("study", "comments", "log", "settings"))
    yield open_page("extend_batch", study, 2)
    yield open_page("studies")


def test_every_page_passes_axe_and_fits_a_phone(page, live_server, owner):
    violations_by_page = {}
    for page_name in visit_pages(page, live_server.url, owner):
        page.set_viewport_size(PHONE_VIEWPORT)
        is_too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
        if violations := find_accessibility_violations(page) or is_too_wide:
            violations_by_page[page_name] = violations
        page.set_viewport_size(DESKTOP_VIEWPORT)
    assert not violations_by_page
