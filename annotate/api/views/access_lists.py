"""The allow and block lists. They hold marketplace ids, so they require the owner role."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.serializers import (
    MARKETPLACE_ID_HELP,
    IdsQuerySerializer,
    InputSerializer,
    PageQuerySerializer,
    build_integer_field,
)
from annotate.api.views import ListViewSet
from annotate.marketplaces import list_market_names
from annotate.models.quality import ListEntry, ListKind
from annotate.models.studies import Role
from annotate.services.studies import get_visible_study
from annotate.services.workers import access_lists


class EntryQuerySerializer(PageQuerySerializer, IdsQuerySerializer):
    pass


class ListEntrySerializer(serializers.ModelSerializer[ListEntry]):
    external_id = serializers.SerializerMethodField(help_text=MARKETPLACE_ID_HELP)

    class Meta:
        model = ListEntry
        fields = ["market", "external_id"]

    def get_external_id(self, entry: ListEntry) -> str | None:
        return entry.external_id if self.context["includes_ids"] else None


class MarketSerializer(InputSerializer):
    market = serializers.ChoiceField(())

    def get_fields(self) -> dict[str, Any]:
        field_by_name: dict[str, Any] = super().get_fields()
        field_by_name["market"].choices = list_market_names()
        return field_by_name


class NewEntriesSerializer(MarketSerializer):
    ids = serializers.ListField(
        child=serializers.CharField(),
        allow_empty=False,
        max_length=access_lists.MAX_ENTRIES,
        help_text="The marketplace's worker ids, or the names on invitations.",
    )


class EntryRemovalSerializer(MarketSerializer):
    id = serializers.CharField(help_text="A worker id, or the name on an invitation.")


class WorkerCopySerializer(InputSerializer):
    source = serializers.SlugField(help_text="The key of a study that you own.")  # type: ignore[assignment]
    group = serializers.ChoiceField(list(access_lists.WORKER_GROUPS))
    max_count = build_integer_field(
        1, access_lists.MAX_ENTRIES, help_text="The highest correlation with other workers first."
    )
    min_hit_count = build_integer_field(0, help_text="The minimum HITs submitted. Default: 1.")


class AddedSerializer(serializers.Serializer[Any]):
    added = serializers.IntegerField(help_text="The number of entries that were new.")


@extend_schema(parameters=[OpenApiParameter("kind", str, "path", enum=ListKind.values)])
@extend_schema_view(list=extend_schema("get_list_entries"))
class AccessListViewSet(ListViewSet):
    """List the entries of the allow list or the block list, newest first."""

    serializer_class, query_serializer_class = ListEntrySerializer, EntryQuerySerializer
    read_role, write_role, ordering = Role.OWNER, Role.OWNER, ("-pk",)

    def get_queryset(self) -> QuerySet[ListEntry]:
        return access_lists.list_entries(self.study, self.kwargs["kind"])

    @extend_schema("post_list_entries", request=NewEntriesSerializer, responses=AddedSerializer)
    def create(self, request: Request, kind: str, **kwargs: str) -> Response:
        """Add ids to a list.

        A non-empty allow list rejects all other worker ids of its marketplace.
        """
        market, worker_ids = NewEntriesSerializer.parse_data(request.data).values()
        id_text = "\n".join(worker_ids)
        added_count = access_lists.add_ids_from_text(self.study, kind, market, id_text, self.actor)
        return Response({"added": added_count})

    @extend_schema("post_copy_workers", request=WorkerCopySerializer, responses=AddedSerializer)
    @action(["post"], detail=False, url_path="copy")
    def copy_workers(self, request: Request, kind: str, **kwargs: str) -> Response:
        """Add a group of another study's workers to a list."""
        options = WorkerCopySerializer.parse_data(request.data)
        options["source"] = get_visible_study(self.user, options["source"])
        added_count = access_lists.add_workers_from_study(self.study, kind, self.user, **options)
        return Response({"added": added_count})

    @extend_schema("post_remove_entry", request=EntryRemovalSerializer, responses={204: None})
    @action(["post"], detail=False, url_path="remove")
    def remove_entry(self, request: Request, kind: str, **kwargs: str) -> Response:
        """Remove an id from a list. Only `clear/` can empty an allow list."""
        market, entry_id = EntryRemovalSerializer.parse_data(request.data).values()
        access_lists.remove_entries(self.study, kind, market, entry_id, self.actor)
        return Response(status=204)

    @extend_schema("post_clear_list", request=MarketSerializer, responses={204: None})
    @action(["post"], detail=False, url_path="clear")
    def clear_entries(self, request: Request, kind: str, **kwargs: str) -> Response:
        """Remove all ids of one marketplace from a list."""
        market = MarketSerializer.parse_data(request.data)["market"]
        access_lists.remove_entries(self.study, kind, market, None, self.actor)
        return Response(status=204)
