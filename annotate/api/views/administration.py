"""A study's members, and cloning, archiving and deleting it."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.serializers import InputSerializer
from annotate.api.views import ListViewSet, StudyScopedViewSet
from annotate.api.views.studies import StudySerializer
from annotate.models.studies import Membership, Role
from annotate.services import accounts, studies
from annotate.services.privacy import deletion

ROLE_BY_NAME = {role.label.lower(): role for role in Role}
USERNAME_PARAMETER = OpenApiParameter("username", str, "path")


class CloneSerializer(InputSerializer):
    name = serializers.CharField(help_text="The name of the clone.")
    items = serializers.BooleanField(default=True, help_text="Whether a job copies the items.")


class DeletionSerializer(InputSerializer):
    name = serializers.CharField(help_text="The study's name, as confirmation.")


class LifecycleViewSet(StudyScopedViewSet):
    serializer_class, write_role = StudySerializer, Role.OWNER

    @extend_schema(request=CloneSerializer, responses={201: StudySerializer})
    @action(["post"], detail=False, url_path="clone", write_role=Role.EDITOR)
    def clone_study(self, request: Request, **kwargs: str) -> Response:
        """Create a study with this protocol and these settings, and you as its owner.

        Workers and responses are not copied. The clone's `jobs/` lists the job that copies items.
        """
        clone_options = CloneSerializer.parse_data(request.data)
        cloned_study = studies.clone_study(self.study, owner=self.user, **clone_options)
        return self.build_response(studies.get_visible_study(self.user, cloned_study.key), 201)

    @extend_schema(request=None)
    @action(["post"], detail=False, url_path="archive")
    def archive_study(self, request: Request, **kwargs: str) -> Response:
        """Archive the study, which then rejects changes. Its batches must be closed."""
        studies.set_archived(self.study, True, self.actor)
        return self.build_response(self.study)

    @extend_schema("post_restore_study", request=None)
    @action(["post"], detail=False, url_path="restore")
    def restore_study(self, request: Request, **kwargs: str) -> Response:
        """Restore an archived study."""
        studies.set_archived(self.study, False, self.actor)
        return self.build_response(self.study)

    @extend_schema("post_delete_study", request=DeletionSerializer, responses={204: None})
    @action(["post"], detail=False, url_path="delete")
    def delete_study(self, request: Request, **kwargs: str) -> Response:
        """Delete the study with all its data. This cannot be undone.

        Its batches must be closed, and no money may be owed or reserved.
        """
        confirmed_name = DeletionSerializer.parse_data(request.data)["name"]
        deletion.delete_study(self.study, confirmed_name, self.actor)
        return Response(status=204)


class MemberRoleSerializer(InputSerializer):
    role = serializers.ChoiceField(list(ROLE_BY_NAME))

    def validate_role(self, role_name: str) -> Role:
        return ROLE_BY_NAME[role_name]


class NewMemberSerializer(MemberRoleSerializer):
    username = serializers.CharField(max_length=150)


class MemberSerializer(serializers.Serializer[Any]):
    username = serializers.CharField(source="user.username")
    role = serializers.SerializerMethodField()
    active = serializers.BooleanField(
        source="user.is_active", help_text="False if the account is disabled."
    )

    def get_role(self, membership: Membership) -> str:
        return Role(membership.role).label.lower()


class MemberViewSet(ListViewSet):
    """List the members. A study without members is owned by the site's administrators."""

    serializer_class, write_role = MemberSerializer, Role.OWNER
    lookup_value_converter, lookup_url_kwarg = "str", "username"

    def get_queryset(self) -> QuerySet[Membership]:
        return accounts.list_memberships(self.study)

    @extend_schema(request=NewMemberSerializer)
    def create(self, request: Request, **kwargs: str) -> Response:
        """Add an existing account as a member."""
        username_and_role = NewMemberSerializer.parse_data(request.data)
        accounts.add_member(self.study, acting_user=self.user, **username_and_role)
        membership = accounts.get_membership(self.study, username_and_role["username"])
        return self.build_response(membership, 201)

    @extend_schema("patch_one_member", [USERNAME_PARAMETER], MemberRoleSerializer)
    def partial_update(self, request: Request, username: str, **kwargs: str) -> Response:
        """Change a member's role. The study must keep an owner."""
        role = MemberRoleSerializer.parse_data(request.data)["role"]
        accounts.change_member_role(self.study, username, role, self.actor)
        return self.build_response(accounts.get_membership(self.study, username))

    @extend_schema("post_remove_member", [USERNAME_PARAMETER], None, {204: None})
    @action(["post"], detail=True, url_path="remove", write_role=Role.VIEWER)
    def remove_member(self, request: Request, username: str, **kwargs: str) -> Response:
        """Leave the study or, as an owner, remove another member."""
        if accounts.find_account(username) != self.user:
            self.require_role(Role.OWNER)
        accounts.remove_member(self.study, username, self.user)
        return Response(status=204)
