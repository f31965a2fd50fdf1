"""The versions of a study's protocol, and the workers who are affected by a corrected
answer key.
"""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.serializers import MAX_ID_COUNT, PSEUDONYM_PATTERN, InputSerializer
from annotate.api.views import StudyScopedViewSet
from annotate.services.core.protocol_versions import list_protocol_versions
from annotate.services.workers import rescoring


class ProtocolVersionSerializer(serializers.Serializer[Any]):
    version = serializers.IntegerField(source="number")
    created_at = serializers.DateTimeField()
    summary = serializers.CharField(help_text="The changes since the previous version.")
    protocol_source = serializers.CharField(source="source", help_text="TOML.")


class ProtocolVersionsSerializer(serializers.Serializer[Any]):
    versions = ProtocolVersionSerializer(many=True)


class RescoredAttemptSerializer(serializers.Serializer[Any]):
    correct_count = serializers.IntegerField()
    question_count = serializers.IntegerField()
    pass_mark = serializers.IntegerField(help_text="In percent.")


class ResultChangeSerializer(serializers.Serializer[Any]):
    worker = serializers.CharField(source="worker.pseudonym")
    passes = serializers.BooleanField(help_text="Under the current key; it was the opposite.")
    attempts = RescoredAttemptSerializer(many=True)
    state = serializers.ChoiceField([state.value for state in rescoring.AdmissionState])
    note = serializers.CharField()


class ResultChangesSerializer(serializers.Serializer[Any]):
    workers = ResultChangeSerializer(many=True)


class AdmissionSerializer(InputSerializer):
    workers = serializers.ListField(
        child=serializers.RegexField(f"^{PSEUDONYM_PATTERN}$"),
        required=False,
        max_length=MAX_ID_COUNT,
        help_text="Pseudonyms. By default, every worker whose state is `admissible`.",
    )


class CorrectionViewSet(StudyScopedViewSet):
    serializer_class = ResultChangesSerializer

    @action(detail=False, url_path="protocol/versions", serializer_class=ProtocolVersionsSerializer)
    def get_protocol_versions(self, request: Request, **kwargs: str) -> Response:
        """Get every version of the protocol, oldest first."""
        return self.build_response({"versions": list_protocol_versions(self.study)})

    @action(detail=False, url_path="rescored-workers")
    def get_rescored_workers(self, request: Request, **kwargs: str) -> Response:
        """Get the workers whose test result a corrected key has changed."""
        return self.build_response({"workers": rescoring.list_result_changes(self.study)})

    @extend_schema(request=AdmissionSerializer)
    @action(["post"], detail=False, url_path="rescored-workers/admit")
    def admit_workers(self, request: Request, **kwargs: str) -> Response:
        """Admit screened-out workers who pass the test under its corrected key."""
        pseudonyms = AdmissionSerializer.parse_data(request.data).get("workers")
        rescoring.admit_workers(self.study, pseudonyms, self.actor)
        return self.get_rescored_workers(request)
