"""The progress bar and the retry button of a job."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import HttpResponseClientRefresh

from annotate.models.studies import Role, Study
from annotate.services.core.jobs import get_job, retry_job
from annotate.web.dashboard.common import get_actor, study_role_required


def redirect_to_next(request: HttpRequest, fallback_name: str, study: Study) -> HttpResponse:
    """Redirect to the posted `next` path if it is local, or else to `study`'s `fallback_name`."""
    next_path = request.POST.get("next", "")
    if next_path.startswith("/") and url_has_allowed_host_and_scheme(next_path, None):
        return redirect(next_path)
    return redirect(fallback_name, study.key)


@study_role_required(Role.VIEWER)
@require_safe
def show_job_progress_view(request: HttpRequest, study: Study, pk: int) -> HttpResponse:
    """Render the progress bar of the job `pk` for htmx, or reload the page once it has finished."""
    job = get_job(study, pk)
    if job.finished:
        return HttpResponseClientRefresh()
    return render(request, "dashboard/partials/job.html#progress", {"job": job})


@study_role_required(Role.EDITOR)
@require_POST
def retry_job_view(request: HttpRequest, study: Study, pk: int) -> HttpResponse:
    """Requeue the job `pk` if it has failed."""
    retry_job(get_job(study, pk), get_actor(request))
    return redirect_to_next(request, "dashboard:study", study)


urlpatterns = [
    path("jobs/<int:pk>/", show_job_progress_view, name="job"),
    path("jobs/<int:pk>/retry/", retry_job_view, name="retry_job"),
]
