"""Preservation of a posted form whose login session has expired, so that the user can submit it
again.

The fields are passed in hidden inputs through the sign-in page, to a page that posts them to their
original URL. The server stores nothing for a user who is not signed in.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import AuthenticationForm
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.csrf import csrf_failure

type View = Callable[..., HttpResponseBase]

_FIELD_PREFIX = "pending-"


class PendingForm(NamedTuple):
    """A form that was posted to `action_path` and not processed. Uploaded files are not
    preserved.
    """

    action_path: str
    field_pairs: list[tuple[str, str]]
    had_files: bool


def sign_in_required(view: View) -> View:
    """Decorate `view` like `login_required`, but keep the fields of a POST across the sign-in."""

    @wraps(view)
    def call_view(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if request.method == "POST" and not request.user.is_authenticated:
            return render_pending_form(request, _read_posted_form(request))
        return login_required(view)(request, *args, **kwargs)

    call_view.keeps_posted_form = True  # type: ignore[attr-defined]
    return call_view


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Offer to resubmit a form of this site whose CSRF token is stale, or report the `reason`.

    Signing in replaces the token, which invalidates the forms in the browser's other tabs.
    """
    own_origins = (f"{request.scheme}://{request.get_host()}", *settings.CSRF_TRUSTED_ORIGINS)
    if request.headers.get("Origin") in own_origins:
        if pending_form := read_pending_form(request):
            return render_pending_form(request, pending_form, 403)
        if request.resolver_match and hasattr(request.resolver_match.func, "keeps_posted_form"):
            return render_pending_form(request, _read_posted_form(request), 403)
    return csrf_failure(request, reason)


def read_pending_form(request: HttpRequest) -> PendingForm | None:
    """Return the form that is embedded in the posted sign-in form, or None."""
    action_path = request.POST.get("pending_action", "")
    if not (action_path.startswith("/") and url_has_allowed_host_and_scheme(action_path, None)):
        return None
    field_pairs = [
        (field_name.removeprefix(_FIELD_PREFIX), field_value)
        for field_name, field_value in _list_posted_fields(request)
        if field_name.startswith(_FIELD_PREFIX)
    ]
    return PendingForm(action_path, field_pairs, "pending_files" in request.POST)


def render_pending_form(
    request: HttpRequest, pending_form: PendingForm, status: int = 200
) -> HttpResponse:
    """Render with `status` the page that resubmits `pending_form`, or first the sign-in page.

    An htmx request gets only a notice, because the page that sent it still holds the form.
    """
    context = {"pending_form": pending_form, "form": AuthenticationForm(), "has_accounts": True}
    if "HX-Request" in request.headers:
        response = render(request, "dashboard/resubmit.html#expiry_notice")
    elif request.user.is_authenticated:
        response = render(request, "dashboard/resubmit.html", context, status=status)
    else:
        response = render(request, "dashboard/login.html", context, status=401)
    add_never_cache_headers(response)
    return response


def _read_posted_form(request: HttpRequest) -> PendingForm:
    return PendingForm(request.get_full_path(), _list_posted_fields(request), bool(request.FILES))


def _list_posted_fields(request: HttpRequest) -> list[tuple[str, str]]:
    """Return the name and value of each posted field of `request`, except the CSRF token."""
    return [
        (field_name, field_value)
        for field_name, field_values in request.POST.lists()
        for field_value in field_values
        if field_name != "csrfmiddlewaretoken"
    ]
