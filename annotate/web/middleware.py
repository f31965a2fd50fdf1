"""Middleware that rejects an oversized request by its headers, before its body is read."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

from annotate.services.core.jobs import MAX_UPLOAD_BYTES, UPLOAD_TOO_LARGE_MESSAGE
from protocols.files import MEGABYTE

type Handler = Callable[[HttpRequest], HttpResponse]


def reject_large_requests(get_response: Handler) -> Handler:
    """Return middleware that responds with 413 if a request's Content-Length exceeds its limit.

    Any other request is passed to `get_response`.
    """

    def handle_request(request: HttpRequest) -> HttpResponse:
        is_api_request = request.path.startswith("/api/")
        if not (message := _get_size_error(request, is_api_request)):
            return get_response(request)
        if is_api_request:
            return JsonResponse({"detail": message}, status=413)
        return HttpResponse(render_to_string("413.html", {"message": message}), status=413)

    return handle_request


def _get_size_error(request: HttpRequest, is_api_request: bool) -> str:
    """Return the error message if `request` exceeds its size limit, or else "".

    A large upload requires an authenticated user, unless `is_api_request`.
    """
    length_header = str(request.META.get("CONTENT_LENGTH", ""))
    body_bytes = int(length_header) if length_header.isdecimal() else 0
    max_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if body_bytes <= max_bytes:
        return ""
    if request.content_type != "multipart/form-data":
        return f"a form can hold {max_bytes // MEGABYTE} MB"
    if body_bytes > MAX_UPLOAD_BYTES + max_bytes:
        return UPLOAD_TOO_LARGE_MESSAGE
    # Anonymous uploads could fill the disk with temporary files. The API authenticates a request
    # before it reads the body.
    return "" if is_api_request or request.user.is_authenticated else "sign in to upload files"
