"""Access control, error reporting and pagination for all dashboard views."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page, Paginator
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect

from annotate.models.studies import Role, Study
from annotate.services.batches.requests import StaleRequestError
from annotate.services.core.editing import ArchivedStudyError
from annotate.services.studies import get_visible_study
from annotate.web.dashboard.resubmission import View, sign_in_required
from protocols.errors import InputError

PAGE_SIZE = 50


def get_user(request: HttpRequest) -> User:
    """Return the user of `request`. Call it only in a view that requires a login."""
    return cast(User, request.user)


def get_actor(request: HttpRequest) -> str:
    """Return the name under which the audit log records `request`."""
    return request.user.get_username()


def study_role_required(role: Role) -> Callable[[View], View]:
    """Return a decorator that replaces a view's `key` argument with the `study` that it names.

    A non-member gets 404, and a member with a role lower than `role` gets 403. A StaleRequestError,
    which a resubmitted form raises, or an ArchivedStudyError redirects to the overview with its
    message.
    """

    def decorate_view(view: View) -> View:
        @sign_in_required
        @wraps(view)
        def call_view(request: HttpRequest, key: str, **kwargs: Any) -> HttpResponseBase:
            study = get_visible_study(get_user(request), key)
            require_role(study, role)
            try:
                return view(request, study, **kwargs)
            except StaleRequestError as error:
                messages.info(request, str(error))
            except ArchivedStudyError as error:
                messages.error(request, format_error(error))
            return redirect("dashboard:study", key)

        return call_view

    return decorate_view


def require_role(study: Study, role: Role) -> None:
    """Raise PermissionDenied if `study.role`, the current user's role, is lower than `role`."""
    if study.role < role:
        raise PermissionDenied(f"This requires the {role.label.lower()} role in the study.")


def format_error(error: InputError) -> str:
    """Return `error` as a capitalized sentence. A leading file name keeps its case."""
    message = str(error)
    message = message if error.file else message[:1].upper() + message[1:]
    return message if message.endswith((".", "?", "!")) else f"{message}."


@contextmanager
def flash_outcome(request: HttpRequest, success_message: str = "") -> Iterator[None]:
    """Catch an InputError in the block and flash it; otherwise flash `success_message`."""
    try:
        yield
    except InputError as error:
        messages.error(request, format_error(error))
    else:
        if success_message:
            messages.success(request, success_message)


@contextmanager
def capture_form_errors(form: BaseForm, field_name: str | None = None) -> Iterator[None]:
    """Catch an InputError in the block and add it to the validated `form`, under `field_name`.

    A StaleRequestError propagates, because the form is out of date.
    """
    try:
        yield
    except StaleRequestError:
        raise
    except InputError as error:
        form.add_error(field_name, format_error(error))


def get_page(request: HttpRequest, rows: Any, page_size: int = PAGE_SIZE) -> Page[Any]:
    """Return the page of `rows` that the `page` query parameter names, or the nearest valid page.

    A page has at most `page_size` rows.
    """
    return Paginator(rows, page_size).get_page(request.GET.get("page"))


def get_cleaned_data(form: BaseForm) -> dict[str, Any]:
    """Return the cleaned data of `form`. Raises InputError with its first error."""
    if form.non_field_errors():
        raise InputError(str(form.non_field_errors()[0]))
    for field in form:
        if field.errors:
            raise InputError(f"{field.label}: {field.errors[0]}")
    return form.cleaned_data


def get_posted_integer(request: HttpRequest, field_name: str) -> int:
    """Return the POST field `field_name` as a non-negative integer, or 0 if absent or invalid."""
    posted_text = request.POST.get(field_name, "")
    return int(posted_text) if posted_text.isdecimal() and len(posted_text) < 19 else 0
