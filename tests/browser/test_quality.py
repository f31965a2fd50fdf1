"""Accessibility of the screening pages and the quality control dashboard, in a browser."""

import pytest

from annotate.demo import CORPUS_PATH
from annotate.models.assignments import Assignment
from annotate.models.studies import Role
from annotate.services.items import add_items
from annotate.services.items.imports import read_item_files
from annotate.services.workers import access_lists, enrollment, moderation
from tests.support.browser import find_accessibility_violations
from tests.support.dashboard import build_url, sign_in_user
from tests.support.quality import (
    create_background_question,
    create_control_items,
    create_screened_session,
)
from tests.support.studies import complete_hits, make_batch, make_study, run_jobs

PHONE_VIEWPORT = {"width": 360, "height": 740}
EXPLANATION = "The sentence is about **one** thing that could be pointed at."


@pytest.fixture
def study(live_server):
    study = make_study(count=0, contact="lab@example.org")
    add_items(study, *read_item_files([CORPUS_PATH], study.protocol))
    create_background_question(
        study,
        "What is your native language?",
        ("English", "Another language"),
        ["Another language"],
    )
    create_background_question(study, "Where did you grow up?", (), required=False)
    create_control_items(study, "practice", 1, explanation=EXPLANATION)
    create_control_items(study, "test", 1)
    create_control_items(study, "gold", 2)
    make_batch(study, redundancy=6, sample=20)
    return study


def assert_page_accessible(page, page_name):
    assert not find_accessibility_violations(page), page_name
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page_name


def iter_screening_pages(page, join_url):
    """Complete screening from `join_url` in `page`, with one failed test. Yield each page name."""

    def submit_form(keystrokes="", button_name="Submit"):
        for keystroke in keystrokes:
            page.keyboard.press(keystroke)
        with page.expect_navigation():
            page.get_by_role("button", name=button_name).press("Enter")

    page.goto(join_url)
    submit_form(button_name="I agree")
    submit_form(button_name="Continue")
    yield "background"
    page.get_by_label("English").check()
    submit_form(button_name="Continue")
    yield "practice"
    submit_form("141414")
    yield "feedback"
    submit_form(button_name="Continue")
    assert not page.locator(":checked").count(), "the draft of one step filled in the next"
    submit_form("241414")
    yield "failed"
    submit_form(button_name="Continue")
    yield "test"
    submit_form("142424")
    submit_form(button_name="Continue")


def iter_dashboard_pages(page, site_url, study):
    for worker_index in range(4):
        complete_hits(create_screened_session(study, f"reader {worker_index}"))
    Assignment.objects.update(comment="Some were hard.")
    moderation.enqueue_flag_job(study.pk)
    run_jobs()
    moderation.exclude_worker(study.workers.get(external_id="reader 1"), "Rushed.", "ada")
    access_lists.add_ids_from_text(study, "allow", "prolific", "5f" + "a" * 22, "ada")
    cookies = sign_in_user("ada", study, Role.OWNER).cookies
    page.context.add_cookies(
        [
            {"name": cookie_name, "value": cookie.value, "url": site_url}
            for cookie_name, cookie in cookies.items()
        ]
    )
    for url_name, *url_arguments in [
        *[("workers",), ("worker", 1), ("worker", 2), ("quality",), ("background",)],
        *[
            ("new_question",),
            ("control_items", "gold"),
            ("control_items", "test"),
            ("select_control_item", "gold"),
        ],
        *[("edit_control_item", study.items.get(purpose="practice").pk), ("list", "allow")],
    ]:
        page.goto(site_url + build_url(url_name, study, *url_arguments))
        yield "-".join(map(str, (url_name, *url_arguments)))


def build_join_url(live_server, study):
    return f"{live_server.url}/join/{enrollment.get_or_create_open_link(study).token}/"


def test_screening_passes_axe_on_a_phone(page, live_server, study):
    page.set_viewport_size(PHONE_VIEWPORT)

    for page_name in iter_screening_pages(page, build_join_url(live_server, study)):
        assert_page_accessible(page, page_name)

    assert study.workers.get().status == "active"


def test_screening_works_by_keyboard_without_javascript_or_cookies(browser, live_server, study):
    with browser.new_context(java_script_enabled=False, viewport=PHONE_VIEWPORT) as context:
        page = context.new_page()

        def press_keys(*keystrokes):
            for keystroke in keystrokes:
                page.keyboard.press(keystroke)
            with page.expect_navigation():
                page.keyboard.press("Enter")

        true_keys, false_keys = ("Tab", "Space") * 2, ("Tab", "ArrowDown", "Tab", "Space")
        page.goto(build_join_url(live_server, study))
        press_keys("Tab")
        press_keys("Tab", "Space", "Tab", "L", "Tab")
        press_keys("Tab", *true_keys * 3, "Tab")
        press_keys("Tab")
        press_keys("Tab", *true_keys, *false_keys * 2, "Tab")
        press_keys("Tab")

        assert page.get_by_role("button", name="Submit and continue").is_visible()
        assert not context.cookies()
    assert [answer.text for answer in study.workers.get().background.all()] == ["English", "L"]


def test_dashboard_pages_pass_axe_on_a_phone(page, live_server, study):
    page.set_viewport_size(PHONE_VIEWPORT)

    for page_name in iter_dashboard_pages(page, live_server.url, study):
        assert_page_accessible(page, page_name)
