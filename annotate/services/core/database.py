"""Database primitives: the per-study lock, row lookup and raw SQL.

Raw SQL is for serving HITs and for bulk inserts, where the ORM costs more than the query. Every
statement must run unchanged on SQLite and on PostgreSQL.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import batched, chain
from typing import Any

from django.conf import settings
from django.db import OperationalError, connection, transaction
from django.db.models import Manager, Model, QuerySet
from django.http import Http404

from annotate.locks import TimedFileLock, defer_suspension

# SQLite allows 32,766 parameters in a statement.
_ROWS_PER_INSERT = 500
# SQLite's busy handler sleeps with increasing delays, which starves some writers under load. A file
# lock wakes the next writer immediately.
_write_lock = TimedFileLock(settings.HOME / "write.lock")


class NotFoundError(Http404):
    """A requested row does not exist. The dashboard and the API respond with status 404."""


class LockTimeoutError(OperationalError):
    """The write lock of the SQLite database was not released in time."""


@contextmanager
def lock_sqlite_writes(timeout_seconds: float | None = None) -> Iterator[None]:
    """Hold the write lock of the SQLite database. It is not reentrant.

    Raises LockTimeoutError after `timeout_seconds`, which defaults to `LOCK_TIMEOUT_SECONDS`.
    """
    timeout_seconds = timeout_seconds or settings.LOCK_TIMEOUT_SECONDS
    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(_write_lock.hold(timeout_seconds))
        except TimeoutError:
            raise LockTimeoutError(
                f"another process has held {_write_lock.path} for over {timeout_seconds} s; "
                "if a crowdsem command is stopped, resume or end it"
            ) from None
        yield


@contextmanager
def lock_study(study_id: int) -> Iterator[None]:
    """Run a transaction that holds the exclusive lock of the study `study_id`.

    Every change to a study's slots, counters or payments holds this lock, which is reentrant. Keep
    the transaction short, since workers' submissions wait for the lock. Raises OperationalError if
    the lock is unavailable for `LOCK_TIMEOUT_SECONDS`.
    """
    needs_file_lock = connection.vendor == "sqlite" and not connection.in_atomic_block
    with defer_suspension(), ExitStack() as file_lock:
        if needs_file_lock:
            file_lock.enter_context(lock_sqlite_writes())
        with transaction.atomic():
            if needs_file_lock:
                transaction.on_commit(file_lock.close)  # Before the hooks that call the broker.
            if connection.vendor == "postgresql":
                statement = """SET LOCAL lock_timeout = %s;
                    SELECT 1 FROM annotate_study WHERE id = %s FOR NO KEY UPDATE"""
                execute_sql(statement, f"{settings.LOCK_TIMEOUT_SECONDS}s", study_id)
            yield


def get_or_raise[M: Model](queryset: QuerySet[M] | Manager[M], **lookup: object) -> M:
    """Return the row of `queryset` that matches `lookup`. Raises NotFoundError if none does."""
    try:
        return queryset.get(**lookup)
    except queryset.model.DoesNotExist:  # type: ignore[attr-defined]
        raise NotFoundError(f"No {queryset.model.__name__} matches the given query.") from None


def execute_sql(statement: str, *parameters: object) -> list[tuple[Any, ...]]:
    """Execute `statement` with `parameters`, and return its rows, if any."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)  # type: ignore[arg-type]
        return cursor.fetchall() if cursor.description else []


def fetch_first_row(statement: str, *parameters: object) -> tuple[Any, ...] | None:
    """Execute `statement` with `parameters`, and return its first row or None."""
    return next(iter(execute_sql(statement, *parameters)), None)


def build_placeholders(parameter_count: int) -> str:
    """Return `parameter_count` placeholders in parentheses, for an IN or VALUES clause."""
    return f"({', '.join(['%s'] * parameter_count)})"


def insert_rows(
    model: type[Model], column_names: Sequence[str], rows: Iterable[Sequence[Any]], suffix: str = ""
) -> list[tuple[Any, ...]]:
    """Insert `rows` into `column_names` of `model`'s table.

    `suffix` is SQL such as ON CONFLICT. Returns the rows of its RETURNING clause, if it has one.
    """
    returned_rows = []
    columns_sql = ", ".join(f'"{column}"' for column in column_names)
    for row_batch in batched(rows, _ROWS_PER_INSERT, strict=False):
        rows_sql = ", ".join([build_placeholders(len(column_names))] * len(row_batch))
        statement = f"INSERT INTO {model._meta.db_table} ({columns_sql}) VALUES {rows_sql} {suffix}"
        returned_rows += execute_sql(statement, *chain.from_iterable(row_batch))
    return returned_rows


def adapt_datetime(timestamp: datetime) -> str | None:
    """Return `timestamp` as a parameter for raw SQL."""
    return connection.ops.adapt_datetimefield_value(timestamp)


def ensure_utc(timestamp: datetime) -> datetime:
    """Return `timestamp` with a time zone. Raw SQL on SQLite returns naive UTC values."""
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
