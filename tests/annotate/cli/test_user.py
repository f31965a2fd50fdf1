import re

import pytest
from click.testing import CliRunner
from django.contrib.auth.models import User

from annotate.cli import cli, user
from annotate.services.accounts import authenticate_api_token

pytestmark = pytest.mark.django_db
PASSWORD = "correct horse battery"


@pytest.fixture(autouse=True)
def site_on_test_database(monkeypatch):
    monkeypatch.setattr(user, "open_site", lambda: None)


def run_user_command(*arguments, stdin=""):
    return CliRunner().invoke(cli, ["user", *arguments], input=stdin)


def test_the_first_account_is_an_administrator_and_later_ones_are_not():
    run_user_command("add", "ada", stdin=f"{PASSWORD}\r\n")
    run_user_command("add", "bo", "--link")
    assert User.objects.get(username="ada").check_password(PASSWORD)
    assert run_user_command("list").stdout == "ada\tadministrator\tactive\nbo\tresearcher\tactive\n"


def test_empty_input_sets_no_password_and_prints_a_password_url(client):
    url = re.fullmatch(r"Choose a password: (\S+)\n", run_user_command("add", "ada").stdout)[1]
    assert not User.objects.get().has_usable_password()
    assert "Save and sign in" in client.get(url, follow=True).text


def test_a_password_is_replaced_only_by_a_valid_one():
    run_user_command("add", "ada", stdin=PASSWORD)
    cli_result = run_user_command("password", "ada", stdin="12345678")
    assert (cli_result.exit_code, "too common" in cli_result.stderr) == (1, True)
    assert User.objects.get().check_password(PASSWORD)
    run_user_command("password", "ada", stdin="a new long phrase")
    assert User.objects.get().check_password("a new long phrase")


def test_a_token_is_printed_only_for_an_active_account():
    run_user_command("add", "ada", "--link")
    token = run_user_command("token", "ada").stdout.removesuffix("\n")
    assert authenticate_api_token(token) == User.objects.get()
    User.objects.update(is_active=False)
    assert "is disabled" in run_user_command("token", "ada").stderr


def test_the_error_names_an_unknown_account():
    assert "no account is named 'ada'" in run_user_command("password", "ada", "--link").stderr
