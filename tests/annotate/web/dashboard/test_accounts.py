import re
from datetime import timedelta

import pytest
from axes.models import AccessAttempt, AccessFailureLog, AccessLog
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client

from annotate.services import accounts
from annotate.web.dashboard import accounts as account_views
from protocols.errors import InputError
from tests.support.dashboard import build_url, sign_in_user

pytestmark = pytest.mark.django_db
PASSWORD = "correct horse battery"


@pytest.fixture
def administrator():
    return accounts.create_account("ada", PASSWORD)


def post_login(username="ada", password=PASSWORD, ip_address="127.0.0.7", **headers):
    form_data = {"username": username, "password": password}
    return (
        Client()
        .post(build_url("login"), form_data, REMOTE_ADDR=ip_address, headers=headers)
        .status_code
    )


def is_signed_in(client):
    return client.get(build_url("studies")).status_code == 200


def set_password_by_url(client, password_url, password):
    form_response = client.get(password_url, follow=True)
    form_data = {"new_password1": password, "new_password2": password}
    return client.post(form_response.request["PATH_INFO"], form_data)


def test_the_first_account_url_creates_one_administrator(client):
    first_account_url = accounts.build_first_account_url()
    form_data = {"username": "ada", "password1": PASSWORD, "password2": PASSWORD}
    assert client.post("/first-account/guess/", form_data).status_code == 404
    assert first_account_url.split("/")[-2] not in client.get(build_url("login")).text

    client.post(first_account_url, form_data)

    assert is_signed_in(client)
    assert User.objects.get().is_superuser
    assert accounts.build_first_account_url() is None
    assert Client().post(first_account_url, form_data | {"username": "eve"}).status_code == 404


@pytest.mark.parametrize(
    ("username", "password", "expected_message"),
    [
        ("ADA", PASSWORD, "already an account"),
        ("(command line)", PASSWORD, "letters, digits"),
        ("", PASSWORD, "letters, digits"),
        ("b" * 151, PASSWORD, "letters, digits"),
        ("bo", "password", "too common"),
        ("bo", "", "too short"),
    ],
)
def test_an_invalid_username_or_password_creates_no_account(
    administrator, username, password, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        accounts.create_account(username, password)
    assert User.objects.count() == 1


def test_the_username_is_case_insensitive(administrator):
    assert post_login(" Ada ") == 302


def test_login_does_not_redirect_to_another_host(administrator, client):
    form_data = {"username": "ada", "password": PASSWORD, "next": "//elsewhere.invalid/"}
    assert client.post(build_url("login"), form_data).url == build_url("studies")


def test_five_failures_cause_a_lockout_despite_varied_spelling_and_headers(administrator):
    for attempt_index, username in enumerate(["ada", "ADA", " ada", "ａｄａ", "Ada"]):
        post_login(
            username,
            "wrong",
            user_agent=f"b{attempt_index}",
            x_forwarded_for=f"127.0.1.{attempt_index}",
        )

    assert post_login() == 429
    assert post_login(ip_address="127.0.0.8") == 302
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=16))
    assert post_login() == 302


def test_failures_are_limited_per_username_across_ip_addresses(administrator, monkeypatch):
    monkeypatch.setattr(account_views, "MAX_FAILURES_PER_USER", 8)
    for attempt_index in range(8):
        post_login(password="wrong", ip_address=f"127.0.1.{attempt_index}")
    assert post_login(ip_address="127.0.2.1") == 429


def test_failures_are_limited_per_ip_address_across_usernames(administrator, monkeypatch):
    monkeypatch.setattr(account_views, "MAX_FAILURES_PER_IP", 8)
    for attempt_index in range(8):
        post_login(f"name{attempt_index}", "wrong")
    assert post_login() == 429
    assert post_login(ip_address="127.0.2.1") == 302


def test_no_ip_address_or_password_is_stored(administrator):
    post_login(password="my other secret")
    post_login(PASSWORD, "typed in the wrong box")
    post_login("nul\0", "x")
    post_login(ip_address="127.0.0.9")

    rows_by_model = [
        list(model.objects.values()) for model in (AccessAttempt, AccessLog, AccessFailureLog)
    ]
    assert len(rows_by_model[0]) == 2
    for secret in ("127.0.0.", "my other secret", PASSWORD, "wrong box"):
        assert secret not in str(rows_by_model)


def test_a_new_password_ends_other_sessions(administrator):
    current_client, other_client = sign_in_user("ada"), sign_in_user("ada")
    password_fields = {"new_password1": "a new long phrase", "new_password2": "a new long phrase"}
    current_client.post(build_url("password"), {"old_password": PASSWORD} | password_fields)

    assert (is_signed_in(current_client), is_signed_in(other_client)) == (True, False)
    current_client.post(build_url("logout"))
    assert not is_signed_in(current_client)


def test_a_sign_in_link_works_until_the_password_changes(administrator):
    sign_in_url = accounts.build_sign_in_url(administrator)
    for client in (Client(), Client()):
        client.get(sign_in_url)
        assert is_signed_in(client)
    other_user = accounts.create_account("bo")
    assert (
        Client().get(sign_in_url.replace(f"/{administrator.pk}/", f"/{other_user.pk}/")).status_code
        == 404
    )
    accounts.set_password(administrator, "a new long phrase")
    assert Client().get(sign_in_url).status_code == 404


def test_an_administrator_adds_a_user_by_a_single_use_link(administrator, client):
    invitation_url = (
        sign_in_user("ada").post(build_url("people"), {"username": "bo"}).context["invitation_url"]
    )
    assert not User.objects.get(username="bo").has_usable_password()

    set_password_by_url(client, invitation_url, PASSWORD)

    assert is_signed_in(client)
    assert client.get(build_url("people")).status_code == 403
    assert client.post(f"/people/{administrator.pk}/", {"action": "link"}).status_code == 403
    assert "no longer works" in Client().get(invitation_url, follow=True).text


def test_an_administrator_gets_no_password_url_for_an_account_that_is_in_use(administrator):
    client = sign_in_user("ada")
    active_user, new_user = accounts.create_account("bo", PASSWORD), accounts.create_account("cy")

    active_user_html, new_user_html = (
        client.post(f"/people/{user.pk}/", {"action": "link"}, follow=True).text
        for user in (active_user, new_user)
    )

    assert "/set-password/" in new_user_html
    assert "/set-password/" not in active_user_html
    assert "crowdsem user password bo" in active_user_html


def test_a_password_link_ends_a_lockout(administrator, client):
    for _ in range(5):
        post_login(password="wrong")
    set_password_by_url(client, accounts.build_password_url(administrator), "a new long phrase")
    assert post_login(password="a new long phrase") == 302


def test_a_disabled_account_cannot_authenticate(administrator):
    user = accounts.create_account("bo", PASSWORD)
    user_client, authentication_urls = (
        sign_in_user("bo"),
        (accounts.build_password_url(user), accounts.build_sign_in_url(user)),
    )

    sign_in_user("ada").post(f"/people/{user.pk}/", {"action": "disable"})

    assert not is_signed_in(user_client)
    assert post_login("bo") == 200
    assert "no longer works" in Client().get(authentication_urls[0], follow=True).text
    assert Client().get(authentication_urls[1]).status_code == 404


@pytest.mark.parametrize("action", ["disable", "demote"])
def test_the_last_administrator_cannot_be_disabled_or_demoted(administrator, action):
    response = sign_in_user("ada").post(
        f"/people/{administrator.pk}/", {"action": action}, follow=True
    )
    assert "needs an administrator" in response.text
    assert User.objects.filter(is_active=True, is_superuser=True).exists()


def test_a_page_that_polls_after_its_session_ended_reloads(client):
    assert client.get(build_url("login"), headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_an_api_token_is_shown_once_and_can_be_revoked():
    client = sign_in_user("ada")
    response = client.post(build_url("tokens"), {"name": "Laptop"})
    api_token = re.search(r"crowdsem_[0-9a-f]+", response.text)[0]

    assert accounts.authenticate_api_token(api_token) == client.user
    assert "no-store" in response["Cache-Control"]
    assert api_token not in client.get(build_url("tokens")).text
    client.post(f"/tokens/{client.user.api_tokens.get().pk}/revoke/")
    assert accounts.authenticate_api_token(api_token) is None


def test_reloading_the_token_page_creates_no_second_token():
    client = sign_in_user("ada")
    client.post(build_url("tokens"), {"name": "My  laptop"})

    response = client.post(build_url("tokens"), {"name": "My  laptop"})

    assert "already have a token with this name" in response.text
    assert client.user.api_tokens.count() == 1


def test_the_sign_in_page_says_how_a_password_is_reset(administrator, client):
    assert "crowdsem user password NAME --link" in client.get(build_url("login")).text
