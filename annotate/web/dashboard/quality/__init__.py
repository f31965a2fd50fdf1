"""The dashboard's Workers and Quality tabs: their URLs, and the Quality tab's summary page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import include, path
from django.views.decorators.http import require_safe

from annotate.models.studies import Role, Study
from annotate.services.workers.screening import summarize_quality_control
from annotate.web.dashboard.common import study_role_required
from annotate.web.dashboard.quality import access_lists, background, control_items, workers


@study_role_required(Role.VIEWER)
@require_safe
def show_summary_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Show the state of each quality control feature, in the order of the worker's steps."""
    context = {"study": study, **summarize_quality_control(study)}
    return render(request, "dashboard/quality/summary.html", context)


urlpatterns = [
    path("workers/", include(workers)),
    path("quality/", show_summary_view, name="quality"),
    path("quality/background/", include(background)),
    path("quality/", include(control_items)),
    path("quality/", include(access_lists)),
]
