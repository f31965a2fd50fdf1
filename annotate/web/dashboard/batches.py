"""Views that pause, resume, close, extend and refill a batch, and import a batch from MTurk
results.
"""

from contextlib import suppress

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_POST

from annotate.marketplaces import get_marketplace
from annotate.models.batches import Batch, BatchState
from annotate.models.studies import Role, Study
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle, past_results, quotes
from annotate.services.batches.progress import get_batch, get_total_capacity
from annotate.services.batches.requests import MAX_REDUNDANCY
from annotate.services.batches.status import report_status
from annotate.web.dashboard import common
from annotate.web.dashboard.payments import parse_confirmed_total
from annotate.web.dashboard.setup.items import MultipleFileField, MultipleFileInput
from protocols.errors import InputError

BATCH_ACTIONS = {
    "pause": (lifecycle.pause_batch, "is paused. Workers can finish the HITs that they hold."),
    "resume": (lifecycle.resume_batch, "is resumed."),
    "close": (close_batch, "takes no more work, and its analysis has started."),
    "confirm-stop": (lifecycle.confirm_stop, "is stopped, and its unused capacity is released."),
}
"""The service and the success message of each posted `action`."""


class ExtensionForm(forms.Form):
    """The `extra` argument of `extend_batch`."""

    extra = forms.IntegerField(label="Judgments to add", min_value=1, max_value=MAX_REDUNDANCY)


class ResultsForm(forms.Form):
    """MTurk batch-results files and the TOML that maps their columns."""

    results = MultipleFileField(label="Batch-results files from MTurk", widget=MultipleFileInput)
    mapping = forms.CharField(
        label="Column mapping",
        max_length=100_000,
        widget=forms.Textarea({"rows": 12, "class": "mono", "spellcheck": "false"}),
        help_text="Change the column names to your file's. {n} is an item's number in its HIT.",
    )


@common.study_role_required(Role.EDITOR)
@require_POST
def update_batch_view(request: HttpRequest, study: Study, number: int) -> HttpResponse:
    """Apply the posted `action`, a key of BATCH_ACTIONS, to batch `number`."""
    batch = get_batch(study, number)
    if action := BATCH_ACTIONS.get(request.POST.get("action", "")):
        apply_action, message = action
        with common.flash_outcome(request):
            apply_action(batch, common.get_actor(request))
            note = report_status(get_batch(study, number)).note
            messages.success(request, f"{batch} {message} {note}")
    return redirect("dashboard:study", study.key)


@common.study_role_required(Role.EDITOR)
def extend_batch_view(request: HttpRequest, study: Study, number: int) -> HttpResponse:
    """Show the quote for extending batch `number`. A POST with the quoted values extends
    the batch.
    """
    batch, quote = get_batch(study, number), None
    form = ExtensionForm({"extra": (request.POST or request.GET).get("extra", "1")})
    if form.is_valid() and request.method == "POST" and "update" not in request.POST:
        with common.capture_form_errors(form):
            if request.POST.get("quoted_extra") not in (None, form.data["extra"]):
                raise InputError("nothing was added yet: check the cost of the new number")
            lifecycle.extend_batch(
                batch,
                form.cleaned_data["extra"],
                common.get_actor(request),
                slot_count=common.get_posted_integer(request, "slot_count"),
                confirmed_total=parse_confirmed_total(request.POST),
            )
            messages.success(request, f"{batch} is extended. {_describe_capacity(batch)}")
            return redirect("dashboard:study", study.key)
        batch = get_batch(study, number)
    if "extra" in form.cleaned_data:
        with suppress(InputError) if form.errors else common.capture_form_errors(form):
            quote = quotes.quote_extension(batch, form.cleaned_data["extra"])
    context = {"study": study, "batch": batch, "form": form, "quote": quote}
    return render(request, "dashboard/batches/extend.html", context)


@common.study_role_required(Role.EDITOR)
def refill_batch_view(request: HttpRequest, study: Study, number: int) -> HttpResponse:
    """Show the quote for the capacity that batch `number` lacks. On POST, purchase that
    capacity.
    """
    batch = get_batch(study, number)
    if not hasattr(batch, "recruitment"):
        raise Http404
    with common.flash_outcome(request):
        if request.method != "POST":
            context = {"study": study, "batch": batch, "quote": quotes.quote_refill(batch)}
            return render(request, "dashboard/batches/refill.html", context)
        total_cents = parse_confirmed_total(request.POST)
        lifecycle.refill_batch(batch, common.get_actor(request), total_cents)
        messages.success(request, f"{batch} has more capacity. {_describe_capacity(batch)}")
    return redirect("dashboard:invites", study.key)


@common.study_role_required(Role.EDITOR)
def import_results_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Show the latest import of MTurk results. On POST, enqueue a new import."""
    job = past_results.find_latest_import(study)
    initial_data = {"mapping": job.arguments["mapping"] if job else _build_example_mapping(study)}
    form = ResultsForm(request.POST or None, request.FILES or None, initial=initial_data)
    if form.is_valid():
        with common.capture_form_errors(form):
            uploads, mapping = form.cleaned_data["results"], form.cleaned_data["mapping"]
            past_results.enqueue_results_import(study, uploads, mapping, common.get_actor(request))
            return redirect("dashboard:import_results", study.key)
    context = {"study": study, "form": form, "job": job}
    return render(request, "dashboard/batches/import.html", context)


def _describe_capacity(batch: Batch) -> str:
    """Return a message with the researcher's manual steps after an increase in the capacity of
    `batch`, or an empty string.
    """
    pause_note = "It stays paused until you resume it." if batch.state == BatchState.PAUSED else ""
    if not hasattr(batch, "recruitment") or batch.recruitment.endpoint:
        return pause_note
    market_label, capacity = get_marketplace(batch.market).label, get_total_capacity(batch)
    return f"Raise its capacity on {market_label} to {capacity:,} yourself. {pause_note}"


def _build_example_mapping(study: Study) -> str:
    """Return a column mapping, as TOML, with an entry for each property that `study` asks."""
    toml_lines = ['item = "Input.id{n}"', 'text = "Input.sentence{n}"', "", "[properties]"]
    for property_name, scale in study.protocol.asked_properties.items():
        toml_key = f'"{property_name}"' if ":" in property_name else property_name
        toml_lines.append(f'{toml_key}.response = "Answer.{property_name}{{n}}"')
        if scale.confidence:
            toml_lines.append(f'{toml_key}.confidence = "Answer.{property_name}_confidence{{n}}"')
    return "\n".join(toml_lines)


urlpatterns = [
    path("batches/<int:number>/", update_batch_view, name="change_batch"),
    path("batches/<int:number>/extend/", extend_batch_view, name="extend_batch"),
    path("recruiting/batches/<int:number>/places/", refill_batch_view, name="refill"),
    path("recruiting/import/", import_results_view, name="import_results"),
]
