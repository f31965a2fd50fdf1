"""Tests of the API operations for members, cloning, archiving, accounts and tokens."""

import pytest
from django.test import Client

from annotate.models.studies import Role
from annotate.services import accounts
from tests.support.api import ApiClient
from tests.support.studies import make_batch, make_study, run_jobs

pytestmark = pytest.mark.django_db


@pytest.fixture
def study():
    return make_study(count=2, owner=accounts.create_account("ada"))


def test_an_owner_manages_members_and_a_member_can_leave(study):
    owner_client, member_client = ApiClient("ada", study), ApiClient("bo@lab.org", study)

    owner_client.send("members/", 201, username="Bo@lab.org", role="editor")
    assert "already a member" in owner_client.get_error(
        "members/", username="bo@lab.org", role="owner"
    )
    owner_client.send("members/bo@lab.org/", method="patch", role="viewer")
    assert [(row["username"], row["role"]) for row in member_client.list_rows("members/")] == [
        ("ada", "owner"),
        ("bo@lab.org", "viewer"),
    ]
    member_client.send("members/ada/remove/", 403)
    assert "needs an owner" in owner_client.get_error("members/ada/remove/")
    member_client.send("members/bo@lab.org/remove/", 204)
    member_client.get(status=404)


def test_an_editor_owns_their_clone(study):
    editor_client = ApiClient("bo", study, Role.EDITOR)

    clone_data = editor_client.send("clone/", 201, name="Second")
    run_jobs()

    assert (clone_data["name"], clone_data["role"]) == ("Second", "owner")
    assert len(ApiClient("bo").list_rows(f"studies/{clone_data['key']}/items/")) == 2


def test_a_study_is_archived_once_its_batches_are_closed(study):
    api_client = ApiClient("ada", study)
    make_batch(study)

    assert "close batch 1" in api_client.get_error("archive/")
    api_client.send("batches/1/close/")
    assert api_client.send("archive/")["archived"]
    assert "archived" in api_client.get_error("quality/", method="patch", pass_mark=50)
    assert not api_client.send("restore/")["archived"]


def test_an_administrator_manages_accounts(study):
    api_client = ApiClient("ada")

    account_data = api_client.send("accounts/", 201, username="bo")
    account_path = f"accounts/{account_data['id']}/"

    assert "Save and sign in" in Client().get(account_data["url"], follow=True).text
    assert "/set-password/" in api_client.send(f"{account_path}link/")["url"]
    ApiClient("bo").get("accounts/", 403)
    account_data = api_client.send(account_path, method="patch", admin=True)
    assert (account_data["active"], account_data["admin"]) == (True, True)
    accounts.set_password(accounts.get_account("bo"), "correct horse battery")
    assert "is in use" in api_client.get_error(f"{account_path}link/")


def test_a_token_is_created_and_revoked():
    api_client = ApiClient("ada")

    secret = api_client.send("tokens/", 201, name="Cluster")["token"]
    token_data = api_client.list_rows("tokens/")[0]

    assert accounts.authenticate_api_token(secret) == api_client.user
    assert (token_data["name"], token_data["suffix"]) == ("Cluster", secret[-4:])
    ApiClient("bo").send(f"tokens/{token_data['id']}/revoke/", 404)
    api_client.send(f"tokens/{token_data['id']}/revoke/", 204)
    assert accounts.authenticate_api_token(secret) is None
