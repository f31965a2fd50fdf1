"""Schemathesis against the API, in this process, on a study that has a row of every kind."""

from collections import Counter
from contextlib import contextmanager
from functools import partial

import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.support.api import ApiClient
from tests.support.populated_study import create_populated_study, prepare_all_downloads
from tests.support.routes import build_route_values

JOB_ID_KEY, INVITATION_ID_KEY = "api:jobs-detail.id", "api:invitations-revoke-invitation.id"


def fuzz_api(example_count):
    """Send `example_count` requests to each operation, and return the response counts by status.

    Raises on a server error or a response that violates the schema. The caller must start the
    fake MTurk server, because a quote can call it.
    """
    populated_study = create_populated_study("ada")
    prepare_all_downloads(populated_study.study)
    route_values, status_counts = build_route_values(populated_study.study), Counter()
    headers = {"Authorization": f"Bearer {ApiClient('ada').token}", "Accept-Encoding": "identity"}
    with _keep_connection_open():
        schema = schemathesis.openapi.from_wsgi("/api/schema/", WSGIHandler())
        for operation_result in schema.get_all_operations():
            operation = operation_result.ok()
            row_id = route_values[JOB_ID_KEY if "/jobs/" in operation.path else INVITATION_ID_KEY]
            _fuzz_operation(
                operation,
                example_count,
                partial(_send_case, route_values | {"id": row_id}, headers, status_counts),
            )
    return status_counts


def _fuzz_operation(operation, example_count, send_case):
    generation_modes = schemathesis.GenerationMode
    case_strategy = st.one_of(
        operation.as_strategy(generation_mode=mode) for mode in generation_modes
    )

    @settings(
        max_examples=example_count, phases=[Phase.generate], suppress_health_check=[*HealthCheck]
    )
    @given(case_strategy, st.integers(0, 4))
    def check_case(case, random_index):
        send_case(case, use_real_ids=random_index < 4)

    check_case()


def _send_case(route_values, headers, status_counts, case, use_real_ids):
    """Send `case` with `headers`, roll back its writes, and increment `status_counts`.

    Generated ids give status 404, so `use_real_ids` replaces them with those in `route_values`.
    """
    for parameter_name in case.path_parameters or ():
        if use_real_ids or parameter_name == "key":
            case.path_parameters[parameter_name] = route_values[parameter_name]
    with transaction.atomic():
        response = case.call(headers=headers)
        transaction.set_rollback(True)
    case.validate_response(response, checks=[not_a_server_error, response_schema_conformance])
    status_counts[response.status_code] += 1


@contextmanager
def _keep_connection_open():
    """Prevent requests from closing the test's database connection, as Django's client does."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    try:
        yield
    finally:
        for signal in (request_started, request_finished):
            signal.connect(close_old_connections)
