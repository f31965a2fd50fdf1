"""Tests of forms that are submitted after a concurrent update, or after the login session
expired.
"""

from html.parser import HTMLParser

import pytest
from django.contrib.sessions.models import Session
from django.test import Client

from annotate.models.items import Purpose
from annotate.models.studies import Role
from annotate.services import accounts
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import make_study

pytestmark = pytest.mark.django_db
PASSWORD = "correct horse battery"
OWN_ORIGIN = "http://testserver"


class BrowserForm(HTMLParser):
    """The first form of `response` that contains `marker`, with the values that a browser posts."""

    def __init__(self, response, marker):
        super().__init__()
        self.client, self.action_path = response.client, response.request["PATH_INFO"]
        self.posted_values, self.open_field_name = {}, None
        form_texts = (text.partition("</form>")[0] for text in response.text.split("<form")[1:])
        self.feed("<form" + next(text for text in form_texts if marker in text))

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if tag == "form":
            self.action_path = attributes.get("action", self.action_path)
        elif tag in ("textarea", "select"):
            self.open_field_name = attributes.get("name")
        elif tag == "option" and "selected" in attributes:
            self.posted_values[self.open_field_name] = [attributes["value"]]
        elif tag == "input" and "disabled" not in attributes and attributes["type"] != "file":
            is_choice = attributes["type"] in ("checkbox", "radio")
            if not is_choice or "checked" in attributes:
                field_value = attributes.get("value", "on" if is_choice else "")
                self.posted_values.setdefault(attributes["name"], []).append(field_value)

    def handle_data(self, data):
        if self.lasttag == "textarea" and self.open_field_name:
            text = data.removeprefix("\n").replace("\r\n", "\n").replace("\n", "\r\n")
            self.posted_values[self.open_field_name], self.open_field_name = [text], None

    def submit(self, origin=OWN_ORIGIN, **typed_values):
        form_data = self.posted_values | typed_values
        return self.client.post(self.action_path, form_data, headers={"Origin": origin})


@pytest.fixture
def study():
    study = make_study(owner=accounts.create_account("ada", PASSWORD), count=1)
    sign_in_user("bo", study, Role.OWNER)
    sign_in_user("cy", study, Role.VIEWER)
    study.items.update(purpose=Purpose.GOLD, expected={"kind": ["true"]})
    study.background_questions.create(text="Age?", options=[], screens_out=[], required=True)
    return study


def open_form(study, username, url_name, marker):
    url_arguments = {
        "question": [study.background_questions.get().pk],
        "edit_control_item": [study.items.get().pk],
        "control_items": ["test"],
    }.get(url_name, [])
    response = sign_in_user(username).get(build_url(url_name, study, *url_arguments))
    return BrowserForm(response, marker)


@pytest.mark.parametrize(
    ("url_name", "colleague_changes", "own_changes"),
    [
        ("settings", {"consent": "Line 1\r\nLine 2", "hit_cap": "5"}, {"contact": "lab"}),
        ("consent", {"consent": "New text"}, {"contact": "lab"}),
        ("question", {"options": "Young\r\nOld"}, {"text": "How old?"}),
        ("edit_control_item", {"expect-kind": "false"}, {"explanation": "Because"}),
        ("control_items", {"test_size": "3"}, {"pass_mark": "90"}),
    ],
)
def test_a_stale_form_keeps_a_colleagues_other_fields(
    study, url_name, colleague_changes, own_changes
):
    marker = f'name="{next(iter(own_changes))}"'
    stale_form = open_form(study, "ada", url_name, marker)
    open_form(study, "bo", url_name, marker).submit(**colleague_changes)

    assert stale_form.submit(**own_changes).status_code == 302

    stored_values = open_form(study, "ada", url_name, marker).posted_values
    for field_name, expected_value in (colleague_changes | own_changes).items():
        assert stored_values[field_name] == [expected_value]


@pytest.mark.parametrize(
    ("url_name", "field_name", "colleague_value", "own_value"),
    [
        ("settings", "contact", "Bo's lab", "Ada's lab"),
        ("consent", "consent", "Bo\r\nwrote this", "Ada\r\nwrote this"),
        ("protocol", "source", "# Bo", "# Ada"),
        ("payments", "budget", "10.00", "20.00"),
        ("question", "text", "Born when?", "How old?"),
        ("edit_control_item", "explanation", "Plural", "Generic"),
        ("control_items", "pass_mark", "80", "90"),
    ],
)
def test_a_conflict_keeps_both_values_until_the_form_is_submitted_again(
    study, url_name, field_name, colleague_value, own_value
):
    marker = f'name="{field_name}"'
    stale_form = open_form(study, "ada", url_name, marker)
    if url_name == "protocol":
        [original_source] = stale_form.posted_values["source"]
        colleague_value, own_value = original_source + colleague_value, original_source + own_value
    open_form(study, "bo", url_name, marker).submit(**{field_name: colleague_value})

    response = stale_form.submit(**{field_name: own_value})

    assert open_form(study, "bo", url_name, marker).posted_values[field_name] == [colleague_value]
    assert "after you opened this form" in response.text
    assert colleague_value.split()[-1] in response.text
    assert BrowserForm(response, marker).submit().status_code == 302
    assert open_form(study, "bo", url_name, marker).posted_values[field_name] == [own_value]


def test_a_form_does_not_conflict_with_its_own_earlier_save(study):
    form = open_form(study, "ada", "consent", 'name="consent"')

    for contact in ("first", "second", ""):
        assert form.submit(contact=contact, preview="").status_code == 302
        study.refresh_from_db()
        assert study.contact == contact


def test_a_stale_role_form_neither_overwrites_a_role_nor_restores_a_member(study):
    stale_form, colleague_form = (
        open_form(study, username, "settings", 'value="cy"') for username in ("ada", "bo")
    )
    memberships = study.memberships.filter(user__username="cy")
    colleague_form.submit(role=Role.OWNER.value, change="")

    stale_form.submit(role=Role.EDITOR.value, change="")

    assert memberships.get().role == Role.OWNER
    assert "changed to “Owner”" in stale_form.client.get(build_url("settings", study)).text
    colleague_form.submit(remove="")
    stale_form.submit(role=Role.EDITOR.value, change="")
    assert not memberships.exists()


def sign_in_by_form(response, password=PASSWORD):
    return BrowserForm(response, 'name="password"').submit(username="ada", password=password)


@pytest.fixture
def protocol_form(study):
    """The protocol editor with a typed comment, in a client that enforces CSRF checks."""
    client = Client(enforce_csrf_checks=True)
    sign_in_by_form(client.get(build_url("login")))
    form = BrowserForm(client.get(build_url("protocol", study)), 'name="source"')
    form.posted_values["source"][0] += '# <Typed> "text"'
    return form


def assert_resubmission_saves(study, response):
    assert "Typed" not in type(study).objects.get().protocol_source
    assert BrowserForm(response, "Submit it again").submit().status_code == 302
    assert type(study).objects.get().protocol_source.endswith('\n# <Typed> "text"')


def test_typed_text_survives_an_expired_sign_in_and_a_wrong_password(study, protocol_form):
    Session.objects.all().delete()

    response = protocol_form.submit()

    assert response.status_code == 401
    assert not Session.objects.exists()
    assert_resubmission_saves(study, sign_in_by_form(sign_in_by_form(response, "wrong")))


@pytest.mark.parametrize("is_submitted_first", [False, True])
def test_typed_text_survives_a_sign_in_from_another_tab(study, protocol_form, is_submitted_first):
    Session.objects.all().delete()
    first_response = is_submitted_first and protocol_form.submit()
    sign_in_by_form(protocol_form.client.get(build_url("login")))

    response = sign_in_by_form(first_response) if first_response else protocol_form.submit()

    assert PASSWORD not in response.text
    assert_resubmission_saves(study, response)


def test_a_form_from_another_origin_is_not_offered_for_resubmission(protocol_form):
    response = protocol_form.submit(origin="http://elsewhere.invalid", csrfmiddlewaretoken="")

    assert response.status_code == 403
    assert "Typed" not in response.text


def test_the_live_check_does_not_reload_the_editor_after_the_sign_in_expired(study, client):
    response = client.post(
        build_url("check_protocol", study),
        {"source": "x"},
        follow=True,
        headers={"HX-Request": "true"},
    )

    assert "HX-Refresh" not in response
    assert "sign-in has expired" in response.text
