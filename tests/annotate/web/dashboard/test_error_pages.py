import pytest
from django.core.files.base import ContentFile
from django.template.loader import render_to_string
from django.test import Client

from annotate.services.core.jobs import MAX_UPLOAD_BYTES
from tests.support.dashboard import build_url, sign_in_user

pytestmark = pytest.mark.django_db


def test_an_unknown_url_renders_the_404_page(client):
    response = client.get("/nowhere/")
    assert response.status_code == 404
    assert "no such page" in response.text


def test_a_missing_csrf_token_renders_the_403_page():
    response = Client(enforce_csrf_checks=True).post(build_url("login"))
    assert response.status_code == 403
    assert "form has expired" in response.text


def test_the_server_error_page_needs_no_database(django_assert_num_queries):
    with django_assert_num_queries(0):
        assert "went wrong" in render_to_string("500.html")


def test_a_large_upload_is_rejected_by_its_content_length(client):
    response = client.post(
        build_url("login"), {"few": "bytes"}, CONTENT_LENGTH=2 * MAX_UPLOAD_BYTES
    )
    assert response.status_code == 413
    assert "200 MB" in response.text


def test_only_signed_in_users_can_upload_large_files(client):
    def post_large_file(http_client):
        return http_client.post(
            build_url("new_study"), {"file": ContentFile(b"x" * 3_000_000, "a.csv")}
        )

    assert post_large_file(client).status_code == 413
    assert post_large_file(sign_in_user("ada")).status_code == 200


def test_a_large_form_is_rejected_in_html_or_for_the_api_in_json(client):
    request_body, content_type = "a=" + "x" * 2_100_000, "application/x-www-form-urlencoded"
    assert (
        "A form can hold 2 MB" in client.post(build_url("login"), request_body, content_type).text
    )
    assert client.post("/api/studies/", request_body, content_type).json() == {
        "detail": "a form can hold 2 MB"
    }
