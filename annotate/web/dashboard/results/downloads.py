"""The Downloads page, and the files of the Agreement tab: figures, tables and the report."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import path, reverse
from django.views.decorators.http import require_http_methods, require_safe

from analysis.sections import Section
from annotate.attachments import build_streaming_attachment
from annotate.models.results import Analysis
from annotate.models.studies import Role, Study
from annotate.services.results import analyses, explorations, exports, storage
from annotate.services.results.formats import CSV_MEDIA_TYPE, FORMATS
from annotate.web.dashboard import common
from annotate.web.dashboard.common import study_role_required
from annotate.web.dashboard.results import ResultScope


def _parse_ids_parameter(request: HttpRequest, study: Study) -> bool:
    """Return whether `request` asks for marketplace ids. Raises PermissionDenied for non-owners."""
    if with_ids := request.GET.get("ids") == "marketplace":
        common.require_role(study, Role.OWNER)
    return with_ids


@require_safe
@study_role_required(Role.VIEWER)
def list_downloads_view(request: HttpRequest, study: Study) -> HttpResponse:
    """List the export formats that are compatible with `study`, with the status of each."""
    with_ids = _parse_ids_parameter(request, study)
    context = ResultScope(study).build_context()
    statuses = exports.list_download_statuses(study, context["status"], with_ids)
    context["downloads"] = [(status, FORMATS[status.name]) for status in statuses]
    context |= {"with_ids": with_ids, "has_submissions": exports.has_submissions(study)}
    return render(request, "dashboard/results/downloads.html", context)


@require_http_methods(["GET", "POST"])
@study_role_required(Role.VIEWER)
def download_export_view(request: HttpRequest, study: Study, name: str) -> HttpResponseBase:
    """Return the export in the format `name` on GET, or enqueue its preparation on POST."""
    if name not in FORMATS:
        raise Http404
    spec, with_ids = FORMATS[name], _parse_ids_parameter(request, study)
    with common.flash_outcome(request):
        if request.method == "POST":
            exports.request_download(study, name, common.get_actor(request), with_ids)
        elif download := exports.find_download(study, name, with_ids, common.get_user(request)):
            if with_ids:
                exports.log_disclosure(study, name, common.get_actor(request))
            return build_streaming_attachment(download.chunks, spec.file_name, spec.media_type)
        else:
            messages.warning(request, f"{spec.file_name} has to be prepared first.")
    query = {"ids": "marketplace"} if with_ids else None
    return redirect(reverse("dashboard:downloads", args=[study.key], query=query))


def _get_analysis_and_batch(request: HttpRequest, study: Study) -> tuple[Analysis, int | None]:
    """Return the latest analysis and the requested batch number. Raises Http404 without results."""
    analysis = analyses.get_latest_analysis(study)
    batch_number = ResultScope(study, request).batch_number
    if not (analysis and storage.has_results(analysis, batch_number)):
        raise Http404
    return analysis, batch_number


def _read_sections(request: HttpRequest, study: Study) -> tuple[Section, ...]:
    """Return the explorations' sections if `request` has `explored`, or else the report's
    sections.
    """
    if "explored" in request.GET:
        results = explorations.list_exploration_results(study, common.get_user(request))
        return tuple(section for result in results for section in result.sections)
    return storage.read_sections(*_get_analysis_and_batch(request, study))


@require_safe
@study_role_required(Role.VIEWER)
def download_figure_view(request: HttpRequest, study: Study, name: str) -> HttpResponse:
    """Return the report figure whose key is `name`, as SVG."""
    for section in _read_sections(request, study):
        for figure in section.figures:
            if figure.key == name:
                return HttpResponse(figure.svg, content_type="image/svg+xml; charset=utf-8")
    raise Http404


@require_safe
@study_role_required(Role.VIEWER)
def download_table_view(request: HttpRequest, study: Study, name: str) -> HttpResponseBase:
    """Return the report table whose key is `name`, as CSV."""
    for section in _read_sections(request, study):
        for table in section.tables:
            if table.key == name:
                return build_streaming_attachment(table.format_csv(), f"{name}.csv", CSV_MEDIA_TYPE)
    raise Http404


@require_safe
@study_role_required(Role.VIEWER)
def download_full_table_view(request: HttpRequest, study: Study, name: str) -> HttpResponseBase:
    """Return the stored result table `name` of the study or a batch, as CSV."""
    analysis, batch_number = _get_analysis_and_batch(request, study)
    if not (chunks := storage.read_table_csv(analysis, name, batch_number)):
        raise Http404
    file_name = f"{name}-batch-{batch_number}.csv" if batch_number else f"{name}.csv"
    return build_streaming_attachment(chunks, file_name, CSV_MEDIA_TYPE)


@require_safe
@study_role_required(Role.VIEWER)
def download_report_view(request: HttpRequest, study: Study) -> HttpResponseBase:
    """Return the HTML report of the study or a batch."""
    analysis, batch_number = _get_analysis_and_batch(request, study)
    file_name = f"report-batch-{batch_number}.html" if batch_number else "report.html"
    html = exports.render_report(analysis, batch_number, common.get_user(request))
    return build_streaming_attachment([html], file_name, FORMATS["report"].media_type)


urlpatterns = [
    path("agreement/figures/<slug:name>.svg", download_figure_view, name="figure"),
    path("agreement/tables/<slug:name>.csv", download_table_view, name="table"),
    path("agreement/data/<slug:name>.csv", download_full_table_view, name="full_table"),
    path("agreement/report.html", download_report_view, name="report"),
    path("downloads/", list_downloads_view, name="downloads"),
    path("downloads/<slug:name>/", download_export_view, name="download"),
]
