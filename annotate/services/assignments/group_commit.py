"""Group commit: concurrent submissions to one study share a transaction and its fsync.

A study's lock is held until its transaction is on disk, so with one commit per submission the disk
latency would limit the throughput. Instead, one leader thread runs the operations of all waiting
threads and commits them together. Each call still returns only once its operation is durable.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from django.db import InterfaceError, OperationalError

from annotate.services.core.database import lock_study

type _Entry = tuple[Callable[[], Any], Future[Any]]


class _CommitQueue:
    """The operations on one study that are waiting for a commit in this process."""

    def __init__(self) -> None:
        self.condition = threading.Condition()
        self.entries: list[_Entry] = []
        self.has_leader = False

    def pop_entries(self) -> list[_Entry]:
        """Remove and return all entries."""
        with self.condition:
            entries, self.entries = self.entries, []
        return entries


_queues_by_study: dict[int, _CommitQueue] = {}


def run_in_group_commit[T](study_id: int, operation: Callable[[], T]) -> T:
    """Run `operation` under the lock of the study `study_id`, commit, and return its result.

    `operation` may run in another thread, and runs again if its group is rolled back. The caller
    must not be inside a transaction while other threads write.
    """
    queue = _queues_by_study.get(study_id) or _queues_by_study.setdefault(study_id, _CommitQueue())
    future: Future[T] = Future()
    with queue.condition:
        queue.entries.append((operation, future))
        queue.condition.wait_for(lambda: future.done() or not queue.has_leader)
        if future.done():
            return future.result()
        queue.has_leader = True
    try:
        _commit_group(study_id, queue)
    finally:
        with queue.condition:
            queue.has_leader = False
            queue.condition.notify_all()
    return future.result()


def _commit_group(study_id: int, queue: _CommitQueue) -> None:
    """Run the operations in `queue` under one lock of `study_id`, and resolve their futures."""
    entries: list[_Entry] = []
    try:
        with lock_study(study_id):
            entries = queue.pop_entries()  # After the lock: entries arrive during the wait.
            results = [operation() for operation, _ in entries]
    except (OperationalError, InterfaceError, OSError) as error:
        for _, future in entries or queue.pop_entries():
            future.set_exception(error)
    except Exception:
        # One operation raised. Separate transactions keep the others from failing with it.
        for operation, future in entries or queue.pop_entries():
            _commit_operation(study_id, operation, future)
    else:
        for (_, future), result in zip(entries, results, strict=True):
            future.set_result(result)


def _commit_operation(study_id: int, operation: Callable[[], Any], future: Future[Any]) -> None:
    """Run `operation` under its own lock of `study_id`; store its result or error in `future`."""
    try:
        with lock_study(study_id):
            result = operation()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)
