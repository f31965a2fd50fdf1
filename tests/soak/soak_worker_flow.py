"""The worker's flow in Chromium and Firefox, with a disruption at each of its steps.

After every action, the page's statements are compared with the database. Selenium drives the
browsers, because Playwright disables the back/forward cache and needs its own build of Firefox.
"""

import re
import shutil
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import pytest
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from annotate.models.assignments import Assignment, Response
from annotate.services.batches.lifecycle import create_batch
from annotate.services.batches.planning import build_plan
from annotate.services.batches.requests import LaunchRequest, Terms
from annotate.services.workers import enrollment
from tests.fakes.loopback import CHROMIUM_ARGUMENTS, FIREFOX_PREFERENCES
from tests.support.browser import find_chromium
from tests.support.proxy import run_proxy
from tests.support.quality import create_background_question, create_control_items
from tests.support.studies import make_study

SCREENING_STEPS = ("background", "practice-1", "practice-1-result", "test-1", "test-1-result")
# The three HITs end with "Submit and continue", "Submit and stop" and "Stop without submitting".
STEPS = ("consent", *SCREENING_STEPS, "hit-0", "hit-1", "ending-2", "hit-2", "unsubmitted-2")
HIT_BUTTONS = {"hit-0": "[value=go-on]", "hit-1": "[value=stop]", "hit-2": "[value=give-up]"}
DISRUPTIONS = ("lost_request", "lost_response", "back", "reload", "second_tab")
MAX_ACTIONS = 100
READ_PAGE_SCRIPT = """
    const main = document.querySelector("meta[name=robots]") && document.querySelector("main");
    return [location.href, main?.innerText ?? "", document.querySelectorAll(":checked").length];
"""
# The first option answers the control items correctly. `arguments[0]` selects the confidence.
FILL_FORM_SCRIPT = """
    for (const { id, elements } of document.querySelectorAll("fieldset")) {
        elements[id.endsWith("confidence") ? arguments[0] : 0].click();
    }
"""
HAS_RESPONDED_SCRIPT = """
    const hasNavigated = document.documentElement.dataset.action !== arguments[0];
    const hasFailed = document.querySelector("form:not([aria-busy]) .send-error");
    // Firefox's error page never becomes "complete".
    const hasLoaded = document.readyState === "complete" || /^about:net/.test(document.documentURI);
    return hasLoaded && Boolean(hasNavigated || hasFailed);
"""


class PageState(NamedTuple):
    """The current page. `text` is empty on the browser's own error page."""

    url: str
    text: str
    checked_count: int


def find_executable(*executable_names):
    executable_path = next(filter(None, map(shutil.which, executable_names)), None)
    return executable_path or pytest.skip(f"{executable_names[0]} is not installed")


def start_chromium(has_javascript):
    options = webdriver.ChromeOptions()
    options.binary_location = find_chromium()
    for argument in ("--headless", "--no-sandbox", "--disable-background-networking"):
        options.add_argument(argument)
    options.arguments.extend(CHROMIUM_ARGUMENTS)
    if not has_javascript:
        preferences = {"profile.managed_default_content_settings.javascript": 2}
        options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(find_executable("chromedriver")))


def start_firefox(has_javascript):
    options = webdriver.FirefoxOptions()
    options.binary_location = find_executable("firefox", "firefox-esr")
    options.add_argument("-headless")
    options.preferences.update(FIREFOX_PREFERENCES | {"javascript.enabled": has_javascript})
    return webdriver.Firefox(options, webdriver.FirefoxService(find_executable("geckodriver")))


class FlowRunner:
    """A worker in the browser `driver`, who reaches `join_url` through `proxy`."""

    def __init__(self, driver, proxy, join_url, has_javascript):
        self.driver, self.proxy, self.join_url = driver, proxy, join_url
        self.has_javascript, self.action_ids, self.checked_page_count = has_javascript, count(), 0
        self.navigate(driver.get, join_url)

    def run_flow(self, disruption):
        """Complete the flow, with `disruption` at each step. Return the disrupted steps."""
        disrupted_steps = []
        for _ in range(MAX_ACTIONS):
            step = self.get_step()
            # Back can show the last step's page early, before the last HIT has been disrupted.
            is_early = step == STEPS[-1] and STEPS[-2] not in disrupted_steps
            if step in STEPS and step not in disrupted_steps and not is_early:
                disrupted_steps.append(step)
                self.disrupt_step(step, disruption)
            elif STEPS[-1] in disrupted_steps:
                return disrupted_steps
            else:
                self.complete_step(step)
        pytest.fail(f"the flow stopped at {self.page}")

    def disrupt_step(self, step, disruption):
        url = self.page.url
        if disruption.startswith("lost_"):
            self.proxy.dropped_direction = disruption.removeprefix("lost_")
            has_answers = self.complete_step(step)
            self.proxy.dropped_direction = None
            if has_answers and self.has_javascript:
                assert "could not confirm" in self.page.text, step
                assert self.page.checked_count, step
            if disruption == "lost_request":
                self.navigate(self.driver.back)
            elif step == "hit-1" and not self.has_javascript:
                # Chromium's error page replaces the HIT in the history. Back thus leads to the
                # consent form, which claims the next HIT. Only the HIT's URL leads to "ending-2".
                self.navigate(self.driver.back)
                self.navigate(self.driver.get, url)
        elif disruption == "second_tab":
            first_tab = self.driver.current_window_handle
            self.driver.switch_to.new_window("tab")
            self.navigate(self.driver.get, url)
            self.complete_step(step, confidence_index=1)
            self.driver.close()
            self.driver.switch_to.window(first_tab)
            self.page = PageState(*self.driver.execute_script(READ_PAGE_SCRIPT))
            self.complete_step(step)
        elif disruption == "reload":
            self.driver.execute_script(FILL_FORM_SCRIPT, 0)
            self.navigate(self.driver.refresh)
            if self.has_javascript and step in (*HIT_BUTTONS, "practice-1", "test-1"):
                assert self.page.checked_count, step
        else:
            self.complete_step(step)
            self.navigate(self.driver.back)

    def get_step(self):
        """Return the name of the current page, which is in STEPS unless the page is outside the
        normal flow.
        """
        url, text, _ = self.page
        if not text:
            return "error"
        if "/join/" in url:
            return "consent"
        if "already submitted" in text:
            return "conflict"
        if step_match := re.search(r"step=([\w-]+)", url):
            return step_match[1]
        submitted_assignments = self.list_assignments().exclude(status="open")
        if assignment_id := self.get_assignment_id():
            return f"hit-{submitted_assignments.filter(pk__lt=assignment_id).count()}"
        page_name = "unsubmitted" if "not been submitted" in text else "ending"
        return f"{page_name}-{submitted_assignments.count()}"

    def complete_step(self, step, confidence_index=0):
        """Fill in the page of `step`, with the confidence option at `confidence_index`, and click
        its submit button. Return whether the page had a form to fill in.
        """
        if step == "error":
            self.navigate(self.driver.back)
            # Without JavaScript, only the cached consent form identifies the worker.
            if self.has_javascript or self.get_step() != "consent":
                self.navigate(self.driver.get, self.page.url if self.page.text else self.join_url)
            return False
        assignment_id = None if step == "conflict" else self.get_assignment_id()
        self.driver.execute_script(FILL_FORM_SCRIPT, confidence_index)
        has_answers = bool(self.driver.find_elements(By.TAG_NAME, "fieldset"))
        if step == "hit-2" and not self.find_element("[value=give-up]").is_displayed():
            self.find_element("#stop").click()
        default_button = "main form .primary" if step in STEPS[:6] else "main a.primary"
        self.navigate(self.find_element(HIT_BUTTONS.get(step, default_button)).click)
        is_rejected = not self.page.text or re.search("not confirm|not stored", self.page.text)
        if assignment_id and step != "hit-2" and not is_rejected:
            responses = Response.objects.filter(assignment=assignment_id)
            assert set(responses.values_list("confidence", flat=True)) == {confidence_index + 1}
        return has_answers

    def navigate(self, action, *arguments):
        """Call `action` with `arguments`, wait for the result, and check the resulting page."""
        action_id = str(next(self.action_ids))
        self.driver.execute_script(
            "document.documentElement.dataset.action = arguments[0];"
            "document.querySelector('.send-error')?.remove();",
            action_id,
        )
        with suppress(WebDriverException):  # A navigation to the browser's error page raises.
            action(*arguments)
        wait = WebDriverWait(self.driver, 30, 0.1, ignored_exceptions=[WebDriverException])
        wait.until(lambda driver: driver.execute_script(HAS_RESPONDED_SCRIPT, action_id))
        self.page = PageState(*self.driver.execute_script(READ_PAGE_SCRIPT))
        self.check_statements(may_be_cached=action == self.driver.back and not self.has_javascript)

    def check_statements(self, may_be_cached):
        """Assert that the current page's statements about stored submissions match the database.

        If `may_be_cached`, the page may omit later submissions, but the HITs that it counts must be
        stored.
        """
        self.checked_page_count += 1
        if count_match := re.search(r"Sets finished: (\d+)", self.page.text):
            assignments = self.list_assignments()
            open_count = assignments.filter(status="open").count()
            if may_be_cached:
                assert int(count_match[1]) <= assignments.count() - open_count, self.page
                return
            assert int(count_match[1]) == assignments.count() - open_count, self.page
            assert self.page.text.count("Go back to this set") == open_count, self.page
            assert ("answers are saved" in self.page.text) == (not open_count), self.page
        else:
            assert "answers are saved" not in self.page.text, self.page

    def list_assignments(self):
        return Assignment.objects.filter(session__token=self.page.url.split("/")[4])

    def get_assignment_id(self):
        id_match = re.search(r"/w/[\w-]+/(\d+)/", self.page.url)
        return id_match and int(id_match[1])

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)


def create_screened_study(study_name):
    """Return the study `study_name` with every screening step, and an open batch with one item per
    HIT.
    """
    study = make_study(count=8, name=study_name)
    create_background_question(study)
    for purpose in ("practice", "test"):
        create_control_items(study, purpose, 1, {"kind": ["true"]})
    plan = build_plan(study, LaunchRequest(redundancy=3, per_hit=1))
    create_batch(study, plan, Terms(open_link=True), "tester")
    return study


@pytest.fixture(scope="module", params=[True, False], ids=["javascript", "no_script"])
def has_javascript(request):
    return request.param


@pytest.fixture(scope="module", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def driver(request, has_javascript):
    with request.param(has_javascript) as browser_driver:
        yield browser_driver


@pytest.mark.parametrize("disruption", DISRUPTIONS)
def test_no_page_says_saved_unless_the_database_has_it(
    driver, has_javascript, disruption, live_server, record_metric
):
    study = create_screened_study(disruption)
    with run_proxy(live_server.thread.port) as proxy:
        join_url = f"{proxy.url}/join/{enrollment.get_or_create_open_link(study).token}/"
        runner = FlowRunner(driver, proxy, join_url, has_javascript)
        disrupted_steps = runner.run_flow(disruption)

    assert sorted(disrupted_steps) == sorted(STEPS)
    assert not driver.get_cookies()
    # Without JavaScript or cookies, nothing links two consent pages that were loaded separately.
    has_unlinked_tabs = disruption == "second_tab" and not has_javascript
    assert study.workers.count() == (2 if has_unlinked_tabs else 1)
    script_label = "JavaScript" if has_javascript else "no JavaScript"
    metric_name = f"{driver.name}, {script_label}, {disruption}: pages checked, all true"
    record_metric(metric_name, runner.checked_page_count)
