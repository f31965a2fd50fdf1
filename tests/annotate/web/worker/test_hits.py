"""Rendering, validation and submission of the HIT form."""

import random
import re
from urllib.parse import urlencode, urlsplit

import pytest
from django.db import OperationalError

from annotate.models.assignments import Assignment, Response
from annotate.services.core import database
from annotate.services.items import add_items
from annotate.services.workers import enrollment
from protocols.items import Item
from protocols.loading import read_protocol_source
from tests.support.forms import HtmlForm
from tests.support.studies import make_batch, make_study

pytestmark = pytest.mark.django_db


def open_first_hit(client, study):
    """Join `study` with `client`, give consent, and return the first HIT's URL and form."""
    join_path = f"/join/{enrollment.get_or_create_open_link(study).token}/"
    response = client.post(
        join_path, HtmlForm(client.get(join_path).text).build_post_data(), follow=True
    )
    return response.redirect_chain[-1][0], HtmlForm(response.text)


@pytest.fixture
def study():
    study = make_study(contact="lab@example.org")
    make_batch(study)
    return study


def test_a_hit_has_ten_items_and_nothing_preselected(client, study):
    _, form = open_first_hit(client, study)

    assert len(form.radios) == 10 * 3 * 2
    assert not form.checked


def test_ratings_show_the_numbers_that_instructions_refer_to(client):
    study = make_study("protoroles", count=1)
    make_batch(study)

    page_html = client.get(open_first_hit(client, study)[0]).text

    assert "3 or less" in page_html
    assert re.findall(r'data-number="(\w+)"', page_html) == list("12345") * 12


def test_a_script_gets_the_next_url_without_a_redirect(client, study):
    hit_url, form = open_first_hit(client, study)

    response = client.post(hit_url, form.build_post_data(), headers={"X-Requested-With": "fetch"})

    assert response.status_code == 204
    assert HtmlForm(client.get(response["Location"]).text).radios


def test_submitted_answers_are_stored_and_the_next_hit_is_served(client, study):
    hit_url, form = open_first_hit(client, study)
    form_data = form.build_post_data(random.Random(1))

    next_response = client.post(hit_url, form_data | {"comment": " fine 😀 "}, follow=True)

    stored_fields = {}
    for stored_response in Response.objects.all():
        stored_fields[f"{stored_response.position}.{stored_response.property}"] = (
            stored_response.response
        )
        stored_fields[f"{stored_response.position}.{stored_response.property}.confidence"] = str(
            stored_response.confidence
        )
    assert stored_fields == {field_name: form_data[field_name] for field_name in form.radios}
    assert Assignment.objects.get(status="counted").comment == "fine 😀"
    assert next_response.redirect_chain[-1][0] != hit_url
    assert HtmlForm(next_response.text).radios


def test_a_form_submitted_twice_is_stored_once(client, study):
    hit_url, form = open_first_hit(client, study)

    first_response = client.post(hit_url, form.build_post_data(random.Random(1)), follow=True)
    initial_rows = list(Response.objects.values())
    second_response = client.post(hit_url, form.build_post_data(random.Random(1)), follow=True)

    assert list(Response.objects.values()) == initial_rows
    assert first_response.redirect_chain[-1] == second_response.redirect_chain[-1]


@pytest.mark.parametrize("confidence_value", [None, "99", "", "5 ", "٥"])
def test_an_invalid_answer_returns_the_form_with_the_other_answers(client, study, confidence_value):
    hit_url, form = open_first_hit(client, study)
    valid_fields = form.build_post_data()
    del valid_fields["4.kind.confidence"]
    invalid_fields = {} if confidence_value is None else {"4.kind.confidence": confidence_value}

    response = client.post(
        hit_url, valid_fields | invalid_fields | {"comment": "</textarea><b>\x001\x00"}
    )

    assert response.status_code == 400
    assert HtmlForm(response.text).checked | {"then": "go-on"} == valid_fields
    assert response.text.count('class="note"') == 1
    assert 'id="4.kind.confidence-note"' in response.text
    assert ">&lt;/textarea&gt;&lt;b&gt;1</textarea>" in response.text
    assert not Response.objects.exists()


def test_a_session_cannot_access_another_workers_assignment(client, study):
    other_worker_url, form = open_first_hit(client, study)
    own_url, _ = open_first_hit(client, study)
    forged_url = "/".join([*own_url.split("/")[:3], *other_worker_url.split("/")[3:]])

    assert client.get(forged_url).status_code == 404
    assert client.post(forged_url, form.build_post_data()).status_code == 404
    assert client.get(other_worker_url.replace("/w/", "/w/x")).status_code == 404
    assert not Response.objects.exists()


def test_stopping_claims_nothing_and_the_personal_link_resumes(client, study):
    hit_url, form = open_first_hit(client, study)

    final_response = client.post(hit_url, form.build_post_data() | {"then": "stop"}, follow=True)

    assert Assignment.objects.count() == 1
    assert not HtmlForm(final_response.text).found
    personal_url = re.search(r'class="personal" href="([^"]+)"', final_response.text)[1]
    assert HtmlForm(client.get(urlsplit(personal_url).path, follow=True).text).radios


def test_worker_pages_set_privacy_headers_and_no_cookie(client, study):
    hit_url, _ = open_first_hit(client, study)

    response = client.get(hit_url)

    assert not client.cookies
    assert response["Referrer-Policy"] == "same-origin"
    assert response["Cache-Control"] == "no-store"
    assert response["Content-Security-Policy"] == (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    )
    assert "lab@example.org" in response.text


def test_markup_is_escaped(client):
    markup = "<script>alert(1)</script>"
    protocol_source = read_protocol_source("genericity-argument").replace("refer to", markup)
    study = make_study(
        protocol_source.replace('true = "does"', f'true = "{markup}"'), 0, contact=markup
    )
    add_items(study, [Item("a", "a", f"{markup} {{argument}} ___", ((0, 8, "argument"),))])
    make_batch(study)

    hit_url, _ = open_first_hit(client, study)

    page_html = client.get(hit_url).text
    assert "<script>" not in page_html
    assert "&lt;script&gt;</mark>alert(1)&lt;/script&gt; {argument} ___</p>" in page_html


def test_a_database_error_returns_a_form_that_resends_the_answers(client, study, monkeypatch):
    hit_url, form = open_first_hit(client, study)

    def raise_disk_full(*_):
        raise OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(database, "insert_rows", raise_disk_full)
        error_response = client.post(hit_url, form.build_post_data())
    assert (error_response.status_code, Assignment.objects.get().status) == (503, "open")

    assert client.post(hit_url, HtmlForm(error_response.text).build_post_data()).status_code == 303
    assert Response.objects.count() == 30


@pytest.mark.parametrize(
    "oversized_fields", [{"comment": "x" * 3_000_000}, dict.fromkeys(range(9000), "1")]
)
def test_an_oversized_form_is_rejected(client, study, oversized_fields):
    hit_url, form = open_first_hit(client, study)
    request_body = urlencode(form.build_post_data() | oversized_fields)

    response = client.post(hit_url, request_body, content_type="application/x-www-form-urlencoded")

    assert response.status_code in (400, 413)
    assert re.search("too many fields|can hold", response.text)
    assert not Response.objects.exists()


def test_the_hot_path_has_a_fixed_number_of_queries(client, study, django_assert_max_num_queries):
    hit_url, form = open_first_hit(client, study)

    with django_assert_max_num_queries(22):
        client.post(hit_url, form.build_post_data(), follow=True)
