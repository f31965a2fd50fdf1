"""API fuzzing with Schemathesis. Set CROWDSEM_TEST_DATABASE=postgresql to use PostgreSQL."""

import pytest
from django.db import connection

from tests.support.fuzzing import fuzz_api


@pytest.mark.django_db
def test_schemathesis_finds_no_server_error(mturk, record_metric):
    status_counts = fuzz_api(example_count=100)

    error_count = sum(
        response_count for status, response_count in status_counts.items() if status >= 500
    )
    record_metric(
        f"API server errors in {status_counts.total():,} requests, {connection.vendor}",
        error_count,
        maximum=0,
    )
