"""A new API token used in the browsable API, under the default content security policy."""

from django.utils.csp import build_policy
from playwright.sync_api import expect

from tests.support.browser import find_accessibility_violations
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import complete_hits, make_batch, make_study, start_worker_session


def test_a_token_from_its_page_works_in_the_browsable_api(page, live_server, settings):
    client = sign_in_user("ada")
    study = make_study(owner=client.user, name="Owls")
    make_batch(study, reward=50)
    complete_hits(start_worker_session(study))
    cookie_name = settings.SESSION_COOKIE_NAME
    session_cookie = {
        "name": cookie_name,
        "value": client.cookies[cookie_name].value,
        "url": live_server.url,
    }
    page.context.add_cookies([session_cookie])

    for url in (
        build_url("bundle", study),
        build_url("erase_worker", study, 1),
        build_url("tokens"),
    ):
        page.goto(live_server.url + url)
        assert not find_accessibility_violations(page), url
    page.get_by_label("Name").fill("Laptop")
    page.get_by_role("button", name="Create a token").click()
    token = page.get_by_label("New token").input_value()
    assert not find_accessibility_violations(page)

    response_headers = page.goto(f"{live_server.url}/api/").headers
    assert response_headers["content-security-policy"] == build_policy(settings.SECURE_CSP)
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(token)
    page.get_by_role("button", name="Apply credentials").click()
    page.locator(".close-modal").click()
    page.get_by_text("List your studies, newest first.").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("Owls", timeout=60_000)
