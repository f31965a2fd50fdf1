"""User input is escaped on every page, in the report and in every spreadsheet."""

import csv
import io
import re
from html.parser import HTMLParser
from zipfile import ZipFile

import pytest

from annotate.services import accounts
from annotate.services.assignments import claims
from annotate.services.assignments.sessions import find_session_context
from annotate.services.workers import enrollment
from tests.support import markets, quality
from tests.support.dashboard import sign_in_user
from tests.support.populated_study import create_populated_study, prepare_all_downloads
from tests.support.results import share_database_rows
from tests.support.routes import build_route_values, list_routes

pytestmark = pytest.mark.django_db

INJECTED_MARKUP = "\"'></textarea></title><x-x onx=1>"
NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")


def add_injection_payload(text):
    return f"=1+1 {text} {INJECTED_MARKUP}"


class InjectionDetector(HTMLParser):
    """Collects in `injected_tags` the tags of `html` from unescaped `INJECTED_MARKUP`."""

    def __init__(self, html):
        super().__init__()
        self.injected_tags = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        if tag == "x-x" or {"onx", "'", '"'} & dict(attributes).keys():
            self.injected_tags.append(self.get_starttag_text())

    def set_cdata_mode(self, *_, **__):
        """Disable CDATA mode, so that the content of <title> and <textarea> is parsed too."""


@pytest.fixture(scope="module")
def responses(django_db_setup, django_db_blocker):
    """(media type, text) by path, for each response about a study with `INJECTED_MARKUP`."""
    with share_database_rows(django_db_blocker):
        populated_study = create_populated_study("ada", transform=add_injection_payload)
        prepare_all_downloads(populated_study.study)
        client = sign_in_user("ada")
        token = accounts.create_api_token(client.user, add_injection_payload("Script"))
        client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        contents_by_path = {}
        for path in sorted(list_researcher_paths(populated_study)):
            response = client.get(path)
            assert response.status_code < 500, path
            if response.status_code == 200:
                contents_by_path |= extract_files(
                    path, response["Content-Type"].split(";")[0], response.getvalue()
                )
        yield contents_by_path | {
            path: ("text/html", text) for path, text in iterate_worker_pages(populated_study)
        }


def list_researcher_paths(populated_study):
    route_values = build_route_values(populated_study.study)
    export_names = (
        "long",
        "annotators",
        "agreement",
        "comments",
        "uncounted",
        "report",
        "genericity",
    )
    route_overrides = [
        *({"name": export_name} for export_name in (*export_names, "items", "pairs")),
        *({"number": batch_number} for batch_number in (1, 2, 3)),
        *({"purpose": purpose} for purpose in ("practice", "test")),
    ]
    url_paths = {"/", "/tokens/"}
    for route in list_routes():
        if "key" in route.parameters and (route.name.startswith("dash") or "file" in route.name):
            url_paths |= {
                route.build_path(route_values | route_override)
                for route_override in route_overrides
            }
    return url_paths | {f"{path}?ids=marketplace" for path in url_paths if "/downloads/" in path}


def extract_files(path, media_type, response_body):
    if media_type != "application/zip":
        return {path: (media_type, response_body.decode())}
    archive = ZipFile(io.BytesIO(response_body))
    media_types = {"csv": "text/csv", "tsv": "text/tab-separated-values", "html": "text/html"}
    return {
        member_name: (
            media_types.get(member_name.split(".")[-1]),
            archive.read(member_name).decode(),
        )
        for member_name in archive.namelist()
    }


def iterate_worker_pages(populated_study):
    [invitation] = enrollment.invite_workers(populated_study.study, ["Newcomer"], "ada")
    browser_tab = markets.BrowserTab(f"/w/{invitation.token}/")
    yield "consent", browser_tab.text
    yield "background", browser_tab.give_consent().text
    background_answers = {
        f"background-{populated_study.study.background_questions.last().pk}": add_injection_payload(
            "Town"
        )
    }
    for step_index in range(4):
        yield (
            f"screening {step_index}",
            browser_tab.submit_form(browser_tab.form.build_post_data() | background_answers).text,
        )
    session_context = find_session_context(
        quality.create_screened_session(populated_study.study, "Another").token
    )
    browser_tab.open_url(f"/w/{session_context.token}/{claims.claim_assignment(session_context)}/")
    yield "hit", browser_tab.text
    yield "incomplete", browser_tab.submit_form({"comment": add_injection_payload("Comment")}).text
    yield "ending", browser_tab.open_url(f"/w/{populated_study.session.token}/").text


def test_markup_is_escaped_on_every_page(responses):
    pages_by_path = {
        path: text
        for path, (media_type, text) in responses.items()
        if re.search("html|svg", media_type or "")
    }

    assert InjectionDetector(f'<input value="{INJECTED_MARKUP}">').injected_tags
    assert not {
        path: injected_tags
        for path, text in pages_by_path.items()
        if (injected_tags := InjectionDetector(text).injected_tags)
    }
    escaped_paths = {path for path, text in pages_by_path.items() if "&lt;x-x onx=1&gt;" in text}
    assert escaped_paths >= {"report.html", "datasheet.html", "consent", "hit", "incomplete", "/"}
    assert len(escaped_paths) > 50


def test_no_cell_runs_as_a_formula_and_negative_numbers_stay_numbers(responses):
    delimiters_by_type = {"text/csv": ",", "text/tab-separated-values": "\t"}
    cells = {
        (path, cell)
        for path, (media_type, text) in responses.items()
        if media_type in delimiters_by_type
        for row in csv.reader(io.StringIO(text), delimiter=delimiters_by_type[media_type])
        for cell in row
    }

    formula_cells = {(path, cell) for path, cell in cells if cell.lstrip()[:1] in tuple("=+-@")}
    assert not {(path, cell) for path, cell in formula_cells if not NUMBER_PATTERN.fullmatch(cell)}
    assert "data/labels.csv" in {path for path, _ in formula_cells}
    assert not {cell for _, cell in cells if cell[:1] == "'" and NUMBER_PATTERN.fullmatch(cell[1:])}
    assert len({path for path, cell in cells if cell.startswith("'=1+1")}) > 15
