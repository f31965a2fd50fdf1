"""The site's accounts, and the API tokens of the current account."""

from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.serializers import InputSerializer
from annotate.api.views import ListViewSet
from annotate.models.studies import ApiToken
from annotate.services import accounts


class AccountSerializer(serializers.ModelSerializer[User]):
    active = serializers.BooleanField(source="is_active")
    admin = serializers.BooleanField(source="is_superuser", help_text="May manage accounts.")

    class Meta:
        model = User
        fields = ["id", "username", "active", "admin"]


class NewAccountSerializer(InputSerializer):
    username = serializers.CharField(max_length=150)
    admin = serializers.BooleanField(source="is_admin", default=False)


class AccountFlagsSerializer(InputSerializer):
    active = serializers.BooleanField(source="is_active", required=False)
    admin = serializers.BooleanField(source="is_admin", required=False)


class InvitedAccountSerializer(AccountSerializer):
    url = serializers.SerializerMethodField(help_text="Where the user sets their password.")

    class Meta(AccountSerializer.Meta):
        fields = [*AccountSerializer.Meta.fields, "url"]

    def get_url(self, user: User) -> str:
        return accounts.build_invitation_url(user)


class AccountViewSet(ListViewSet):
    """List the site's accounts. Administrators only."""

    serializer_class = AccountSerializer

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if not self.user.is_superuser:
            raise PermissionDenied("Only the site’s administrators can manage accounts.")

    def get_queryset(self) -> QuerySet[User]:
        return accounts.list_accounts()

    @extend_schema(request=NewAccountSerializer, responses={201: InvitedAccountSerializer})
    def create(self, request: Request) -> Response:
        """Create an account, with the URL that sets its password. Administrators only."""
        user = accounts.create_account(**NewAccountSerializer.parse_data(request.data))
        return Response(InvitedAccountSerializer(user).data, 201)

    @extend_schema("patch_one_account", request=AccountFlagsSerializer)
    def partial_update(self, request: Request, **kwargs: Any) -> Response:
        """Disable, enable, promote or demote an account. Administrators only."""
        user = self.get_object()
        account_flags = {"is_active": user.is_active, "is_admin": user.is_superuser}
        account_flags |= AccountFlagsSerializer.parse_data(request.data)
        accounts.update_account(user, **account_flags)
        return self.build_response(user)

    @extend_schema("post_account_link", request=None)
    @action(["post"], detail=True, url_path="link", serializer_class=InvitedAccountSerializer)
    def create_invitation_url(self, request: Request, **kwargs: Any) -> Response:
        """Get a new password URL for an account that was never used. Administrators only."""
        return self.build_response(self.get_object())


class TokenSerializer(serializers.ModelSerializer[ApiToken]):
    class Meta:
        model = ApiToken
        fields = ["id", "name", "suffix", "created_at", "used_on"]


class NewTokenSerializer(InputSerializer):
    name = serializers.CharField()


class SecretSerializer(serializers.Serializer[Any]):
    token = serializers.CharField(help_text="It is returned only once.")


class TokenViewSet(ListViewSet):
    """List your API tokens, newest first."""

    serializer_class, ordering = TokenSerializer, ("-pk",)

    def get_queryset(self) -> QuerySet[ApiToken]:
        return accounts.list_api_tokens(self.user)

    @extend_schema(request=NewTokenSerializer, responses={201: SecretSerializer})
    def create(self, request: Request) -> Response:
        """Create an API token with all the roles of your account."""
        token_name = NewTokenSerializer.parse_data(request.data)["name"]
        return Response({"token": accounts.create_api_token(self.user, token_name)}, 201)

    @extend_schema("post_revoke_token", request=None, responses={204: None})
    @action(["post"], detail=True, url_path="revoke")
    def revoke_token(self, request: Request, **kwargs: Any) -> Response:
        """Revoke one of your API tokens."""
        accounts.revoke_api_token(self.user, kwargs["id"])
        return Response(status=204)
