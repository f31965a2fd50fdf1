"""A site as a deployment: its home directory, Django set-up, migrations and log format.

The settings and the commands without a database import this module, so Django is imported lazily.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

lazy import django
lazy from django.apps import apps
lazy from django.conf import settings
lazy from django.core.management import call_command
lazy from django.db import OperationalError, connection
lazy from django.db.migrations.executor import MigrationExecutor
lazy from django.http import UnreadablePostError

from annotate.locks import defer_suspension, lock_file
from protocols.errors import InputError

_TOKEN_PATTERN = re.compile(r"(?<=[/=])[\w:-]{32,}")


class TokenRedactingFormatter(logging.Formatter):
    """A log formatter that redacts URL tokens, since a failed request is logged with its path."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return _TOKEN_PATTERN.sub("[token]", super().format(record))


def should_log_record(record: logging.LogRecord) -> bool:
    """Return False if `record` reports only that a client abandoned its upload. This is a logging
    filter.
    """
    return not (record.exc_info and isinstance(record.exc_info[1], UnreadablePostError))


def get_home_directory() -> Path:
    """Return `CROWDSEM_HOME`, creating it if needed. It holds the secret key and SQLite's files."""
    home_directory = Path(os.environ.get("CROWDSEM_HOME") or "~/.crowdsem").expanduser().resolve()
    home_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home_directory


def load_django() -> None:
    """Set up Django with the project's settings, without connecting to the database."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "annotate.settings"
    django.setup()
    _restrict_sqlite_files()


def _restrict_sqlite_files() -> None:
    """Give the site's SQLite files the mode 600, since the home directory may be world-readable.

    SQLite gives a new journal or write-ahead log the mode of its database, so this function creates
    the database file.
    """
    database_name = settings.DATABASES["default"]["NAME"]
    for database_path in (settings.DATABASE_FILE, settings.BROKER_FILE):
        if str(database_path) in database_name + settings.BROKER_URL:
            with suppress(FileExistsError):
                database_path.touch(mode=0o600, exist_ok=False)
        for suffix in ("", "-wal", "-shm", "-journal"):
            with suppress(FileNotFoundError, PermissionError):
                Path(f"{database_path}{suffix}").chmod(0o600)


@contextmanager
def lock_site(advice: str) -> Iterator[None]:
    """Hold the lock that `serve` holds on the home directory while it runs.

    Raises InputError, which ends with `advice`, if another process holds it.
    """
    home_directory = get_home_directory()
    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(lock_file(home_directory / "serve.lock", blocking=False))
        except BlockingIOError:
            reason = f"another crowdsem serve or restore is already running on {home_directory}"
            raise InputError(f"{reason}; {advice}") from None
        yield


def open_site() -> None:
    """Set up Django and migrate the database. Models can be imported after this call.

    Raises InputError if the database is unreachable or was written by a newer release.
    """
    load_django()
    try:
        with defer_suspension(), _lock_migrations():
            migrate_database()
    except OperationalError as error:
        # SQLite reports only an I/O error if it has no room for its shared-memory file.
        is_disk_full = connection.vendor == "sqlite" and not shutil.disk_usage(settings.HOME).free
        reason = "the disk is full" if is_disk_full else str(error).strip()
        raise InputError(f"the database cannot be opened: {reason}") from error


def migrate_database() -> None:
    """Apply the pending migrations. Raises InputError if an applied migration is unknown."""
    executor = MigrationExecutor(connection)
    migration_graph = executor.loader.graph
    unknown_migrations = set(executor.loader.applied_migrations) - set(migration_graph.nodes)
    if any(app_label == "annotate" for app_label, _ in unknown_migrations):
        raise InputError("a newer crowdsem wrote this database; upgrade to open it")
    if not executor.loader.applied_migrations:
        _create_schema(executor)
    elif executor.migration_plan(migration_graph.leaf_nodes()):
        call_command("migrate", verbosity=0, skip_checks=True)


def _create_schema(executor: MigrationExecutor) -> None:
    """Create the models' tables in one transaction, and record every migration of `executor`.

    Replaying the migrations on an empty database gives the same schema, but takes seconds.
    """
    executor.recorder.ensure_schema()
    with connection.schema_editor() as schema_editor:
        for model in apps.get_models():
            schema_editor.create_model(model)
        for app_label, migration_name in executor.loader.graph.nodes:
            executor.recorder.record_applied(app_label, migration_name)


@contextmanager
def _lock_migrations() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with lock_file(settings.HOME / "setup.lock"):
            yield
        return
    # Other machines share the database but not the home directory, so a file lock is not enough.
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(hashtext('crowdsem migrations'))")
        yield
        cursor.execute("SELECT pg_advisory_unlock_all()")
