"""The setup step that edits, validates and downloads a study's protocol."""

import json
from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_POST, require_safe

from annotate.attachments import build_text_attachment
from annotate.models.studies import Role, Study
from annotate.services import studies
from annotate.services.batches.progress import has_batches
from annotate.services.core.protocol_versions import list_protocol_versions
from annotate.services.studies import revisions
from annotate.web.dashboard import common
from annotate.web.dashboard.edit_forms import EditForm
from annotate.web.dashboard.setup import render_step
from annotate.web.dashboard.setup.preview import render_protocol_preview
from protocols import loading
from protocols.errors import InputError
from protocols.files import check_size, decode_text
from protocols.item_types import ITEM_TYPES
from protocols.wording import Wording


class ProtocolForm(EditForm[Study]):
    """The TOML source of a study's protocol."""

    source = forms.CharField(label="Protocol file", required=False, strip=False)

    def get_stored_values(self) -> dict[str, Any]:
        return {"source": self.study.protocol_source}

    def write_values(self, field_values: dict[str, Any], actor: str) -> None:
        studies.update_protocol(self.study, _get_posted_source(self.posted_data), actor)


class LoadProtocolForm(forms.Form):
    """A built-in protocol or an uploaded file to load into the editor."""

    builtin = forms.ChoiceField(
        label="Start from a built-in protocol",
        required=False,
        choices=[("", "Choose one"), *((name, name) for name in loading.list_builtin_protocols())],
    )
    file = forms.FileField(
        label="Or from a TOML file",
        required=False,
        allow_empty_file=True,
        widget=forms.FileInput({"accept": ".toml,.txt"}),
    )

    def read_source(self) -> str:
        """Return the selected TOML, unvalidated. Raises InputError if there is no readable text."""
        form_data = common.get_cleaned_data(self)
        if uploaded_file := form_data.get("file"):
            check_size(uploaded_file.size or 0, loading.MAX_PROTOCOL_BYTES, uploaded_file.name)
            return decode_text(uploaded_file.read(), uploaded_file.name)
        if not form_data.get("builtin"):
            raise InputError("choose a built-in protocol or a file to load")
        return loading.read_protocol_source(form_data["builtin"])


@common.study_role_required(Role.VIEWER)
def edit_protocol_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Show the protocol editor. A POST loads, validates or saves a TOML source."""
    is_launched, protocol_source = has_batches(study), study.protocol_source
    form = ProtocolForm(request, study, study)
    if request.method == "POST":
        common.require_role(study, Role.EDITOR)
        load_form = LoadProtocolForm(request.POST, request.FILES)
        # Save with a file selected loads that file, instead of saving the text it replaces.
        is_load = "load" in request.POST or load_form.has_changed()
        if not is_load and "check" not in request.POST and form.save_changes():
            suffix = f" as version {study.protocol_version}" if is_launched else ""
            messages.success(request, f"The protocol is saved{suffix}.")
            for notice in revisions.describe_pinned_batches(study):
                messages.warning(request, notice)
            next_step = "add_items" if "continue" in request.POST else "protocol"
            return redirect(f"dashboard:{next_step}", study.key)
        protocol_source = _get_posted_source(form.posted_data)
        if is_load:
            with common.flash_outcome(request):
                protocol_source = load_form.read_source()
                messages.info(request, "The protocol is loaded into the editor, and not saved yet.")
    return render_step(
        request,
        study,
        "protocol",
        form=form,
        source=protocol_source,
        is_launched=is_launched,
        versions=list_protocol_versions(study)[::-1],
        is_editable=not study.archived and study.role >= Role.EDITOR,
        load_form=LoadProtocolForm(),
        item_kinds=list(ITEM_TYPES),
        wording=[(key, json.dumps(text, ensure_ascii=False)) for key, text in Wording()],
        **_build_validation_context(study, protocol_source),
    )


@common.study_role_required(Role.EDITOR)
@require_POST
def validate_protocol_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Return the error or the preview of the posted source, as a fragment for the editor."""
    context = _build_validation_context(study, _get_posted_source(request.POST))
    return render(request, "dashboard/setup/protocol.html#validation", context)


@common.study_role_required(Role.VIEWER)
@require_safe
def download_protocol_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Return the saved protocol, or the version in the query `version`, as a TOML attachment."""
    protocol_source, file_stem = study.protocol_source, study.protocol.name
    if version_text := request.GET.get("version"):
        sources = {str(row.number): row.source for row in list_protocol_versions(study)}
        if version_text not in sources:
            raise Http404
        protocol_source, file_stem = sources[version_text], f"{file_stem}-version-{version_text}"
    return build_text_attachment(protocol_source, f"{file_stem}.toml", "application/toml")


def _get_posted_source(posted_data: QueryDict) -> str:
    return posted_data.get("source", "").replace("\r\n", "\n")


def _build_validation_context(study: Study, source: str) -> dict[str, Any]:
    """Return the `error` in `source` with its `line`, or else the `draft` and its `preview`."""
    try:
        draft = loading.parse_protocol(source)
        if has_batches(study):
            revisions.validate_revision(study, draft)
    except InputError as error:
        return {"error": common.format_error(error), "line": error.line}
    return {"draft": draft, "preview": render_protocol_preview(study, draft)}


urlpatterns = [
    path("protocol/", edit_protocol_view, name="protocol"),
    path("protocol/check/", validate_protocol_view, name="check_protocol"),
    path("protocol/download/", download_protocol_view, name="download_protocol"),
]
