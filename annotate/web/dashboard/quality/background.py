"""Views for editing background questions, and for reading and downloading their answers."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from annotate.attachments import build_csv_attachment
from annotate.models.quality import BackgroundQuestion
from annotate.models.studies import Role, Study
from annotate.services.workers import screening
from annotate.web.dashboard import common
from annotate.web.dashboard.common import get_actor, study_role_required
from annotate.web.dashboard.edit_forms import EditForm

MAX_FREE_TEXT_ROWS = 12


class QuestionForm(EditForm[BackgroundQuestion]):
    """A background question, with one option per line in `options` and `screens_out`."""

    text = forms.CharField(label="Question", max_length=screening.MAX_TEXT_LENGTH)
    options = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 4, "dir": "auto"}),
        help_text="One per line. Leave it empty for a free-text answer.",
    )
    screens_out = forms.CharField(
        label="Options that screen out",
        required=False,
        widget=forms.Textarea({"rows": 2, "dir": "auto"}),
        help_text="Copy them from above, one per line. Workers are not told which they are.",
    )
    required = forms.BooleanField(label="An answer is required", required=False)

    def get_stored_values(self) -> dict[str, Any]:
        question = self.instance
        option_lines = {"options": question.options, "screens_out": question.screens_out}
        return vars(question) | {key: "\n".join(lines) for key, lines in option_lines.items()}

    def write_values(self, field_values: dict[str, Any], actor: str) -> None:
        question = self.instance
        question.text, question.required = field_values["text"], field_values["required"]
        question.options = field_values["options"].splitlines()
        question.screens_out = field_values["screens_out"].splitlines()
        screening.save_question(question, actor)


@study_role_required(Role.VIEWER)
@require_safe
def list_questions_view(request: HttpRequest, study: Study) -> HttpResponse:
    """List the background questions of `study`, each with its answer counts."""
    cards, has_answers = [], False
    for question, answer_counts in screening.count_background_answers(study).items():
        rows = list(answer_counts.items())[: None if question.options else MAX_FREE_TEXT_ROWS]
        cards.append((question, rows, len(answer_counts) - len(rows), sum(answer_counts.values())))
        has_answers |= any(answer_counts.values())
    context = {"study": study, "cards": cards, "has_answers": has_answers}
    return render(request, "dashboard/quality/background.html", context)


@study_role_required(Role.EDITOR)
@require_http_methods(["GET", "HEAD", "POST"])
def edit_question_view(request: HttpRequest, study: Study, pk: int | None = None) -> HttpResponse:
    """Edit the background question `pk`, or create a question if `pk` is None."""
    question = BackgroundQuestion(study=study, options=[], screens_out=[], required=True)
    if pk is not None:
        question = screening.get_question(study, pk)
    form = QuestionForm(request, study, question)
    if form.save_changes():
        return redirect("dashboard:background", study.key)
    context = {"study": study, "form": form, "is_new": pk is None}
    return render(request, "dashboard/quality/question.html", context)


@study_role_required(Role.EDITOR)
@require_POST
def remove_question_view(request: HttpRequest, study: Study, pk: int) -> HttpResponse:
    """Delete the background question `pk`, or retire it if it has answers."""
    with common.flash_outcome(request, "The question is no longer asked."):
        screening.remove_question(study, pk, get_actor(request))
    return redirect("dashboard:background", study.key)


@study_role_required(Role.VIEWER)
@require_safe
def download_answers_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Return the background answers of `study` as CSV."""
    return build_csv_attachment("background.csv", *screening.build_background_table(study))


urlpatterns = [
    path("", list_questions_view, name="background"),
    path("answers.csv", download_answers_view, name="download_background"),
    path("new/", edit_question_view, name="new_question"),
    path("<int:pk>/", edit_question_view, name="question"),
    path("<int:pk>/remove/", remove_question_view, name="remove_question"),
]
