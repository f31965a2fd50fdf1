"""The setup steps from a new study to its launch, and the navigation that they share."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from annotate.models.studies import Study
from annotate.services.core.editing import require_not_archived

STEP_LABELS = {
    "protocol": "Protocol",
    "add_items": "Items",
    "consent": "Consent",
    "launch": "Batch",
    "terms": "Launch",
}
"""The label of each setup step, by URL name."""


def render_step(
    request: HttpRequest, study: Study, step: str, template: str = "", **context: object
) -> HttpResponse:
    """Render dashboard/setup/`template`.html, by default the template of `step`, with `step` as the
    current step.

    Raises ArchivedStudyError if `study` is archived, except for the protocol step, which remains
    readable.
    """
    if step != "protocol":
        require_not_archived(study.pk)
    steps = [(f"dashboard:{name}", label, name == step) for name, label in STEP_LABELS.items()]
    template_name = f"dashboard/setup/{template or step}.html"
    return render(request, template_name, context | {"study": study, "steps": steps})
