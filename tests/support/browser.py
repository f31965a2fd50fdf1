"""A pytest plugin: the system's Chromium, restricted to loopback addresses."""

import os
import shutil

import pytest
lazy from axe_playwright_python.sync_playwright import Axe
lazy from playwright.sync_api import sync_playwright

from tests.fakes.loopback import CHROMIUM_ARGUMENTS

# Playwright keeps an event loop open, which Django would take for asynchronous code.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"

FILL_FORM_SCRIPT = """() => {
    for (const fieldset of document.querySelectorAll("fieldset")) fieldset.elements[0].click();
}"""


def find_chromium():
    executable_names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, executable_names)), None) or pytest.skip(
        "Chromium is not installed"
    )


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="session")
def browser(playwright):
    chromium = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_ARGUMENTS)
    yield chromium
    chromium.close()


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error or a content security policy violation."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(60_000)
        new_page = context.new_page()
        new_page.on("pageerror", lambda error: errors.append(str(error)))
        new_page.on(
            "console",
            lambda message: "Content Security" in message.text and errors.append(message.text),
        )
        yield new_page
    assert not errors


def find_accessibility_violations(page):
    """Run axe on `page`, and return (rule id, HTML samples) for each violation."""
    violations = Axe().run(page).response["violations"]
    return [
        (violation["id"], [node["html"][:120] for node in violation["nodes"][:3]])
        for violation in violations
    ]
