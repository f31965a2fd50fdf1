from pathlib import Path

lazy from playwright.sync_api import expect

from annotate.models.studies import Role
from annotate.services.workers.moderation import enqueue_flag_job
from tests.support.browser import find_accessibility_violations
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import ONE_QUESTION_PROTOCOL, parse_csv_rows
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)


def sign_in_browser(page, live_server, study):
    cookies = sign_in_user("ada", study, Role.OWNER).cookies.values()
    page.context.add_cookies(
        [{"name": cookie.key, "value": cookie.value, "url": live_server.url} for cookie in cookies]
    )


def test_from_interim_agreement_to_an_item_and_to_downloaded_labels(live_server, page):
    study = make_study(ONE_QUESTION_PROTOCOL, 50)
    make_batch(study)
    complete_hits(start_worker_session(study))
    complete_hits(start_worker_session(study))
    sign_in_browser(page, live_server, study)

    def follow_link(link_text):
        page.get_by_role("link", name=link_text, exact=True).first.click()
        page.wait_for_load_state()
        assert find_accessibility_violations(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(live_server.url + build_url("agreement", study))
    page.get_by_role("button", name="Analyze now").click()
    page.get_by_text("Analyzing…").wait_for()
    run_jobs()
    page.get_by_text("What to do next").wait_for()
    follow_link("Summary")
    follow_link("Statistics")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    for link_text in ("Annotators", "Further analyses", "Pairs"):
        follow_link(link_text)
    follow_link("50 shared by w0001 and w0002")
    follow_link(page.locator(".item-id").first.inner_text())
    assert sorted(page.locator(".answer").all_inner_texts()) == ["false", "true"]

    follow_link("Downloads")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download labels.csv").click()
    assert len(parse_csv_rows(Path(download.value.path()).read_text())) == 50


def test_a_finished_job_does_not_discard_typed_text(live_server, page):
    study = make_study(count=1)
    make_batch(study)
    complete_hits(start_worker_session(study))
    enqueue_flag_job(study.pk)
    sign_in_browser(page, live_server, study)
    page.goto(live_server.url + build_url("workers", study))
    search_field = page.get_by_label("Pseudonym")
    search_field.fill("w00")

    with page.expect_response(lambda response: "hx-refresh" in response.headers):
        run_jobs()

    expect(page.get_by_text("This page is out of date")).to_be_visible()
    assert search_field.input_value() == "w00"
    assert find_accessibility_violations(page) == []
    page.get_by_role("link", name="Reload it now").click()
    page.get_by_text("Last computed").wait_for()
