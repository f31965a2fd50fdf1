"""The viewsets, one module for each subject, and their base classes.

An action's docstring is published in the OpenAPI schema: its first line is the summary.
"""

from functools import cached_property
from typing import Any, cast

from django.contrib.auth.models import User
from django.utils.cache import add_never_cache_headers
from rest_framework.exceptions import PermissionDenied
from rest_framework.mixins import ListModelMixin
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from annotate.api.serializers import InputSerializer, PageQuerySerializer
from annotate.models.studies import Role, Study
from annotate.services.results.exports import log_disclosure
from annotate.services.studies import get_visible_study


class StudyScopedViewSet(GenericViewSet[Any]):
    """A viewset that requires a role in the study that the URL parameter `key` names."""

    read_role, write_role = Role.VIEWER, Role.EDITOR
    query_serializer_class: type[InputSerializer] = PageQuerySerializer
    lookup_value_converter, lookup_url_kwarg = "int", "id"

    @property
    def user(self) -> User:
        return cast(User, self.request.user)

    @property
    def actor(self) -> str:
        """The user's name, as recorded in the audit log."""
        return self.user.username

    @cached_property
    def study(self) -> Study:
        """The study, with the user's `role`. Raises NotFoundError unless the user is a member."""
        return get_visible_study(self.user, self.kwargs["key"])

    @cached_property
    def query(self) -> dict[str, Any]:
        """The validated query parameters."""
        return self.query_serializer_class.parse_data(self.request.query_params)

    @property
    def includes_ids(self) -> bool:
        """Whether the request has `ids=marketplace`. Raises PermissionDenied for a non-owner."""
        if "ids" in self.query:
            self.require_role(Role.OWNER)
        return "ids" in self.query

    def require_role(self, role: Role) -> None:
        """Raise PermissionDenied unless the user has `role`, or a higher role, in the study."""
        if self.study.role < role:
            raise PermissionDenied(f"This requires the {role.label.lower()} role in the study.")

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if "key" in self.kwargs:
            self.require_role(self.read_role if request.method in SAFE_METHODS else self.write_role)

    def build_response(self, instance: object, status: int = 200) -> Response:
        """Return `instance`, serialized by `serializer_class`, with the HTTP `status`."""
        return Response(self.get_serializer(instance).data, status)

    def finalize_response(
        self, request: Request, response: Response, *args: Any, **kwargs: Any
    ) -> Response:
        add_never_cache_headers(response)
        return super().finalize_response(request, response, *args, **kwargs)


class ListViewSet(ListModelMixin, StudyScopedViewSet):
    """A viewset with a paginated list. The class docstring describes the `list` operation."""

    ordering: tuple[str, ...] = ("pk",)
    filter_lookups: dict[str, str] = {}
    """The ORM lookup for each query parameter that filters the list."""

    def filter_queryset(self, queryset: Any) -> Any:
        return super().filter_queryset(queryset) if self.action == "list" else queryset

    def get_serializer_context(self) -> dict[str, Any]:
        includes_ids = self.action == "list" and self.request and self.includes_ids
        return {**super().get_serializer_context(), "includes_ids": includes_ids}

    def get_paginated_response(self, data: Any) -> Response:
        if self.includes_ids:
            log_disclosure(self.study, self.basename, self.actor)
        return super().get_paginated_response(data)
