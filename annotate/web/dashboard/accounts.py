"""Views for signing in, passwords, account administration and API tokens."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth import login, views
from django.contrib.auth.forms import AuthenticationForm, BaseUserCreationForm
from django.contrib.auth.models import User
from django.contrib.messages.views import SuccessMessageMixin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import path, reverse_lazy
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from annotate.models.studies import MAX_TOKEN_NAME_LENGTH
from annotate.services import accounts
from annotate.web.client_ip import hash_client_ip
from annotate.web.dashboard.common import capture_form_errors, flash_outcome, get_page, get_user
from annotate.web.dashboard.resubmission import (
    read_pending_form,
    render_pending_form,
    sign_in_required,
)

AUTH_BACKEND = "django.contrib.auth.backends.ModelBackend"
PASSWORD_HELP = "At least 8 characters, and neither a common password nor like the username."
TOKEN_EXISTS_MESSAGE = (
    "You already have a token with this name, so none was created. A token is shown only once: "
    "revoke it, or choose another name."
)
ACCOUNT_ACTIONS = {
    "disable": {"is_active": False},
    "enable": {"is_active": True},
    "promote": {"is_admin": True},
    "demote": {"is_admin": False},
}
# The wider limits stop an attacker who varies the IP address or the username. They are high enough
# that one IP address cannot lock an account out, and that typos cannot lock out a shared network.
MAX_FAILURES_PER_USER_AND_IP, MAX_FAILURES_PER_USER, MAX_FAILURES_PER_IP = 5, 50, 200


def get_username_hash(request: HttpRequest, credentials: Mapping[str, str] | None) -> str:
    """Return the key under which django-axes counts the username in `credentials`."""
    return accounts.hash_username((credentials or request.POST).get("username", ""))


def get_failure_limit(request: HttpRequest, credentials: Mapping[str, str] | None) -> int:
    """Return the failed-login limit for the username in `credentials` and the IP of `request`."""
    username_hash, ip_hash = get_username_hash(request, credentials), hash_client_ip(request)
    if accounts.count_login_failures(username=username_hash) >= MAX_FAILURES_PER_USER:
        return 0
    is_locked_out = accounts.count_login_failures(ip_address=ip_hash) >= MAX_FAILURES_PER_IP
    return 0 if is_locked_out else MAX_FAILURES_PER_USER_AND_IP


class SignInForm(AuthenticationForm):
    """A sign-in form whose username is case-insensitive."""

    error_messages = {"invalid_login": "That username and password do not match an account."}

    def clean_username(self) -> str:
        username: str = self.cleaned_data["username"]
        return str(accounts.find_account(username) or username)


class FirstAccountForm(BaseUserCreationForm):  # type: ignore[type-arg]
    """The username and password of the site's first account."""

    username = forms.CharField(max_length=150)


class AccountForm(forms.Form):
    """The arguments of `create_account`, for an account with no password yet."""

    username = forms.CharField(max_length=150)
    is_admin = forms.BooleanField(required=False, label="May manage accounts")


class TokenForm(forms.Form):
    """The name of a new API token."""

    name = forms.CharField(max_length=MAX_TOKEN_NAME_LENGTH, help_text="Where you will use it.")


class SignInView(views.LoginView):
    """Signs in with a username and password."""

    template_name = "dashboard/login.html"
    form_class = SignInForm
    redirect_authenticated_user = True

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "HX-Request" in request.headers:  # A page is still polling after its session expired.
            return HttpResponseClientRefresh()
        return super().get(request, *args, **kwargs)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response = super().dispatch(request, *args, **kwargs)
        if request.user.is_authenticated and (pending_form := read_pending_form(request)):
            return render_pending_form(request, pending_form)
        return response

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        kwargs["pending_form"] = read_pending_form(self.request)
        return super().get_context_data(has_accounts=accounts.has_accounts(), **kwargs)


class ChangePasswordView(SuccessMessageMixin, views.PasswordChangeView):  # type: ignore[type-arg]
    """Changes the password of the signed-in user."""

    template_name = "dashboard/password.html"
    success_url = reverse_lazy("dashboard:studies")
    success_message = "Your password is changed, and your other sessions are signed out."

    def get_form(self, form_class: Any = None) -> Any:
        return _label_password_fields(super().get_form(form_class), "new_password")


class SetPasswordView(views.PasswordResetConfirmView):
    """Sets a password from a URL of `build_password_url`, and signs the user in."""

    template_name = "dashboard/set_password.html"
    success_url = reverse_lazy("dashboard:studies")
    reset_url_token = "choose"
    post_reset_login, post_reset_login_backend = True, AUTH_BACKEND

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user if user and user.is_active else None

    def get_form(self, form_class: Any = None) -> Any:
        return _label_password_fields(super().get_form(form_class), "new_password")

    def form_valid(self, form: Any) -> HttpResponse:
        accounts.clear_login_failures(form.user)
        messages.success(self.request, f"Your password is set. Your username is {form.user}.")
        return super().form_valid(form)


@never_cache
def create_first_account_view(request: HttpRequest, token: str) -> HttpResponse:
    """Create the site's first account and sign in. Responds with 404 if `token` is invalid."""
    if not accounts.is_valid_first_account_token(token):
        raise Http404
    form = _label_password_fields(FirstAccountForm(request.POST or None), "password")
    if form.is_valid():
        with capture_form_errors(form):
            username, password = form.cleaned_data["username"], form.cleaned_data["password1"]
            login(request, accounts.create_account(username, password), AUTH_BACKEND)
            return redirect("dashboard:studies")
    return render(request, "dashboard/first_account.html", {"form": form})


@never_cache
def sign_in_by_token_view(request: HttpRequest, pk: int, token: str) -> HttpResponse:
    """Sign in as the account `pk`. Responds with 404 if `token` is invalid."""
    if not (user := accounts.authenticate_sign_in_token(pk, token)):
        raise Http404
    login(request, user, AUTH_BACKEND)
    return redirect("dashboard:studies")


@sign_in_required
@never_cache
def manage_accounts_view(request: HttpRequest) -> HttpResponse:
    """List the accounts. On POST, create an account and show its invitation URL."""
    _require_administrator(request)
    form = AccountForm(request.POST or None)
    if form.is_valid():
        with capture_form_errors(form, "username"):
            invitee = accounts.create_account(**form.cleaned_data)
            return _render_accounts(request, AccountForm(), invitee)
    return _render_accounts(request, form)


@sign_in_required
@require_POST
@never_cache
def update_account_view(request: HttpRequest, pk: int) -> HttpResponse:
    """Apply the posted `action` to the account `pk`: "link", or a key of ACCOUNT_ACTIONS."""
    _require_administrator(request)
    user, action = accounts.get_account_by_id(pk), request.POST.get("action", "")
    if action == "link":
        with flash_outcome(request):
            return _render_accounts(request, AccountForm(), user)
        return redirect("dashboard:people")
    account_flags = {"is_active": user.is_active, "is_admin": user.is_superuser}
    with flash_outcome(request, f"The account {user} is updated."):
        accounts.update_account(user, **account_flags | ACCOUNT_ACTIONS.get(action, {}))
    return redirect("dashboard:studies" if user == request.user else "dashboard:people")


@sign_in_required
@never_cache
def manage_tokens_view(request: HttpRequest) -> HttpResponse:
    """List the user's API tokens. On POST, create a token.

    Its secret is rendered in this response, with no redirect, so no session or cookie stores it.
    Reloading repeats the POST, which is rejected because the name is then in use.
    """
    user, secret = get_user(request), ""
    form = TokenForm(request.POST if request.method == "POST" else None)
    if form.is_valid() and accounts.has_api_token(user, form.cleaned_data["name"]):
        form.add_error("name", TOKEN_EXISTS_MESSAGE)
    if form.is_valid():
        with capture_form_errors(form):
            secret, form = accounts.create_api_token(user, form.cleaned_data["name"]), TokenForm()
    context = {"form": form, "secret": secret, "tokens": accounts.list_api_tokens(user)}
    return render(request, "dashboard/tokens.html", context)


@sign_in_required
@require_POST
def revoke_token_view(request: HttpRequest, pk: int) -> HttpResponse:
    """Delete the user's API token `pk`."""
    accounts.revoke_api_token(get_user(request), pk)
    messages.success(request, "The token is revoked.")
    return redirect("dashboard:tokens")


def _label_password_fields(form: Any, prefix: str) -> Any:
    """Replace Django's help texts on the fields `prefix`1 and `prefix`2. Returns `form`."""
    password_field, confirmation_field = form.fields[f"{prefix}1"], form.fields[f"{prefix}2"]
    password_field.help_text = PASSWORD_HELP
    confirmation_field.label, confirmation_field.help_text = "Confirm password", ""
    return form


def _render_accounts(
    request: HttpRequest, form: AccountForm, invitee: User | None = None
) -> HttpResponse:
    page = get_page(request, accounts.list_accounts(active_first=True), 200)
    invitation_url = invitee and accounts.build_invitation_url(invitee)
    context = {"form": form, "page": page, "invitee": invitee, "invitation_url": invitation_url}
    return render(request, "dashboard/accounts.html", context)


def _require_administrator(request: HttpRequest) -> None:
    if not get_user(request).is_superuser:
        raise PermissionDenied("Only the site’s administrators can manage accounts.")


urlpatterns = [
    path("login/", SignInView.as_view(), name="login"),
    path("logout/", views.LogoutView.as_view(next_page="dashboard:login"), name="logout"),
    path("password/", ChangePasswordView.as_view(), name="password"),
    path("set-password/<uidb64>/<token>/", SetPasswordView.as_view(), name="set_password"),
    path("first-account/<slug:token>/", create_first_account_view, name="first_account"),
    path("enter/<int:pk>/<slug:token>/", sign_in_by_token_view, name="enter"),
    path("people/", manage_accounts_view, name="people"),
    path("people/<int:pk>/", update_account_view, name="person"),
    path("tokens/", manage_tokens_view, name="tokens"),
    path("tokens/<int:pk>/revoke/", revoke_token_view, name="revoke_token"),
]
