"""Explorations: the analyses that run on request."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.policies import JsonParser
from annotate.api.serializers import InputSerializer
from annotate.api.views import StudyScopedViewSet
from annotate.models.jobs import JobState
from annotate.models.results import ExplorationKind
from annotate.services.results import analyses, explorations
from annotate.services.studies import get_visible_study


class ExplorationOrderSerializer(InputSerializer):
    kind = serializers.ChoiceField(ExplorationKind.choices)
    table = serializers.FileField(required=False, help_text="For `roles` and `categories`.")
    other = serializers.SlugField(
        required=False, help_text="For `categories`: the key of a study whose labels are added."
    )


class ResultTableSerializer(serializers.Serializer[Any]):
    key = serializers.CharField()
    title = serializers.CharField()
    columns = serializers.ListField(child=serializers.CharField())
    rows = serializers.ListField(child=serializers.ListField())
    note = serializers.CharField()


class FigureSerializer(serializers.Serializer[Any]):
    key = serializers.CharField()
    title = serializers.CharField()
    svg = serializers.CharField()


class SectionSerializer(serializers.Serializer[Any]):
    title = serializers.CharField()
    paragraphs = serializers.ListField(child=serializers.CharField())
    tables = ResultTableSerializer(many=True)
    figures = FigureSerializer(many=True)


class ExplorationSerializer(serializers.Serializer[Any]):
    kind = serializers.ChoiceField(ExplorationKind.choices)
    stale = serializers.BooleanField(help_text="Whether the responses have changed since.")
    busy = serializers.BooleanField(help_text="Whether a job is computing it.")
    problem = serializers.CharField(allow_null=True, help_text="The last job's error.")
    sections = SectionSerializer(many=True, help_text="Empty until it has been computed.")


@extend_schema_serializer(many=False)
class ExplorationListSerializer(serializers.Serializer[Any]):
    results = ExplorationSerializer(many=True)


@extend_schema(tags=["results"])
class ExplorationViewSet(StudyScopedViewSet):
    serializer_class, parser_classes = ExplorationListSerializer, [JsonParser, MultiPartParser]

    @action(detail=False, url_path="explorations")
    def list_explorations(self, request: Request, **kwargs: str) -> Response:
        """List the explorations that apply to the study, with their results."""
        study, user = self.study, self.user
        # Jobs are read first: if one finishes between the queries, its result is then included.
        jobs_by_kind = explorations.get_unfinished_jobs(study, user)
        results = {row.kind: row for row in explorations.list_exploration_results(study, user)}
        analysis, exploration_rows = analyses.get_latest_analysis(study), []
        for kind in analysis.available_explorations if analysis else ():
            job, result = jobs_by_kind.get(kind), results.get(kind)
            exploration_rows.append(
                {
                    "kind": kind,
                    "stale": bool(result and result.is_stale),
                    "busy": bool(job and not job.finished),
                    "problem": job.message if job and job.state == JobState.FAILED else None,
                    "sections": result.sections if result else (),
                }
            )
        status_code = 202 if request.method == "POST" else 200
        return self.build_response({"results": exploration_rows}, status_code)

    @extend_schema(request=ExplorationOrderSerializer, responses={202: ExplorationListSerializer})
    @list_explorations.mapping.post
    def request_exploration(self, request: Request, **kwargs: str) -> Response:
        """Start an exploration. Send a multipart form if it needs a `table`."""
        options = ExplorationOrderSerializer.parse_data(request.data)
        if "other" in options:
            options["other"] = get_visible_study(self.user, options["other"])
        kind = ExplorationKind(options.pop("kind"))
        explorations.request_exploration(self.study, kind, self.user, **options)
        return self.list_explorations(request)
