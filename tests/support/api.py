"""An API client for tests, built on Django's test client."""

from django.contrib.auth.models import User
from django.test import Client

from annotate.models.studies import Membership
from annotate.services.accounts import create_api_token


class ApiClient:
    """A client with an API token of `username`, who is assigned `role`, if set, in `study`.

    Paths are relative to the study's URL, or to /api/ without a study. Each method asserts that
    the response has the status code `status`.
    """

    def __init__(self, username, study=None, role=None):
        self.user = User.objects.get_or_create(username=username)[0]
        self.token = create_api_token(self.user, "Tests")
        self.client = Client(
            enforce_csrf_checks=True, headers={"Authorization": f"Bearer {self.token}"}
        )
        self.root = f"/api/studies/{study.key}/" if study else "/api/"
        if role:
            Membership.objects.create(study=study, user=self.user, role=role)

    def get(self, path="", status=200, **query):
        return self._parse_response(self.client.get(self.root + path, query), status)

    def send(self, path="", status=200, method="post", **request_data):
        response = getattr(self.client, method)(self.root + path, request_data, "application/json")
        return self._parse_response(response, status)

    def upload(self, path, status=202, **form_data):
        """POST `form_data`, which may hold files, to `path` as a multipart form, and assert the
        status code `status`.
        """
        return self._parse_response(self.client.post(self.root + path, form_data), status)

    def get_error(self, path="", status=400, method="post", **request_data):
        return self.send(path, status, method, **request_data)["detail"]

    def list_rows(self, path, **query):
        """Return the results of all pages of the list at `path`."""
        page_data = self._parse_response(self.client.get(self.root + path, query), 200)
        result_rows = page_data["results"]
        while page_data["next"]:
            page_data = self._parse_response(self.client.get(page_data["next"]), 200)
            result_rows += page_data["results"]
        return result_rows

    def _parse_response(self, response, expected_status):
        response_body = response.getvalue()
        assert response.status_code == expected_status, response_body
        return (
            response.json() if response.get("Content-Type") == "application/json" else response_body
        )
