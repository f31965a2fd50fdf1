"""Concurrent operations that share one transaction."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from annotate.models.studies import AuditEvent
from annotate.services.assignments import group_commit
from annotate.services.core.audit import log_event
from annotate.services.core.database import lock_study
from tests.support.servers import wait_until
from tests.support.studies import make_study


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("failing_index", [None, 2])
def test_queued_operations_commit_together_and_fail_independently(failing_index):
    study = make_study(count=0)

    def commit_event(operation_index):
        def log_operation_index():
            log_event(study.pk, "tester", str(operation_index))
            if operation_index == failing_index:
                raise ValueError(operation_index)
            return operation_index, threading.get_ident()

        try:
            return group_commit.run_in_group_commit(study.pk, log_operation_index)
        finally:
            connection.close()

    with ThreadPoolExecutor(5) as pool, lock_study(study.pk):
        futures = [pool.submit(commit_event, operation_index) for operation_index in range(5)]
        wait_until(
            lambda: len(getattr(group_commit._queues_by_study.get(study.pk), "entries", ())) == 5
        )

    expected_indices = [
        operation_index for operation_index in range(5) if operation_index != failing_index
    ]
    returned_indices, thread_ids = zip(
        *(futures[operation_index].result() for operation_index in expected_indices), strict=True
    )
    stored_actions = AuditEvent.objects.filter(actor="tester").values_list("action", flat=True)
    assert list(returned_indices) == sorted(map(int, stored_actions)) == expected_indices
    assert len(set(thread_ids)) == 1
    assert [bool(future.exception()) for future in futures] == [
        operation_index == failing_index for operation_index in range(5)
    ]
