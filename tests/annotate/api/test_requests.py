"""Authentication, error responses, pagination and the OpenAPI schema."""

import base64
import subprocess
import sys

import pytest
from django.test import Client
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.validation import validate_schema

from annotate.api.schema import generate_schema
from annotate.models.studies import ApiToken
from annotate.services import accounts
from protocols.errors import InputError
from tests.support.api import ApiClient
from tests.support.dashboard import sign_in_user
from tests.support.routes import list_routes
from tests.support.studies import complete_hits, make_batch, make_study, start_worker_session

pytestmark = pytest.mark.django_db


@pytest.fixture
def study():
    return make_study(owner=ApiClient("ada").user)


@pytest.fixture
def api_client(study):
    return ApiClient("ada", study)


def test_a_token_is_not_stored():
    api_client = ApiClient("ada")

    assert api_client.get("studies/")["results"] == []
    assert api_client.token[-20:] not in str(ApiToken.objects.values().get())


def test_a_revoked_token_is_rejected():
    api_client = ApiClient("ada")
    accounts.revoke_api_token(api_client.user, api_client.user.api_tokens.get().pk)

    assert api_client.get("studies/", 401)["detail"] == "This token is unknown or revoked."


def test_a_token_is_invalid_while_its_account_is_disabled():
    api_client = ApiClient("ada")
    accounts.update_account(api_client.user, is_active=False, is_admin=False)

    api_client.get("studies/", 401)


def test_a_session_cookie_does_not_authenticate_api_requests():
    response = sign_in_user("ada").get("/api/studies/")

    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")


def test_an_account_has_a_limited_number_of_tokens():
    user = ApiClient("ada").user
    for _ in range(accounts.MAX_TOKENS - 1):
        accounts.create_api_token(user, "More")

    with pytest.raises(InputError, match="revoke one first"):
        accounts.create_api_token(user, "Too many")


@pytest.mark.parametrize(
    ("request_body", "expected_message"),
    [
        ('{"redundency": 1}', "There is no field 'redundency'; use redundancy"),
        ('{"terms": {"reward": 0.5}}', "terms.reward: A valid integer is required."),
        ('{"redundancy": "tran=1"}', "no item is in the split 'tran'"),
        ('{"where": {"lemma": ["a\\u0000"]}}', "where.lemma.0: Null characters"),
        ('{"stratify": "\\ud800"}', "is not a valid choice"),
        ("[1]", "Expected a dictionary"),
        ("{", "JSON parse error"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_invalid_input_is_a_400_that_names_its_cause(api_client, request_body, expected_message):
    response = api_client.client.post(f"{api_client.root}quote/", request_body, "application/json")

    assert response.status_code == 400
    assert expected_message in response.json()["detail"]


def test_a_misspelled_filter_is_rejected(api_client):
    assert "'bacth'" in api_client.get("items/", 400, bacth=1)["detail"]


def test_an_unknown_url_returns_json(api_client):
    assert "ends in a slash" in api_client.get_error("items", 404)


@pytest.mark.parametrize("page_size", [7, 30, 1000])
def test_pagination_returns_every_response_once(api_client, study, page_size):
    make_batch(study, 2)
    complete_hits(start_worker_session(study))
    complete_hits(start_worker_session(study), 1)

    response_rows = api_client.list_rows("responses/", limit=page_size)

    assert (
        len({(row["assignment"], row["item"], row["property"]) for row in response_rows})
        == len(response_rows)
        == 90
    )
    assert len(api_client.list_rows("responses/", limit=page_size, worker="w0002")) == 30


def test_an_invalid_cursor_is_rejected(api_client):
    cursor = base64.b64encode(b"p=x").decode()

    assert "cursor" in api_client.get("items/", 400, cursor=cursor)["detail"]


def test_the_schema_is_valid_complete_and_without_warnings():
    generate_schema.cache_clear()
    GENERATOR_STATS.reset()

    schema = Client().get("/api/schema/").json()

    assert not GENERATOR_STATS
    validate_schema(schema)
    route_names = {route.name for route in list_routes() if route.name.startswith("api:")}
    assert len(schema["paths"]) == len(route_names - {"api:docs", "api:schema", "api:unknown"})
    assert all(
        operation["summary"] for path in schema["paths"].values() for operation in path.values()
    )


def test_the_site_starts_without_the_rest_framework_and_serves_it_without_pandas(site):
    program = """
import sys, annotate.wsgi
print("rest_framework.views" in sys.modules)
from annotate.api.schema import generate_schema
generate_schema()
print({"pandas", "numpy", "boto3"} & set(sys.modules))
"""
    process = subprocess.run(
        [sys.executable, "-c", program], env=site.environment, capture_output=True, text=True
    )

    assert (process.stdout, process.stderr) == ("False\nset()\n", "")
