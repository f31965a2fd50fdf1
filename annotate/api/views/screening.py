"""Background questions, and each worker's screening."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.serializers import InputSerializer
from annotate.api.views import ListViewSet, StudyScopedViewSet
from annotate.models.quality import BackgroundAnswer, BackgroundQuestion, ScreeningOutcome, Trial
from annotate.models.workers import Worker, parse_pseudonym
from annotate.services.core.editing import lock_and_reload
from annotate.services.workers import grading, moderation, screening


def _build_options_field(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), required=False, help_text=help_text)


class QuestionChangesSerializer(InputSerializer):
    text = serializers.CharField(required=False)
    options = _build_options_field("Empty for a free-text answer, which is the default.")
    screens_out = _build_options_field("The options that make a worker ineligible.")
    required = serializers.BooleanField(required=False, help_text="Default: true.")  # type: ignore[assignment]


class NewQuestionSerializer(QuestionChangesSerializer):
    text = serializers.CharField()


class BackgroundQuestionSerializer(serializers.ModelSerializer[BackgroundQuestion]):
    options = serializers.ListField(child=serializers.CharField())
    screens_out = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = BackgroundQuestion
        fields = ["id", "text", "options", "screens_out", "required"]


@extend_schema(tags=["quality"])
class BackgroundQuestionViewSet(ListViewSet):
    """List the background questions that workers answer after consent."""

    serializer_class = BackgroundQuestionSerializer

    def get_queryset(self) -> QuerySet[BackgroundQuestion]:
        return screening.list_active_questions(self.study.pk)

    @extend_schema(request=NewQuestionSerializer)
    def create(self, request: Request, **kwargs: Any) -> Response:
        """Add a background question."""
        question = BackgroundQuestion(study=self.study, options=[], screens_out=[], required=True)
        self._save_question(question, NewQuestionSerializer.parse_data(request.data))
        return self.build_response(question, 201)

    @extend_schema("patch_one_background_question", request=QuestionChangesSerializer)
    def partial_update(self, request: Request, **kwargs: Any) -> Response:
        """Update a background question that no worker has answered."""
        question = self.get_object()
        self._save_question(question, QuestionChangesSerializer.parse_data(request.data))
        return self.build_response(question)

    @extend_schema("post_remove_background_question", request=None, responses={204: None})
    @action(["post"], detail=True, url_path="remove")
    def remove_question(self, request: Request, **kwargs: Any) -> Response:
        """Stop asking a background question. Its answers are kept."""
        screening.remove_question(self.study, kwargs["id"], self.actor)
        return Response(status=204)

    def _save_question(self, question: BackgroundQuestion, changes: dict[str, Any]) -> None:
        with lock_and_reload(self.study.pk, question):
            for field_name, new_value in changes.items():
                setattr(question, field_name, new_value)
            screening.save_question(question, self.actor)


class BackgroundAnswerSerializer(serializers.ModelSerializer[BackgroundAnswer]):
    question = serializers.CharField(source="question.text")

    class Meta:
        model = BackgroundAnswer
        fields = ["question", "text"]


class TrialSerializer(serializers.ModelSerializer[Trial]):
    passed = serializers.BooleanField()

    class Meta:
        model = Trial
        fields = ["purpose", "number", "correct_count", "question_count", "passed", "submitted_at"]


class ScreeningSerializer(serializers.Serializer[Any]):
    outcome = serializers.ChoiceField(
        ScreeningOutcome.choices,
        source="screening.outcome",
        allow_null=True,
        help_text="Null if the worker has had no screening.",
    )
    background = serializers.SerializerMethodField()
    trials = serializers.SerializerMethodField(help_text="Practice items and test attempts.")

    @extend_schema_field(BackgroundAnswerSerializer(many=True))
    def get_background(self, worker: Worker) -> Any:
        return BackgroundAnswerSerializer(screening.list_background_answers(worker), many=True).data

    @extend_schema_field(TrialSerializer(many=True))
    def get_trials(self, worker: Worker) -> Any:
        trials = [trial for trial, _ in grading.list_trial_errors(worker)]
        return TrialSerializer(trials, many=True).data


@extend_schema(tags=["quality"])
class ScreeningViewSet(StudyScopedViewSet):
    serializer_class = ScreeningSerializer
    lookup_value_converter, lookup_url_kwarg = "pseudonym", "worker"

    def get_object(self) -> Worker:
        return moderation.get_worker(self.study, parse_pseudonym(self.kwargs["worker"]))

    @action(detail=True, url_path="screening")
    def get_screening(self, request: Request, **kwargs: str) -> Response:
        """Get a worker's background answers, test scores and screening outcome."""
        return self.build_response(self.get_object())

    @extend_schema(request=None)
    @action(["post"], detail=True, url_path="waive")
    def waive_screening(self, request: Request, **kwargs: str) -> Response:
        """Admit a worker who has not passed the screening. The allow and block lists apply."""
        screening.waive_screening(self.get_object(), self.actor)
        return self.get_screening(request)
