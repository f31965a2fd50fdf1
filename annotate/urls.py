"""The root URL configuration, the health check and the response to a server error."""

import logging
import sys

from django.db import DatabaseError, InterfaceError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import include, path
from django.views.decorators.cache import never_cache

from annotate.services.core.storage import check_storage, describe_storage_error
from annotate.services.core.urls import compute_site_id

logger = logging.getLogger(__name__)


@never_cache
def check_health_view(request: HttpRequest) -> JsonResponse:
    """Return the site's id, or 503 with the cause if a submission could not be stored.

    Monitoring tools and paid launches call this view to verify that the public URL reaches this
    site.
    """
    try:
        check_storage()
    except (DatabaseError, InterfaceError, OSError) as error:
        logger.error("The health check failed: %s", str(error).strip())
        reason = describe_storage_error(error) or "the storage cannot be used"
        return JsonResponse({"status": reason}, status=503)
    return JsonResponse({"status": "ok", "site": compute_site_id()})


def show_server_error_view(request: HttpRequest) -> HttpResponse:
    """Respond to the exception being handled: with 503 if storage failed, and otherwise with 500.

    The body is JSON if `request` is for the API.
    """
    reason = describe_storage_error(sys.exception())
    status_code = 503 if reason else 500
    if request.path.startswith("/api/"):
        detail = f"The server failed: {reason or 'its log has the cause'}."
        return JsonResponse({"detail": detail}, status=status_code)
    return HttpResponse(render_to_string("500.html", {"reason": reason}), status=status_code)


handler500 = show_server_error_view
handler404 = "annotate.web.worker.pages.render_not_found_view"
urlpatterns = [
    path("", include("annotate.web.worker.views")),
    path("health", check_health_view, name="health"),
    # Unlike `include`, a (module, app, namespace) tuple is imported on first use. This keeps the
    # 0.2 s that importing Django REST Framework takes out of the start-up.
    path("api/", ("annotate.api.urls", "api", "api")),
    path("", include("annotate.web.dashboard.urls")),
]
