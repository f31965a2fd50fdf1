"""The OpenAPI schema and its Swagger UI page. They hold no study data, so they need no token."""

from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiResponse
from rest_framework import serializers


class RefusalSerializer(serializers.Serializer[Any]):
    """The body of every 4XX response."""

    detail = serializers.CharField()


class ViewSetSchema(AutoSchema):
    """Derives an operation's id, tag, summary, role and query parameters from its viewset."""

    view: Any

    def get_operation_id(self) -> str:
        """Return the HTTP method and the last path segment. `extend_schema` can override it."""
        return f"{self.method.lower()}_{self.path.split('/')[-2].replace('-', '_')}"

    def get_tags(self) -> list[str]:
        return [type(self.view).__module__.rpartition(".")[2]]

    def get_summary(self) -> str:
        return super().get_description().partition("\n")[0]

    def get_description(self) -> str:  # type: ignore[override]
        description_body = super().get_description().partition("\n")[2]
        required_role = self.view.read_role if self.method == "GET" else self.view.write_role
        role_note = f"Role: {required_role.label.lower()}." if "{key}" in self.path else ""
        return f"{description_body}\n\n{role_note}".strip()

    def get_override_parameters(self) -> list[Any]:
        return [self.view.query_serializer_class] if self.view.action == "list" else []

    def _get_response_bodies(self, direction: Any = "response") -> dict[str, Any]:
        response = OpenApiResponse(RefusalSerializer, "The request was rejected and had no effect.")
        error_body = self._get_response_for_code(response, "4XX")  # type: ignore[no-untyped-call]
        return {**super()._get_response_bodies(direction), "4XX": error_body}


class BearerTokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    """Describes `BearerTokenAuthentication` in the schema."""

    target_class = "annotate.api.policies.BearerTokenAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


@cache
def generate_schema() -> dict[str, Any]:
    """Return the OpenAPI document. It is generated once in each process."""
    return dict(SchemaGenerator().get_schema(public=True))  # type: ignore[no-untyped-call]


@require_safe
def get_schema_view(request: HttpRequest) -> HttpResponse:
    """Return the OpenAPI document as JSON."""
    return JsonResponse(generate_schema())


@require_safe
def show_reference_view(request: HttpRequest) -> HttpResponse:
    """Render the Swagger UI page."""
    return render(request, "api/docs.html")
