"""Imports other than uploads of items: generated sentences, and results collected elsewhere."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.serializers import InputSerializer, build_integer_field
from annotate.api.views import StudyScopedViewSet
from annotate.api.views.items import JobSerializer
from annotate.services.batches import past_results
from annotate.services.batches.requests import MAX_SEED
from annotate.services.items import imports
from protocols.nonce import MAX_SENTENCES

MAX_TEXT_LENGTH = 100_000


class NonceSerializer(InputSerializer):
    verbs = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=MAX_TEXT_LENGTH,
        help_text="Comma-separated English verbs. Default: the twelve of Reisinger et al. (2015).",
    )
    sentences_per_verb = build_integer_field(1, MAX_SENTENCES, default=10)
    seed = build_integer_field(0, MAX_SEED, default=0)


class PastResultsSerializer(InputSerializer):
    files = serializers.ListField(
        child=serializers.FileField(), allow_empty=False, help_text="MTurk batch-results files."
    )
    mapping = serializers.CharField(
        max_length=MAX_TEXT_LENGTH, help_text="TOML that names the item and answer columns."
    )


class ImportViewSet(StudyScopedViewSet):
    serializer_class = JobSerializer

    @extend_schema(request=NonceSerializer, responses={202: JobSerializer})
    @action(["post"], detail=False, url_path="nonce")
    def import_nonce_items(self, request: Request, **kwargs: str) -> Response:
        """Generate items from sentences with nonce nouns."""
        nonce_options = NonceSerializer.parse_data(request.data)
        job = imports.enqueue_nonce_import(self.study, actor=self.actor, **nonce_options)
        return self.build_response(job, 202)

    @extend_schema(request=PastResultsSerializer, responses={202: JobSerializer})
    @action(["post"], detail=False, url_path="mturk-results", parser_classes=[MultiPartParser])
    def import_past_results(self, request: Request, **kwargs: str) -> Response:
        """Import MTurk batch-results files as a closed batch."""
        result_files, mapping = PastResultsSerializer.parse_data(request.data).values()
        job = past_results.enqueue_results_import(self.study, result_files, mapping, self.actor)
        return self.build_response(job, 202)
